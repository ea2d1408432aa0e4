"""Opens the way to a destination, and tries it."""

import os
import time

from opentelemetry.sdk.metrics.export import Gauge, Metric, NumberDataPoint

from otel_slurm.config import Destination
from otel_slurm.errors import ConfigError
from otel_slurm.export.batches import encode_batches
from otel_slurm.export.collection import Collection
from otel_slurm.export.http_sender import HttpSender
from otel_slurm.export.resource import agent_resource
from otel_slurm.export.sender import Away, Outcome, Refused, Sender, request_headers
from otel_slurm.http import check_tls_files
from otel_slurm.metrics import agent
from otel_slurm.text import one_line


def open_sender(destination: Destination) -> Sender:
    """Raises ConfigError if a secret or a certificate is missing."""
    request_headers(destination)
    check_tls_files(destination.ca_file, destination.cert_file, destination.key_file)
    if destination.protocol != "grpc":
        return HttpSender(destination)
    # The agent forks only to run a command, and reports gRPC's errors itself.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from otel_slurm.export.grpc_sender import GrpcSender

    return GrpcSender(destination)


def attempt(sender: Sender, batch: bytes) -> Outcome:
    try:
        return sender.send(batch)
    except ConfigError as error:  # as while a token file is being replaced
        return Away(str(error))
    except Exception as error:
        return Refused(f"sending failed ({type(error).__name__}: {one_line(str(error))})")


def send_test_point(destination: Destination, cluster: str) -> Outcome:
    """One point of a series of its own, which disturbs neither a running agent's data nor any alert."""
    point = NumberDataPoint({"cluster": cluster, "family": "check"}, 0, time.time_ns(), 1)
    metric = Metric(agent.SERIES.name, agent.SERIES.description, agent.SERIES.unit, Gauge([point]))
    [batch] = encode_batches(Collection(agent_resource("check"), [metric]), 1)
    return attempt(open_sender(destination), batch)
