"""What each answer of a destination does to a reading."""

import gzip
import logging
import threading

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from otel_slurm.config import Destination
from otel_slurm.export.otlp.destination import open_sender
from otel_slurm.export.otlp.metrics import METRICS
from otel_slurm.export.otlp.sender import Accepted, DestinationFault, Rejected, Retryable
from tests.export.otlp.queues import bodies, put, settled
from tests.support.daemons import wait_until
from tests.support.receiver import OK, GrpcReceiver, Receiver

PROTOBUF = OK[1]
PARTIAL = ExportMetricsServiceResponse(
    partial_success={"rejected_data_points": 3, "error_message": "too old"}
)


JSON = {"Content-Type": "application/json"}


def partial(message, rejected=0):
    success = {"rejected_data_points": rejected, "error_message": message}
    return ExportMetricsServiceResponse(partial_success=success).SerializeToString()


LONG_WARNING = partial("deprecated " * 20_000)
MIMIR_REFUSAL = partial(f"{'the sample is too old, ' * 20} (err-mimir-sample-timestamp-too-old)")


@pytest.mark.parametrize(
    ("answer", "logged"),
    [
        ((400, PROTOBUF, Status(message="bad temporality").SerializeToString()), "HTTP 400: bad temporality"),
        ((413, {}, b""), "lower batch_size"),
        ((409, {}, b"out of order"), "HTTP 409: out of order"),
        ((422, {}, b"line\n\x1b[2J"), r"HTTP 422: line \x1b[2J"),
        ((200, PROTOBUF, MIMIR_REFUSAL), "some points were rejected: the sample is too old"),
        ((200, PROTOBUF, partial("long " * 50_000, 7)), "7 points were rejected: long"),
        ((200, PROTOBUF, partial("long " * 10**6)), "too long to read"),
        ((200, JSON, b'{"partialSuccess":{"rejectedDataPoints":4,"new":1}}'), "4 points"),
        ((200, PROTOBUF, PARTIAL.SerializeToString()), "3 points were rejected: too old"),
        (
            (200, {"Content-Type": "application/json"}, b'{"partialSuccess":{"rejectedDataPoints":"2"}}'),
            "2 points",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_refusal_of_the_data_is_logged_and_counted_and_blocks_nothing(
    open_delivery, caplog, answer, logged
):
    with Receiver(answer) as receiver, caplog.at_level(logging.ERROR):
        delivery = open_delivery(receiver.url)
        put(delivery, b"1a 1b", b"2")
        assert settled(delivery) == (1, 1, 0)
    assert bodies(receiver) == b"1a 1b 2"
    assert {request.path for request in receiver.requests} == {"/v1/metrics"}
    assert logged in caplog.text


@pytest.mark.parametrize(
    "answer",
    [
        (200, PROTOBUF, LONG_WARNING),
        (200, {"Content-Type": "Application/X-Protobuf; proto=x"}, partial("")),
        (200, JSON, b'{"partialSuccess":{},"addedLater":[1]}'),
        (202, PROTOBUF, Status(code=6, message="another replica was elected").SerializeToString()),
        (204, {}, b""),
    ],
)
def test_a_success_counts_as_sent(open_delivery, answer):
    with Receiver(usual=answer) as receiver:
        delivery = open_delivery(receiver.url)
        put(delivery, b"1", b"2")
        assert settled(delivery) == (2, 0, 0)


def test_a_warning_is_logged_once(open_delivery, caplog):
    with Receiver(usual=(200, PROTOBUF, partial("use port 4318"))) as receiver, caplog.at_level("WARNING"):
        delivery = open_delivery(receiver.url)
        put(delivery, b"1", b"2")
        assert settled(delivery) == (2, 0, 0)
    assert caplog.text.count("use port 4318") == 1


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_retry_goes_on_from_the_batch_that_failed(open_delivery, status):
    with Receiver(OK, (status, {}, b"")) as receiver:
        delivery = open_delivery(receiver.url)
        put(delivery, b"1a 1b 1c", b"2")
        assert settled(delivery) == (2, 0, 0)
    assert bodies(receiver) == b"1a 1b 1b 1c 2"


def test_retry_after_is_honoured(open_delivery):
    with Receiver((429, {"Retry-After": "2"}, b"")) as receiver:
        delivery = open_delivery(receiver.url)
        put(delivery, b"1")
        assert settled(delivery) == (1, 0, 0)
    assert receiver.requests[1].time - receiver.requests[0].time >= 2


def test_a_full_queue_drops_the_oldest_and_counts_them(open_delivery):
    release = threading.Event()
    with Receiver(lambda _: release.wait(30) and (503, {}, b"")) as receiver:
        delivery = open_delivery(receiver.url, max_bytes=4 * len(gzip.compress(b"1")))
        put(delivery, b"0")
        wait_until(lambda: receiver.requests, "the first request")
        put(delivery, *(b"%d" % n for n in range(1, 10)))
        release.set()
        assert settled(delivery) == (4, 0, 6)
    assert bodies(receiver) == b"0 0 7 8 9"  # the one in flight is not the queue's to drop


def test_a_proxy_gets_the_request(open_delivery):
    with Receiver() as proxy, Receiver() as target:
        delivery = open_delivery(target.url, proxy=proxy.url, compression="none")
        put(delivery, b"1")
        assert settled(delivery) == (1, 0, 0)
    assert ([request.path for request in proxy.requests], target.requests) == (
        [f"{target.url}/v1/metrics"],
        [],
    )
    assert "content-encoding" not in proxy.requests[0].headers


def throttle(context):
    status = Status(code=8)
    status.details.add().Pack(RetryInfo(retry_delay={"seconds": 7}))
    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "slow down")


def abort(code, details="no"):
    return lambda context: context.abort(grpc.StatusCode[code], details)


@pytest.mark.parametrize(
    ("answer", "kind", "text"),
    [
        (lambda _: b"", Accepted, "warning=''"),
        (lambda _: LONG_WARNING, Accepted, "deprecated"),
        (lambda _: PARTIAL.SerializeToString(), Rejected, "3 points were rejected: too old"),
        (lambda _: MIMIR_REFUSAL, Rejected, "some points were rejected"),
        (abort("INVALID_ARGUMENT"), Rejected, "gRPC INVALID_ARGUMENT: no"),
        (abort("RESOURCE_EXHAUSTED", "received message larger than max"), Rejected, "lower batch_size"),
        (abort("RESOURCE_EXHAUSTED", "over quota"), DestinationFault, "over quota"),
        (abort("INTERNAL"), DestinationFault, "gRPC INTERNAL: no"),
        (lambda _: b"<html>", DestinationFault, "not OTLP"),
        (abort("UNAVAILABLE", "later"), Retryable, "gRPC UNAVAILABLE: later"),
        (abort("UNAVAILABLE", "later " * 10_000), Retryable, "gRPC UNAVAILABLE: later"),
        (throttle, Retryable, "slow down', retry_after=7"),
    ],
)
def test_grpc_answers(answer, kind, text):
    with GrpcReceiver(lambda _, context: answer(context)) as receiver:
        sender = open_sender(Destination(endpoint=receiver.url, protocol="grpc"), METRICS)
        outcome = sender.send(gzip.compress(b""))
    assert type(outcome) is kind
    assert text in repr(outcome)
