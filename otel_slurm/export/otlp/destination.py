"""Opens the sender that a destination's settings call for."""

import os

from otel_slurm.config import Destination
from otel_slurm.export.authorization import request_headers
from otel_slurm.export.otlp.http_sender import HttpSender
from otel_slurm.export.otlp.sender import DestinationFault, Outcome, Retryable, Sender
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.support.errors import ConfigError
from otel_slurm.support.text import one_line
from otel_slurm.support.tls import check_tls_files


def open_sender(destination: Destination, signal: Signal) -> Sender:
    """Raises ConfigError if a secret or a certificate is missing."""
    request_headers(destination)
    check_tls_files(destination.ca_file, destination.cert_file, destination.key_file)
    if destination.protocol != "grpc":
        return HttpSender(destination, signal)
    # The agent forks only to run a command, and reports gRPC's errors itself.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from otel_slurm.export.otlp.grpc_sender import GrpcSender

    return GrpcSender(destination, signal)


def attempt(sender: Sender, request: bytes) -> Outcome:
    """Sends one request. It never raises."""
    try:
        return sender.send(request)
    except ConfigError as error:  # as while a token file is being replaced
        return Retryable(str(error))
    except Exception as error:
        return DestinationFault(f"sending failed ({type(error).__name__}: {one_line(str(error))})")
