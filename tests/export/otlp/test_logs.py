"""Events on the wire, and an agent whose destination refuses them."""

import time

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsPartialSuccess,
    ExportLogsServiceResponse,
)

from otel_slurm.config import Destination
from otel_slurm.events.records import Event, pack
from otel_slurm.export.otlp.delivery import Delivery
from otel_slurm.export.otlp.destination import open_sender
from otel_slurm.export.otlp.logs import LOGS
from tests.examples.stack import ShippedCollector
from tests.export.otlp.queues import settled
from tests.support.agent import RunningAgent, cli
from tests.support.collector import FileCollector
from tests.support.daemons import free_port, wait_until
from tests.support.receiver import OK, Receiver
from tests.support.stand_in import StandIn, demo_jobs

EVENT = Event(
    "slurm.job.ended", "lab/7/1/job.ended", 1000, "WARN", "Job 7 failed.", {"job_id": "7", "cpus": 2}
)
EVENTS = "slurm_agent_export_events_total"


def deliver(receiver, events):
    """(sent, rejected, dropped) of batches of ten."""
    destination = Destination(endpoint=receiver.url)
    delivery = Delivery(destination, open_sender(destination, LOGS), 10**6, 0.05, signal=LOGS)
    for batch in pack(events, 10, 2000, None):
        delivery.send_queue.put("", [batch])
    counts = settled(delivery)
    delivery.begin_closing()
    return counts


def test_a_record_has_the_event_s_name_time_and_types(monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "3")
    monkeypatch.setenv("OTEL_LOGRECORD_ATTRIBUTE_COUNT_LIMIT", "1")
    with Receiver() as receiver:
        assert deliver(receiver, [EVENT]) == (1, 0, 0)
    [request] = receiver.requests
    [record] = request.log_records
    assert request.path == "/v1/logs"
    assert (record.event_name, record.body.string_value) == ("slurm.job.ended", "Job 7 failed.")
    assert (record.time_unix_nano, record.observed_time_unix_nano) == (10**12, 2 * 10**12)
    assert (record.severity_text, record.severity_number) == ("WARN", 13)
    assert {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in record.attributes} == {
        "event": "slurm.job.ended",
        "event_id": "lab/7/1/job.ended",
        "job_id": "7",
        "cpus": 2,
    }


def test_rejections_are_counted_in_events(caplog):
    partly = ExportLogsPartialSuccess(rejected_log_records=3, error_message="too old")
    answer = (*OK[:2], ExportLogsServiceResponse(partial_success=partly).SerializeToString())
    with Receiver((503, {}, b""), answer, (400, {}, b"no"), (401, {}, b"")) as receiver:
        assert deliver(receiver, [EVENT] * 35) == (7 + 5, 3 + 10 + 10, 0)
    assert "otlp (logs) rejected some events: 3 events were rejected: too old" in caplog.text


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_without_a_logs_pipeline_still_gets_the_metrics(tmp_path, needs_collector, protocol):
    slurm = StandIn(tmp_path)
    with FileCollector(tmp_path, signals=["metrics"]) as collector:
        url = collector.grpc_url if protocol == "grpc" else collector.http_url
        flags = ("--otlp-endpoint", url, "--otlp-protocol", protocol, "--signals", "metrics,logs")
        with RunningAgent(tmp_path, *flags, "--interval", 1, env=slurm.env) as agent:
            agent.page()
            running = next(job for job in demo_jobs() if job["State"] == "RUNNING")
            now = str(int(time.time()))  # a start from before the first reading gives no event
            slurm.set_jobs([*demo_jobs(), running | {"JobID": "999999", "SubmitTime": now, "StartTime": now}])
            page = agent.page(lambda page: page.total(EVENTS, outcome="rejected") == 1, "the refusal")
            sent = page.total("slurm_agent_exports_total", outcome="sent")
            page = agent.page(lambda page: page.total("slurm_agent_exports_total", outcome="sent") > sent)
            assert page.total("slurm_agent_exports_total", outcome="rejected") == 0
            assert "otlp (logs) rejected some events" in agent.log
        check = cli("check", "--demo", "--no-listen", *flags)
    assert check.returncode == 1
    assert "accepted a test export" in check.stdout and f"{url} (logs):" in check.stdout


@pytest.mark.parametrize(
    "name", ["debug.yaml", "remote-write.yaml", "push-and-pull.yaml", "grafana-cloud.yaml"]
)
def test_each_collector_config_passes_events_on(tmp_path, needs_collector, name):
    with Receiver() as backend:
        variables = {
            "LOGS_URL": f"{backend.url}/v1/logs",
            "REMOTE_WRITE_URL": backend.url,
            "PROMETHEUS_LISTEN": f"127.0.0.1:{free_port()}",
            "GRAFANA_CLOUD_ENDPOINT": backend.url,
            "GRAFANA_CLOUD_INSTANCE_ID": "1",
            "GRAFANA_CLOUD_TOKEN": "token",
            "QUEUE_DIRECTORY": tmp_path / "queue",
        }
        with ShippedCollector(tmp_path, name, **variables) as collector:
            check = cli(
                "check", "--demo", "--no-listen", "--otlp-endpoint", collector.url, "--signals", "logs"
            )
            assert "accepted a test event" in check.stdout and "test export" not in check.stdout
            if name == "debug.yaml":
                wait_until(lambda: "EventName: slurm.agent.check" in collector.log, "the event")
                return
            [request] = wait_until(lambda: backend.requests, "the event")
    assert [record.event_name for record in request.log_records] == ["slurm.agent.check"]
