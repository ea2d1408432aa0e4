"""OTLP over gRPC. Imported only when a destination uses it, as grpc takes 10 MiB."""

import gzip
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from otel_slurm.config import Destination
from otel_slurm.export.authorization import request_headers
from otel_slurm.export.otlp import sender
from otel_slurm.export.otlp.sender import DestinationFault, Outcome, Rejected, Retryable
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.support.http import USER_AGENT
from otel_slurm.support.text import one_line
from otel_slurm.support.tls import system_roots

_RETRYABLE = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
_ABOUT_THE_DATA = ("INVALID_ARGUMENT", "ALREADY_EXISTS")
_TOO_LARGE = "larger than max"  # gRPC's words; RESOURCE_EXHAUSTED also stands for a quota that is used up
_HINTS = {
    "UNAUTHENTICATED": sender.WRONG_CREDENTIALS,
    "PERMISSION_DENIED": sender.WRONG_CREDENTIALS,
    "UNIMPLEMENTED": "check that the endpoint takes this signal by gRPC",
}


class GrpcSender:
    def __init__(self, destination: Destination, signal: Signal) -> None:
        self._signal = signal
        self._destination = destination
        url = urlsplit(destination.endpoint)
        options: list[tuple[str, int | str]] = [
            ("grpc.primary_user_agent", USER_AGENT),
            ("grpc.max_reconnect_backoff_ms", 2000),  # the queue does the backing off
            # An error's text travels as metadata. Past the default of 8 KiB, its code would be lost with it.
            ("grpc.max_metadata_size", sender.LONGEST_ANSWER),
        ]
        if destination.proxy:
            options.append(("grpc.http_proxy", destination.proxy))
        compression = grpc.Compression.Gzip if destination.compression == "gzip" else None
        if url.scheme == "https":
            self._channel = grpc.secure_channel(url.netloc, _credentials(destination), options, compression)
        else:
            target = url.netloc if url.port else f"{url.netloc}:4317"
            self._channel = grpc.insecure_channel(target, options, compression)
        self._export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            signal.grpc_method
        )

    def send(self, gzipped: bytes) -> Outcome:
        metadata = tuple(request_headers(self._destination).items())
        try:
            answer = self._export(gzip.decompress(gzipped), self._destination.timeout, metadata)
        except grpc.RpcError as error:
            return _failure(error)
        return sender.read_response(answer, self._signal)

    def close(self) -> None:
        self._channel.close()


def _credentials(destination: Destination) -> grpc.ChannelCredentials:
    files = (destination.ca_file, destination.key_file, destination.cert_file)
    roots, key, certificate = (Path(file).read_bytes() if file else None for file in files)
    # Given no roots, gRPC reads the file that this variable names, or else a bundle of its own.
    if not roots and not os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        roots = system_roots() or None
    return grpc.ssl_channel_credentials(roots, key, certificate)


def _failure(error: grpc.RpcError) -> Outcome:
    code, details, delay = error.code().name, error.details() or "", _retry_delay(error)
    reason = f"gRPC {code}: {one_line(details)}"
    if code in _RETRYABLE or (code == "RESOURCE_EXHAUSTED" and delay is not None):
        return Retryable(reason, delay)
    if code == "RESOURCE_EXHAUSTED" and _TOO_LARGE in details:
        return Rejected(f"{reason}; lower batch_size")
    if code in _ABOUT_THE_DATA:
        return Rejected(reason)
    return DestinationFault(f"{reason}; {_HINTS[code]}" if code in _HINTS else reason, code)


def _retry_delay(error: grpc.RpcError) -> float | None:
    metadata: Any = error.trailing_metadata()
    trailers = dict(metadata or ())
    try:
        for detail in Status.FromString(trailers.get("grpc-status-details-bin", b"")).details:
            if detail.Unpack(info := RetryInfo()):
                return float(info.retry_delay.ToNanoseconds() / 1e9)
    except DecodeError:
        pass
    return None
