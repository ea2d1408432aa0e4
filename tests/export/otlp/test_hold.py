"""A fault of the destination does not cost the backlog."""

import gzip
import itertools
import threading

import grpc
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from otel_slurm.export.otlp import hold
from otel_slurm.export.otlp.sender import DestinationFault
from tests.export.otlp.queues import bodies, put, settled
from tests.support.collector import Collector
from tests.support.daemons import free_port, wait_until
from tests.support.receiver import OK, GrpcReceiver, Receiver

HTML = {"Content-Type": "text/html"}
BROKEN = (500, {}, b"")
BACKLOG = [b"%d" % n for n in range(20)]
FAULTS = {
    "the token or password is wrong": (401, {}, b"no"),
    "HTTP 403": (403, {}, b""),
    "check the endpoint": (404, {}, b""),
    "HTTP 405": (405, {}, b""),
    "HTTP 407": (407, {}, b""),
    "HTTP 408": (408, {}, b""),
    "HTTP 415": (415, {}, b""),
    "HTTP 500": BROKEN,
    "HTTP 501": (501, {}, b""),
    "redirects to /elsewhere": (307, {"Location": "/elsewhere"}, b""),
    "redirects to http://[": (302, {"Location": "http://["}, b""),
    "not OTLP": (200, HTML, b"<h1>Sign in</h1>"),
    "Header Too Large": (400, HTML, b"<h1>Header Too Large</h1>"),
    "HTTPS server": (400, {}, b"Client sent an HTTP request to an HTTPS server.\n"),
}


@pytest.mark.parametrize("logged", FAULTS)
def test_an_http_fault_costs_one_request(open_delivery, caplog, logged):
    with Receiver(*[FAULTS[logged]] * 4) as receiver:
        delivery = open_delivery(receiver.url)
        put(delivery, b"a b c", *BACKLOG)
        assert settled(delivery) == (20, 1, 0)
    assert [request.body for request in receiver.requests] == [b"a", *[b""] * 4, b"b", b"c", *BACKLOG]
    assert {request.path for request in receiver.requests} == {"/v1/metrics"}
    assert caplog.text.count(logged) == 1


@pytest.mark.parametrize(
    "code", ["UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED", "NOT_FOUND", "INTERNAL", "UNKNOWN"]
)
def test_a_grpc_fault_costs_one_request(open_delivery, code):
    def answer(_, context):
        return b"" if len(receiver.bodies) > 4 else context.abort(grpc.StatusCode[code], "no")

    with GrpcReceiver(answer) as receiver:
        delivery = open_delivery(receiver.url, protocol="grpc")
        put(delivery, b"a", *BACKLOG)
        assert settled(delivery) == (20, 1, 0)
    assert receiver.bodies == [b"a", *[b""] * 4, *BACKLOG]


def test_an_outage_during_a_fault_costs_nothing_more(open_delivery):
    with Receiver((503, {}, b""), BROKEN, (503, {}, b""), BROKEN) as receiver:
        delivery = open_delivery(receiver.url)
        put(delivery, *BACKLOG)
        assert settled(delivery) == (19, 1, 0)


def test_the_backlog_is_kept_when_only_probes_are_accepted(open_delivery):
    with Receiver(usual=lambda request: BROKEN if request.body in BACKLOG[:5] else OK) as receiver:
        delivery = open_delivery(receiver.url, interval=0.1)
        put(delivery, *BACKLOG)
        assert settled(delivery) == (15, 5, 0)
    times = [request.time for request in receiver.requests if request.body]
    pauses = [later - earlier for earlier, later in itertools.pairwise(times[1:6])]
    assert all(pause >= least for pause, least in zip(pauses, (0.1, 0.2, 0.4, 0.8), strict=True))


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_passes_on_its_backends_fault_but_no_probe(
    open_delivery, tmp_path, needs_collector, protocol
):
    request = ExportMetricsServiceRequest()
    request.resource_metrics.add().scope_metrics.add().metrics.add(name="one").gauge.data_points.add(as_int=1)
    address = f"127.0.0.1:{free_port()}"
    with Receiver(*[(401, {}, b"")] * 3) as backend:
        config = {
            "receivers": {"otlp": {"protocols": {protocol.partition("/")[0]: {"endpoint": address}}}},
            "exporters": {"otlp_http": {"endpoint": backend.url, "sending_queue": {"enabled": False}}},
            "service": {"pipelines": {"metrics": {"receivers": ["otlp"], "exporters": ["otlp_http"]}}},
        }
        with Collector(tmp_path, config):
            delivery = open_delivery(f"http://{address}", interval=0.5, protocol=protocol)
            for _ in range(20):
                delivery.send_queue.put("", [gzip.compress(request.SerializeToString())])
            assert settled(delivery) == (17, 3, 0)
    assert len(backend.requests) == 20
    assert backend.requests[3].time - backend.requests[1].time >= 0.5 + 1


def test_a_500_for_some_data_holds_up_nothing(open_delivery):
    with Receiver(usual=lambda request: BROKEN if request.body == b"bad" else OK) as receiver:
        delivery = open_delivery(receiver.url, interval=3600)
        put(delivery, *[b"bad good"] * 200, b"good")
        assert settled(delivery) == (1, 200, 0)
    assert bodies(receiver).count(b"good") == 201


def test_repeated_faults_cost_little_at_first_and_never_block_for_ever():
    holding = hold.Hold(interval=60)
    times = list(itertools.accumulate(holding.after_fault(DestinationFault("")) for _ in range(500)))
    assert sum(time < 15 * 60 for time in times) <= 6
    assert 30 * 60 < times[-1] < 60 * 60  # a full queue, of two hours at 20,000 series


@pytest.mark.parametrize("refusal", [400, 411, 500])
def test_a_destination_that_refuses_empty_requests_gets_data_again(open_delivery, monkeypatch, refusal):
    if refusal == 500:  # which looks as if the fault went on
        monkeypatch.setattr(hold, "_LONGEST_PROBING", 0.3)
    with Receiver(BROKEN, usual=lambda request: OK if request.body else (refusal, {}, b"")) as receiver:
        delivery = open_delivery(receiver.url)
        put(delivery, *BACKLOG)
        assert settled(delivery) == (19, 1, 0)


def test_stopping_during_a_fault_spends_no_more_readings(open_delivery):
    with Receiver(usual=BROKEN) as receiver:
        delivery = open_delivery(receiver.url, interval=3600, name="stopping")
        put(delivery, *BACKLOG)
        assert "otlp-stopping" in [thread.name for thread in threading.enumerate()]
        wait_until(lambda: len(receiver.requests) > 1, "a probe")
        delivery.begin_closing()
        delivery.finish(60)
    assert (bodies(receiver), delivery.send_queue.backlog()) == (b"0", 19)
    assert "otlp-stopping" not in [thread.name for thread in threading.enumerate()]
