"""OTLP over gRPC. Imported only when a destination uses it, as grpc takes 10 MiB."""

import gzip
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from otel_slurm.config import Destination
from otel_slurm.export.otlp import sender
from otel_slurm.export.otlp.sender import Outcome, Rejected, Retryable
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.support.http import USER_AGENT
from otel_slurm.support.text import one_line

_RETRYABLE = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
_HINTS = {
    "UNAUTHENTICATED": sender.WRONG_CREDENTIALS,
    "PERMISSION_DENIED": sender.WRONG_CREDENTIALS,
    "RESOURCE_EXHAUSTED": "lower batch_size",
}


class GrpcSender:
    def __init__(self, destination: Destination, signal: Signal) -> None:
        self._signal = signal
        self._destination = destination
        url = urlsplit(destination.endpoint)
        options: list[tuple[str, int | str]] = [
            ("grpc.primary_user_agent", USER_AGENT),
            ("grpc.max_reconnect_backoff_ms", 2000),  # the queue does the backing off
        ]
        if destination.proxy:
            options.append(("grpc.http_proxy", destination.proxy))
        compression = grpc.Compression.Gzip if destination.compression == "gzip" else None
        if url.scheme == "https":
            files = (destination.ca_file, destination.key_file, destination.cert_file)
            credentials = grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))
            self._channel = grpc.secure_channel(url.netloc, credentials, options, compression)
        else:
            target = url.netloc if url.port else f"{url.netloc}:4317"
            self._channel = grpc.insecure_channel(target, options, compression)
        self._export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            signal.grpc_method
        )

    def send(self, gzipped: bytes) -> Outcome:
        metadata = tuple(sender.request_headers(self._destination).items())
        try:
            answer = self._export(gzip.decompress(gzipped), self._destination.timeout, metadata)
        except grpc.RpcError as error:
            code, delay = error.code().name, _retry_delay(error)
            reason = f"gRPC {code}: {one_line(error.details() or '')}"
            if code in _RETRYABLE or (code == "RESOURCE_EXHAUSTED" and delay is not None):
                return Retryable(reason, delay)
            return Rejected(f"{reason}; {_HINTS[code]}" if code in _HINTS else reason)
        return sender.read_response(answer, self._signal)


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
