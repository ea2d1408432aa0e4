"""When the poller asks each source, and how it catches up with accounting."""

import time
from collections import Counter

import pytest
from msgspec.structs import replace

from otel_slurm.config import Cluster, Config
from otel_slurm.families.catalogue import choose_families
from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.runs import AccountedRuns, AccountingQuery
from otel_slurm.model.scheduler import Diag
from otel_slurm.model.snapshot import SOURCES, Snapshot, SourceName
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.opening import open_cluster
from otel_slurm.runtime.poller import Poller
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.clock import SlurmClock
from otel_slurm.support.errors import SourceError
from tests.history.test_runs import ENDINGS, record
from tests.support.fake_restd import FakeRestd
from tests.support.readings import NOW, as_page
from tests.support.stand_in import StandIn

DAY = 86400


class Backend:
    """An idle cluster whose database has a run for each of `ends`."""

    def __init__(self, version="24.11.0", ends=()):
        self.version, self.now, self.asked = version, NOW, Counter()
        self.runs = [record(id=id, submit=end - 1, start=end - 1, end=end) for id, end in enumerate(ends, 1)]
        self.windows, self.fails_after = [], None

    def read(self, name, poll):
        self.asked[name] += 1
        if name in ("config", "diag"):
            poll.note_time(self.now)
            return Parsed(Diag() if name == "diag" else SlurmSettings(name="lab", version=self.version))
        if name != "accounting":
            return Parsed([])
        query = poll.accounting
        if len(self.windows) == self.fails_after:
            raise SourceError("slurmdbd is down")
        found = [run for run in self.runs if query.start <= run.end <= query.end]
        self.windows.append((query.start, query.end, len(found)))
        return Parsed(AccountedRuns(query, found))


def test_each_source_has_a_row_and_a_field():
    assert tuple(SOURCES) == SourceName.__args__
    assert set(SOURCES) <= set(Snapshot.__struct_fields__)


@pytest.mark.parametrize("version, outages", [("22.05.8", 1), ("23.02.7", 1), ("23.11.1", 3), ("26.05.0", 3)])
def test_costly_sources_go_each_slow_interval(version, outages):
    backend = Backend(version)
    poller = Poller(backend, ["config", "jobs", "outages", "user_limits"], Config())
    for _ in range(3):
        snapshot = poller.read()
    assert backend.asked == {"config": 1, "jobs": 3, "outages": outages, "user_limits": 1}
    assert (snapshot.has("outages"), snapshot.has("user_limits")) == (True, True)


@pytest.mark.parametrize("days, runs_a_day, most_readings", [(1, 43_200, 2), (366, 2, 3)])
def test_a_long_gap_is_read_in_a_few_readings_by_small_queries(days, runs_a_day, most_readings):
    backend = Backend(ends=range(NOW + 5, NOW + days * DAY, DAY // runs_a_day))
    config = Config(disable=["native"], enable=["outcomes"], timeout=600, interval=600)  # for a slow machine
    poller = Poller(backend, ["config", "diag", "jobs", "accounting"], config, awaited=["jobs"])
    monitor = ClusterMonitor(config, Cluster(), choose_families(config), poller, repeating=True)
    poller.clock = SlurmClock(recorded_at=backend.now)  # it stands still, however long the readings take
    monitor.take()
    backend.now += days * DAY - 10
    poller.clock = SlurmClock(recorded_at=backend.now)
    for _ in range(most_readings):
        page = as_page(monitor.take())
    assert page.total(ENDINGS) == sum(run.end <= backend.now for run in backend.runs)
    assert max(runs for _, _, runs in backend.windows) <= 2000


def test_a_failure_keeps_what_was_read_before_it():
    backend = Backend(ends=range(NOW - DAY, NOW, 100))
    backend.fails_after = 3
    query = AccountingQuery(NOW - DAY, NOW - DAY + 600, catch_up_to=NOW, runs_per_query=100)
    found = Poller(backend, ["accounting"], Config(), "lab").read(lambda _: query).accounting
    assert (found.query.start, found.query.end) == (NOW - DAY, backend.windows[2][1])
    assert {run.id for run in found.runs} == {run.id for run in backend.runs if run.end <= found.query.end}


@pytest.mark.parametrize("sdiag", ["fails", "is off"])
def test_without_sdiag_the_configuration_tells_the_time(tmp_path, sdiag):
    slurm = StandIn(tmp_path)
    slurm.behave("diag", "exit 1")
    told = 'echo "Configuration data as of $(($(date +%s) - 7200))"'
    slurm.behave("config", f"{told}; cat {slurm.folder}/config.txt")
    sources = ["config", "jobs", *(["diag"] if sdiag == "fails" else [])]
    monitor = open_cluster(Config(), Cluster(bin_dir=str(slurm.folder)), only=sources)
    began = time.time()
    snapshot = monitor.poller.read()
    slack = time.time() - began + 1
    assert snapshot.time == pytest.approx(began - 7200, abs=slack)
    assert snapshot.host_ahead == pytest.approx(7200, abs=slack)


@pytest.mark.parametrize("recording", ["22.05-v0.0.38", "26.05-v0.0.45"])
def test_by_rest_the_job_list_alone_brings_the_time(tmp_path, recording):
    with FakeRestd(tmp_path, recording) as restd:
        restd.clock_ahead, began = 7200, time.time()
        snapshot = restd.reader(["jobs"]).read()
        assert snapshot.host_ahead == pytest.approx(-7200, abs=time.time() - began + 1)


def test_outages_are_read_out_of_turn_once_for_a_run_whose_failed_node_is_not_named():
    backend = Backend("22.05.8")
    poller = Poller(backend, ["config", "accounting", "outages"], Config())

    def reads_outages():
        return "outages" in poller.read(lambda _: AccountingQuery(NOW - 60, NOW)).fresh

    assert [reads_outages(), reads_outages()] == [True, False]
    backend.runs = [replace(record("node_fail", end=NOW, nodes="n[1-2]"), resources={"node": 2})]
    assert [reads_outages(), reads_outages()] == [True, False]
