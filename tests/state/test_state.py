"""The state directory, as the real program uses it: restarts, a second agent, damage and a full disk."""

import contextlib
import gzip
import random
import resource
import sqlite3
from pathlib import Path

import pytest

from otel_slurm.model.scheduler import Diag
from otel_slurm.state.file import StateFile
from otel_slurm.state.requests import RequestStore, expire_unused_queues
from otel_slurm.state.store import StateError
from otel_slurm.support.errors import SetupError
from tests.history.test_runs import record, running
from tests.support.agent import RunningAgent, cli
from tests.support.readings import NOW, Families, node
from tests.support.receiver import Receiver
from tests.support.stand_in import StandIn

FORMAT_1 = Path(__file__).with_name("format-1.sqlite.gz")
TIME = "slurm_queue_resource_time_seconds_total"


@pytest.fixture
def stored(tmp_path):
    """A state directory as a release of format 1 left it. The file must never be made again."""
    (tmp_path / "state").mkdir()
    (tmp_path / "state/state.sqlite").write_bytes(gzip.decompress(FORMAT_1.read_bytes()))
    return tmp_path / "state"


def test_a_stored_file_of_format_1_opens_whole(stored):
    # At NOW + 120, job 1 had run on 2 CPUs since NOW. Job 2 had failed with n1 after 50 s on 4 CPUs, and was
    # requeued. Job 3 had left the list after 60 s on 8 CPUs, and had no record yet. n1 was down.
    state = StateFile(stored)
    records = [record("node_fail", 2, end=NOW + 50, cpus=4), record("completed", 3, end=NOW + 118, cpus=8)]
    families = Families(state=state)
    for time in (NOW + 180, NOW + 240):
        page = families(time, jobs=[running(time, cpus=2)], nodes=[node()], accounting=records, diag=Diag())
    assert page.total(TIME, resource_type="cpu") == 2 * 240 + 4 * 50 + 8 * 118
    assert page.total("slurm_job_wait_duration_seconds_count") == 3
    assert page.by("slurm_job_endings_total", "state") == {"completed": 1}
    assert page.total("slurm_job_requeues_total") == page.total("slurm_pool_outages_total") == 1
    assert page.total("slurm_node_lost_time_seconds", resource_type="cpu") == 200
    assert families.reading.stored_since == NOW - 1
    queue = RequestStore(state, "otlp/metrics")
    assert [queue.load(reading.id) for reading in queue.unsent()] == [[b"first", b"reading"], [b"second"]]


def refusal(directory):
    done = cli("run", "--demo", "--listen", "127.0.0.1:0", "--state-dir", directory)
    assert done.returncode == 1
    return done.stderr


def test_a_second_agent_is_refused(tmp_path):
    with RunningAgent(tmp_path, "--demo", env={"STATE_DIRECTORY": tmp_path / "state"}) as first:
        first.page()
        assert "another otel-slurm is using the state directory" in refusal(tmp_path / "state")


def test_a_newer_format_is_refused_and_left_alone(stored):
    with sqlite3.connect(stored / "state.sqlite") as connection:
        connection.execute("PRAGMA user_version = 3")
    before = (stored / "state.sqlite").read_bytes()
    assert "has format 3, but this release reads 2; upgrade" in refusal(stored)
    assert (stored / "state.sqlite").read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: b"not a database" * 1000,
        lambda content: content.replace(b"physics", b"physicz"),
    ],
)
def test_a_damaged_file_is_refused_and_left_alone(stored, damage):
    damaged = damage((stored / "state.sqlite").read_bytes())
    (stored / "state.sqlite").write_bytes(damaged)
    assert "is damaged" in refusal(stored)
    assert (stored / "state.sqlite").read_bytes() == damaged


def test_no_changed_byte_changes_what_is_read(stored):
    def everything():
        state = StateFile(stored)
        try:
            queue, requests = RequestStore(state, "otlp/metrics"), []
            for reading in queue.unsent():
                with contextlib.suppress(StateError):
                    requests.append(queue.load(reading.id))
            return list(state.select("SELECT * FROM records")), requests
        finally:
            state.close()

    sound, content, chance = everything(), (stored / "state.sqlite").read_bytes(), random.Random(1)
    used = [position for position, byte in enumerate(content) if byte]
    refused = 0
    for position in chance.sample(used, 200):
        changed = bytearray(content)
        changed[position] ^= 1 << chance.randrange(8)
        (stored / "state.sqlite").write_bytes(changed)
        try:
            records, requests = everything()
            assert records == sound[0]
            assert all(request in sound[1] for request in requests)
        except SetupError:
            refused += 1
    assert refused > 100


def test_a_full_disk_withholds_the_counters_but_not_the_gauges_and_loses_nothing(tmp_path):
    slurm = StandIn(tmp_path)
    flags = ("--interval", 1, "--state-dir", tmp_path / "state")
    with (
        Receiver() as receiver,
        RunningAgent(tmp_path, *flags, "--otlp-endpoint", receiver.url, env=slurm.env) as agent,
    ):
        before = agent.page(lambda page: page.total(TIME) is not None)
        # A limit on the size of files stands in for the disk. The log is smaller than any journal.
        resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
        page = agent.page(lambda page: page.total("slurm_agent_source_incomplete", reason="not_saved"))
        assert (page.total(TIME), page.total("slurm_cluster_job_count")) == (None, 1016)
        pushed = len(receiver.requests)
        agent.wait_until(lambda: len(receiver.requests) > pushed + 1, "pushes from memory")
        assert agent.log.count("cannot write the state file") == 1

        resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        after = agent.page(lambda page: page.total(TIME) is not None)
        assert after.total(TIME) >= before.total(TIME)
        assert "the state is saved again" in agent.log


def test_readings_queued_in_an_outage_arrive_in_order_after_a_kill_and_counters_keep_their_start(tmp_path):
    def points(name):
        metrics = [
            m for r in receiver.requests for m in r.message.resource_metrics[0].scope_metrics[0].metrics
        ]
        return [(m.gauge.data_points or m.sum.data_points)[0] for m in metrics if m.name == name]

    def starts(name):
        return {point.start_time_unix_nano for point in points(name)}

    slurm = StandIn(tmp_path)
    flags = ("--interval", 1, "--state-dir", tmp_path / "state", "--otlp-endpoint")
    # Two receivers, since a request of the killed agent may be handled after the next agent has started.
    with (
        Receiver(usual=(503, {}, b"")) as down,
        RunningAgent(tmp_path, *flags, down.url, env=slurm.env) as agent,
    ):
        agent.page(lambda page: (page.total("slurm_agent_export_backlog") or 0) >= 3)
    with Receiver() as receiver, RunningAgent(tmp_path, *flags, receiver.url, env=slurm.env) as agent:
        agent.wait_until(lambda: len(starts("slurm.agent.exports")) > 1, "a reading of the new agent")
        pushed = len(receiver.requests)
        agent.wait_until(lambda: len(receiver.requests) > pushed, "its next reading")
    assert [point.as_int for point in points("slurm.agent.export.backlog")[:4]] == [0, 1, 2, 3]
    times = [point.time_unix_nano for point in points("slurm.cluster.job.limit")]
    assert times == sorted(set(times))
    assert len(starts("slurm.pool.outages")) == 1
    assert len(starts("slurm.agent.exports")) == 2  # it is not kept


def test_the_file_shrinks_again_when_the_queue_empties(tmp_path):
    state = StateFile(tmp_path)
    queue = RequestStore(state, "otlp/metrics")
    for id in [queue.add("", [bytes(2**20)]) for _ in range(5)]:
        queue.delete(id)
    assert state.path.stat().st_size < 100_000


def test_check_says_what_having_no_state_directory_costs(stored):
    listen = ("check", "--demo", "--listen", "127.0.0.1:0")
    assert "a restart sets the counters to 0" in cli(*listen, "--state-dir", "").stdout
    assert "is sound, and can be written" in cli(*listen, "--state-dir", stored).stdout


def test_the_queue_of_a_destination_that_is_gone_is_deleted_after_a_week(stored, caplog):
    def readings_left(day, *in_use):
        with contextlib.closing(StateFile(stored)) as state:
            expire_unused_queues(state, in_use, NOW + day * 86400)
            assert state.clusters() == [""]
            return len(RequestStore(state, "otlp/metrics").unsent())

    assert [readings_left(0), readings_left(6), readings_left(8, "otlp/metrics")] == [2, 2, 2]
    assert "otlp/metrics is no destination now; its unsent requests are kept for 7 more days" in caplog.text
    assert [readings_left(9), readings_left(15), readings_left(16)] == [2, 2, 0]


def test_a_file_that_another_program_has_locked_is_not_called_damaged(stored):
    with contextlib.closing(sqlite3.connect(stored / "state.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(SetupError, match="just now: database is locked"):
            StateFile(stored)
