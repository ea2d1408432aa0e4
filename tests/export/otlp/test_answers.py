"""What each answer of a destination does to a reading."""

import gzip
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from otel_slurm.config import Destination
from otel_slurm.export.otlp.delivery import Delivery
from otel_slurm.export.otlp.destination import open_sender
from otel_slurm.export.otlp.metrics import METRICS
from otel_slurm.export.otlp.sender import Accepted, Rejected, Retryable
from tests.support.daemons import wait_until
from tests.support.receiver import OK, Receiver

PROTOBUF = OK[1]
PARTIAL = ExportMetricsServiceResponse(
    partial_success={"rejected_data_points": 3, "error_message": "too old"}
)


@pytest.fixture
def open_delivery():
    opened = []

    def open_one(url, max_bytes=10**6, **settings):
        destination = Destination(endpoint=url, **settings)
        opened.append(Delivery(destination, open_sender(destination, METRICS), max_bytes, interval=0.05))
        return opened[-1]

    yield open_one
    for delivery in opened:
        delivery.begin_closing()
        delivery.finish(5)


def put(delivery, *readings):
    for reading in readings:
        delivery.queue.put("", [gzip.compress(batch) for batch in reading.split()])


def settled(delivery):
    wait_until(lambda: not delivery.queue.counts("").backlog, "the queue to empty")
    return delivery.queue.counts("")[:3]


def bodies(receiver):
    return b" ".join(request.body for request in receiver.requests)


@pytest.mark.parametrize(
    ("answer", "logged"),
    [
        ((400, PROTOBUF, Status(message="bad temporality").SerializeToString()), "HTTP 400: bad temporality"),
        ((401, {}, b"no"), "the token or password is wrong"),
        ((413, {}, b""), "lower batch_size"),
        ((500, {}, b"line\n\x1b[2J"), r"HTTP 500: line \x1b[2J"),
        ((307, {"Location": "/elsewhere"}, b""), "redirects to /elsewhere"),
        ((200, PROTOBUF, PARTIAL.SerializeToString()), "3 points were rejected: too old"),
        (
            (200, {"Content-Type": "application/json"}, b'{"partialSuccess":{"rejectedDataPoints":"2"}}'),
            "2 points",
        ),
        ((200, {"Content-Type": "text/html"}, b"<h1>Sign in</h1>"), "not OTLP"),
    ],
)
def test_a_refusal_is_logged_and_counted_and_blocks_nothing(open_delivery, caplog, answer, logged):
    with Receiver(answer) as receiver, caplog.at_level(logging.ERROR):
        delivery = open_delivery(receiver.url)
        put(delivery, b"1a 1b", b"2")
        assert settled(delivery) == (1, 1, 0)
    assert bodies(receiver) == b"1a 1b 2"
    assert {request.path for request in receiver.requests} == {"/v1/metrics"}
    assert logged in caplog.text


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


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (lambda _: b"", Accepted()),
        (lambda _: PARTIAL.SerializeToString(), Rejected("3 points were rejected: too old")),
        (
            lambda context: context.abort(grpc.StatusCode.UNAVAILABLE, "later"),
            Retryable("gRPC UNAVAILABLE: later"),
        ),
        (lambda context: context.abort(grpc.StatusCode.INTERNAL, "no"), Rejected("gRPC INTERNAL: no")),
        (throttle, Retryable("gRPC RESOURCE_EXHAUSTED: slow down", 7)),
    ],
)
def test_grpc_answers(answer, outcome):
    methods = {"Export": grpc.unary_unary_rpc_method_handler(lambda _, context: answer(context))}
    service = grpc.method_handlers_generic_handler(
        "opentelemetry.proto.collector.metrics.v1.MetricsService", methods
    )
    server = grpc.server(ThreadPoolExecutor(1), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        sender = open_sender(Destination(endpoint=f"http://127.0.0.1:{port}", protocol="grpc"), METRICS)
        assert sender.send(gzip.compress(b"")) == outcome
    finally:
        server.stop(0).wait()
