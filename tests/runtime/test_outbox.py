"""Events are saved with history, so that a crash or a full disk neither loses nor invents any."""

import contextlib

import pytest

from otel_slurm.config import Config, Destination
from otel_slurm.events.records import unpack
from otel_slurm.export.otlp.logs import LOGS
from otel_slurm.export.otlp.send_queue import SendQueue
from otel_slurm.runtime.deliveries import Deliveries, open_senders
from otel_slurm.runtime.outbox import Outbox
from otel_slurm.state.file import StateFile
from otel_slurm.state.requests import RequestStore
from otel_slurm.state.store import StateError
from tests.support.daemons import wait_until
from tests.support.events import Events, record
from tests.support.readings import NOW
from tests.support.receiver import Receiver

RUNS = [record(n) for n in range(1, 2000)]


class Process:
    """The parts of an agent that outlast it. Closing it is a crash, as nothing is flushed."""

    def __init__(self, folder, max_bytes=10**6):
        self.state = StateFile(folder)
        self.events = Events(self.state)
        self.queue = SendQueue("otlp", max_bytes, RequestStore(self.state, "otlp/logs"), LOGS)
        self.outbox = Outbox("")

    def read(self, time, runs=()):
        batches = self.events.batches(time, jobs=[], accounting=runs)
        self.outbox.save(self.events.monitor.tables, batches, [self.queue])

    def read_on_a_full_disk(self, time, runs):
        self._limit_pages(1)  # SQLite raises that to the pages that it has
        with pytest.raises(StateError, match="full"):
            self.read(time, runs)
        self._limit_pages(10**6)

    def _limit_pages(self, pages):
        list(self.state.select(f"PRAGMA max_page_count = {pages}"))

    def send(self):
        ids = []
        while self.queue.backlog():
            entry = self.queue.take()
            ids += [event.id for batch in entry.requests for event in unpack(batch).events]
            self.queue.settle(entry)
        return ids

    def close(self):
        self.state.close()


@pytest.fixture
def start(tmp_path):
    with contextlib.closing(Process(tmp_path)) as first:
        first.read(NOW)
    return lambda **settings: contextlib.closing(Process(tmp_path, **settings))


def assert_each_once(ids):
    assert len(ids) == len(set(ids)) == 2 * len(RUNS)


def test_saved_events_outlast_a_crash_and_are_not_found_again(start):
    with start() as agent:
        agent.read(NOW + 60, RUNS)
    with start() as agent:
        assert agent.queue.counts("").backlog == 2 * len(RUNS)
        agent.read(NOW + 61, RUNS)
        assert_each_once(agent.send())


def test_on_a_full_disk_they_go_out_from_memory_and_repeat_after_a_crash(start):
    with start() as agent:
        agent.read_on_a_full_disk(NOW + 60, RUNS)
        assert_each_once(sent := agent.send())
    with start() as agent:
        agent.read(NOW + 61, RUNS)
        assert agent.send() == sent


def test_history_is_not_saved_if_its_events_cannot_be(start, monkeypatch):
    def refuse(*_):
        raise StateError("no room")

    with start() as agent, monkeypatch.context() as patch, pytest.raises(StateError):
        patch.setattr(RequestStore, "add", refuse)
        agent.read(NOW + 60, RUNS)
    with start() as agent:
        agent.read(NOW + 61, RUNS)
        assert_each_once(agent.send())


@pytest.mark.parametrize("sent_in_time", [False, True])
def test_those_that_wait_in_memory_are_saved_when_the_disk_has_room(start, sent_in_time):
    with start() as agent:
        agent.read_on_a_full_disk(NOW + 60, RUNS)
        agent.read(NOW + 61, RUNS)
        sent = agent.send() if sent_in_time else []
    with start() as agent:
        agent.read(NOW + 62, RUNS)
        assert_each_once(sent + agent.send())


def test_memory_is_bounded_and_what_is_dropped_is_counted(start, caplog):
    with start(max_bytes=1) as agent:
        agent.read_on_a_full_disk(NOW + 60, RUNS)
        assert len(agent.send()) == 998
        assert agent.queue.counts("") == (998, 0, 3000, 0)
    assert "drops its oldest, 1000 events so far; see events.queue_mib" in caplog.text


def test_events_of_a_reading_during_which_their_destination_was_removed_and_restored_are_sent(tmp_path):
    with Receiver() as receiver, contextlib.closing(StateFile(tmp_path)) as state:
        config = Config(destinations=[Destination(endpoint=receiver.url, signals=["logs"])])
        deliveries, events = Deliveries(state), Events(state)
        deliveries.update(config, open_senders(config, events=True))
        events(NOW, jobs=[], accounting=[])
        [of_the_reading] = deliveries.current()
        batches = events.batches(NOW + 60, jobs=[], accounting=RUNS[:60])

        deliveries.update(Config(), [])
        of_the_reading.finish(10)
        deliveries.update(config, open_senders(config, events=True))
        Outbox("").save(events.monitor.tables, batches, [of_the_reading.send_queue])
        wait_until(
            lambda: sum(len(request.log_records) for request in receiver.requests) == 120, "all events"
        )
        deliveries.update(Config(), [])
