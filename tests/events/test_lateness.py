"""Events go out at once and still reach Loki, however late they or their records are."""

import gzip
import time

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from otel_slurm.events import stream
from otel_slurm.events.records import Event, pack
from otel_slurm.export.otlp.logs import LOGS
from otel_slurm.history.changes import Changes
from otel_slurm.model.delivery import AgentStatus, DeliveryCounts
from otel_slurm.model.nodes import Outage
from otel_slurm.model.scheduler import Diag
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.state.file import StateFile
from otel_slurm.state.tables import Tables
from tests.support.events import Events, record
from tests.support.readings import NOW, as_page, job, node

HOUR, DAY = 3600, 86400
DELIVERING, STUCK = Diag(), Diag(stats={"dbd_agent_queue_size": 7})


class Loki:
    """Loki's default rules: a stream is named by some resource attributes, and takes a record that is at
    most an hour behind its newest and at most a week old."""

    def __init__(self):
        self.newest, self.times, self.attributes = {}, {}, {}

    def push(self, batches, now):
        for batch in batches:
            request = ExportLogsServiceRequest.FromString(gzip.decompress(LOGS.to_request(batch)))
            for logs in request.resource_logs:
                resource = {each.key: each.value.string_value for each in logs.resource.attributes}
                assert resource["service.name"] == "otel-slurm", "the documented queries select by it"
                for entry in (entry for scope in logs.scope_logs for entry in scope.log_records):
                    self._take(resource["service.instance.id"], entry, now)

    def _take(self, name, entry, now):
        when = entry.time_unix_nano // 10**9
        assert when >= self.newest.get(name, 0) - HOUR, "entry too far behind"
        assert when >= now - 7 * DAY, "timestamp too old"
        self.newest[name] = max(when, self.newest.get(name, 0))
        attributes = {each.key: each.value for each in entry.attributes}
        event_id = attributes["event_id"].string_value
        assert event_id not in self.times
        self.times[event_id], self.attributes[event_id] = when, attributes


@pytest.mark.parametrize("restarts", [False, True])
def test_every_event_of_a_long_catch_up_arrives_with_its_own_time(tmp_path, restarts):
    state, loki = StateFile(tmp_path), Loki()
    events = Events(state)
    events(jobs=[], accounting=[])
    later = NOW + 30 * HOUR
    runs = [record(n, start=NOW + n * HOUR, end=NOW + n * HOUR + 60) for n in range(30)]
    runs.append(record(50, start=NOW + 100, end=later - 100))  # its start is the last to be learnt
    running = [job(99, "running", submit=later - 60, start=later - 50)]
    expected = {f"test/99/{later - 60}/job.started": later - 50}
    for reading, now in enumerate(range(later, later + 900, 60)):
        if restarts and reading == 2:
            events = Events(state)
        loki.push(events.batches(now, jobs=running, accounting=runs, diag=DELIVERING), now)
        events.monitor.tables.save()
        assert expected.items() <= loki.times.items(), "what is new does not wait for the catch-up"
    state.close()
    for run in runs:
        subject = f"test/{run.id}/{run.submit}"
        expected |= {f"{subject}/job.started": run.start, f"{subject}/job.ended": run.end}
    assert loki.times == expected


def batch(observed, *times):
    return pack([Event("e", str(when), when, "INFO", "", {}) for when in times], 10, observed, None)


def test_events_in_time_share_one_stream_and_those_that_waited_in_the_queue_get_others():
    now, loki = int(time.time()), Loki()
    loki.push(batch(now, now - 600, now), now)
    assert len(loki.newest) == 1
    loki.push(batch(now - 3 * HOUR, now - 3 * HOUR), now)  # as from a second agent on the host
    assert len(loki.times) == 3


def test_an_event_that_is_over_a_week_old_is_dated_when_it_was_learnt():
    loki, old, recent = Loki(), NOW - 9 * DAY, NOW - 6 * DAY
    loki.push(batch(NOW, old, recent), NOW)
    assert loki.times == {str(old): NOW, str(recent): recent}
    assert loki.attributes[str(old)]["happened_at"].int_value == old
    assert "happened_at" not in loki.attributes[str(recent)]


def test_while_slurmctld_cannot_deliver_outages_go_at_once_and_endings_within_five_minutes():
    """sacct and sacctmgr answer throughout, with what they had when n1's outage began."""
    events, sent = Events(), {}
    events(jobs=[], nodes=[node("n1"), node("n2")], accounting=[], outages=[], diag=DELIVERING)
    recorded, end = [Outage("n1", NOW + 10, None, "down", "fan")], NOW + 1201
    for now in range(NOW + 60, NOW + 1800, 60):
        state = {"state": "running"} if now < end else {"state": "failed", "end": end}
        listed = [job(1, submit=NOW + 1, start=NOW + 2, elapsed=min(now, end) - NOW - 2, **state)]
        nodes = [
            node("n1", "down", reason_time=NOW + 10) if now < NOW + 900 else node("n1"),
            node("n2", "down", reason_time=NOW + 950) if now > NOW + 950 else node("n2"),
        ]
        for event in events(now, jobs=listed, nodes=nodes, accounting=[], outages=recorded, diag=STUCK):
            assert sent.setdefault((event.name, event.attributes.get("node")), now) == now, "it came twice"
    assert end < sent.pop(("slurm.job.ended", None)) <= end + 300
    assert sent == {
        ("slurm.job.started", None): NOW + 60,
        ("slurm.node.outage.started", "n1"): NOW + 60,
        ("slurm.node.outage.ended", "n1"): NOW + 900,
        ("slurm.node.outage.started", "n2"): NOW + 960,
    }


def test_endings_that_wait_for_their_records_are_in_the_backlog():
    events = Events(exclude_queues=["secret"])

    def backlog(now, **sources):
        reading = events.read_as_agent(
            AgentStatus({}, {"loki": DeliveryCounts(backlog=10)}, True), now, **sources
        )
        return as_page(reading).total("slurm_agent_export_event_backlog")

    jobs = [job(1, "running", submit=NOW + 5), job(2, "running"), job(3, "running", account="secret")]
    assert backlog(NOW, jobs=jobs, accounting=[], diag=STUCK) == 10
    assert backlog(NOW + 60, jobs=[], accounting=[], diag=STUCK) == 12
    assert backlog(NOW + 120, jobs=[], accounting=[record(1)], diag=STUCK) == 11


def test_events_that_an_earlier_release_held_back_are_sent_once(tmp_path):
    state, held = StateFile(tmp_path), Event("slurm.job.started", "id", NOW - 5, "INFO", "", {})
    tables = Tables(state)
    tables.open("held_events", str, Event).put(held.id, held)
    tables.save()
    assert Events(state)(jobs=[]) == [held]
    assert Events(state)(NOW + 60, jobs=[]) == []
    state.close()


def test_a_fault_in_finding_events_is_left_to_the_reading_s_transaction(monkeypatch):
    monitor = Events().monitor
    monkeypatch.setattr(stream, "find_events", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        monitor.events.read(Snapshot(cluster="test", time=NOW), Changes())
