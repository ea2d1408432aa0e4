"""A reading's changes to history, counters and events are all kept or all undone, whatever fails."""

import contextlib
import shutil
from collections import Counter

import pytest

from otel_slurm.config import Cluster, Config
from otel_slurm.engine.budget import Budget
from otel_slurm.engine.counters import CounterStore
from otel_slurm.events import stream
from otel_slurm.events.records import unpack
from otel_slurm.export.otlp.logs import LOGS
from otel_slurm.export.otlp.send_queue import SendQueue
from otel_slurm.families.catalogue import choose_families
from otel_slurm.history.failures import NodeFailures
from otel_slurm.history.ledger import RunLedger
from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.scheduler import Diag, RpcTotal
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.state.file import StateFile
from otel_slurm.state.requests import RequestStore
from otel_slurm.state.tables import Table
from tests.history.simulation import Cluster as SimulatedCluster
from tests.history.test_runs import running
from tests.support.readings import NOW, Families, agent_state, as_page

TIME, CALLS = "slurm_queue_resource_time_seconds_total", "slurm_rpc_calls_total"
STAGES = {
    "following the job list": (RunLedger, "read_listing"),
    "closing a run": (RunLedger, "close"),
    "the end of history": (NodeFailures, "update"),
    "events": (stream, "pack"),
    "adding to a counter": (CounterStore, "add"),
    "a histogram": (CounterStore, "observe"),
    "the budget": (Budget, "fit"),
    "publishing counters": (CounterStore, "prepare_to_save"),
    "saving a table": (Table, "encoded"),
    "queueing events": (SendQueue, "store"),
}


class Agent(Families):
    """An agent without its threads. It notes each counter that falls."""

    def __init__(self, directory, highest=None, name=None, **settings):
        super().__init__()
        self.state = StateFile(directory) if directory else None
        config, poller = Config(**settings), self.monitor.poller
        self.monitor = ClusterMonitor(config, Cluster(name=name), choose_families(config), poller, True, True)
        self.monitor.keep_in(agent_state(self.state))
        self.queue = SendQueue("otlp", 10**9, self.state and RequestStore(self.state, "otlp/logs"), LOGS)
        self.highest = Counter() if highest is None else highest

    def read(self, time, failed=(), **sources):
        snapshot = self._snapshot

        def fresh_copy(plan):  # a reading may ask twice
            self._next = time, failed, (), (), dict(sources)
            return snapshot(plan)

        self.monitor.poller.read = lambda plan=None: fresh_copy(plan)
        page = as_page(self.monitor.save(self.monitor.evaluate(self.monitor.read()), [self.queue]))
        for series, value in page.series().items():
            if series[0].endswith(("_total", "_seconds_bucket")):
                assert value >= self.highest[series], series
                self.highest[series] = value
        return page

    def follow(self, cluster, readings, submitting=True):
        for _ in range(readings):
            cluster.run_for(60, submitting)
            page = self.read(cluster.now, **cluster.sources())
        return page

    def events(self):
        self.queue.close()
        entries = iter(self.queue.take, None)
        return [event for entry in entries for batch in entry.requests for event in unpack(batch).events]

    def close(self):
        if self.state:
            self.state.close()


def started(directory, cluster, **settings):
    agent = Agent(directory, **settings)
    agent.read(cluster.now, **cluster.sources())
    return agent


def assert_all_counted(agent, cluster):
    page = agent.follow(cluster, 25, submitting=False)
    assert page.by(TIME, "queue", resource_type="cpu") == cluster.cpu_seconds
    assert page.by("slurm_job_endings_total", "queue", "state") == cluster.endings
    assert page.total("slurm_job_wait_duration_seconds_count") == cluster.starts


@pytest.mark.parametrize("then", ["a restart", "no restart", "no state"])
@pytest.mark.parametrize("stage", STAGES)
def test_an_exception_after_any_stage_loses_and_doubles_nothing(tmp_path, monkeypatch, stage, then):
    cluster, failures = SimulatedCluster(seed=1, min_job_age=300), []
    agent = started(None if then == "no state" else tmp_path, cluster)
    agent.follow(cluster, 5)
    real = getattr(*STAGES[stage])

    def fail_afterwards(*arguments, **more):
        result = real(*arguments, **more)
        if not failures:
            failures.append(stage)
            raise ZeroDivisionError
        return result

    with monkeypatch.context() as patch, contextlib.suppress(ZeroDivisionError):
        patch.setattr(*STAGES[stage], fail_afterwards)
        page = agent.follow(cluster, 1)
        assert page.total(TIME) is None
        assert page.total("slurm_agent_source_incomplete", reason="internal_error") == 1
        assert page.total("slurm_cluster_job_count") == len(cluster.jobs)
    assert failures
    if then == "a restart":
        agent.close()
        agent = Agent(tmp_path, agent.highest)
    agent.follow(cluster, 3)

    assert_all_counted(agent, cluster)
    events = agent.events()
    assert len({event.id for event in events}) == len(events)
    names = Counter(event.name for event in events)
    assert (names["slurm.job.started"], names["slurm.job.ended"]) == (cluster.starts, len(cluster.records))


@pytest.mark.parametrize("restored", ["the file", "the directory", "the file, on a new disk"])
def test_no_counter_falls_after_a_backup_is_restored(tmp_path, restored):
    cluster, state, backup = SimulatedCluster(seed=2), tmp_path / "state", tmp_path / "backup"
    agent = started(state, cluster)
    agent.follow(cluster, 5)
    shutil.copytree(state, backup)
    agent.follow(cluster, 40)
    agent.close()
    if restored != "the file":
        shutil.rmtree(state)
    files = shutil.ignore_patterns() if restored == "the directory" else shutil.ignore_patterns("published*")
    shutil.copytree(backup, state, ignore=files, dirs_exist_ok=True)

    agent = Agent(state, agent.highest)
    cluster.database_is_up = False
    page = agent.follow(cluster, 2)
    assert page.total(TIME) is None
    assert page.total("slurm_agent_source_incomplete", reason="catching_up") == 1
    cluster.database_is_up = True
    assert_all_counted(agent, cluster)


def sdiag(calls, since=NOW):
    return Diag(since=since, rpcs={"REQUEST_PING": RpcTotal(calls, 0)})


def test_what_accounting_cannot_restore_goes_on_from_what_was_published(tmp_path):
    cluster, state = SimulatedCluster(seed=3), tmp_path / "state"
    agent = started(state, cluster, history="readings")
    agent.follow(cluster, 5)
    shutil.copy(state / "state.sqlite", tmp_path)
    published = agent.follow(cluster, 30).total(TIME, resource_type="cpu")
    agent.close()
    shutil.copy(tmp_path / "state.sqlite", state)
    agent = Agent(state, agent.highest, history="readings")
    assert (
        published < agent.follow(cluster, 3).total(TIME, resource_type="cpu") <= cluster.cpu_seconds.total()
    )


def test_without_the_published_copy_what_slurm_cannot_restore_starts_from_0(tmp_path):
    agent = Agent(tmp_path)
    for minute, calls in enumerate([100, 200, 300]):
        page = agent.read(NOW + 60 * minute, diag=sdiag(calls))
    assert page.total(CALLS) == 200
    agent.close()
    for copy in tmp_path.glob("published*"):
        copy.unlink()
    agent = Agent(tmp_path)
    pages = [agent.read(NOW + 600 + 60 * minute, diag=sdiag(50 + minute, NOW + 500)) for minute in range(3)]
    assert [page.total(CALLS) for page in pages] == [None, 0, 2]


def test_slurm_s_own_counters_lose_nothing_in_a_restart(tmp_path):
    with contextlib.closing(Agent(tmp_path)) as agent:
        agent.read(NOW, diag=sdiag(100))
        agent.read(NOW + 60, diag=sdiag(110))
    assert Agent(tmp_path).read(NOW + 600, diag=sdiag(500)).total(CALLS) == 400


def cpu_seconds(directory, cluster_name, name=None, start=NOW, failed=()):
    """After an agent has seen a job of 2 CPUs for two minutes from `start`."""
    with contextlib.closing(Agent(directory, name=name, history="readings")) as agent:
        for time in range(start, start + 121, 60):
            jobs, config = [running(time, cpus=2)], SlurmSettings(name=cluster_name)
            page = agent.read(time, failed, jobs=jobs, **({} if failed else {"config": config}))
    return page.total(TIME, resource_type="cpu")


def test_the_state_belongs_to_slurm_s_cluster_name(tmp_path):
    assert cpu_seconds(tmp_path, "alpha") == 2 * 120
    assert cpu_seconds(tmp_path, "beta", start=NOW + 180) == 2 * 120
    assert cpu_seconds(tmp_path, None, start=NOW + 300, failed=["config"]) is None
    assert cpu_seconds(tmp_path, "alpha", start=NOW + 360) == 2 * 480
    assert cpu_seconds(tmp_path, "alpha", "first-name", start=NOW + 540) == 2 * 660
    assert cpu_seconds(tmp_path, "alpha", "renamed", start=NOW + 720) == 2 * 840
    assert cpu_seconds(tmp_path, "beta", "renamed", start=NOW + 900) == 2 * 840


def test_a_first_name_keeps_an_unnamed_state_though_slurm_tells_its_own_name_late(tmp_path):
    assert cpu_seconds(tmp_path, None) == 2 * 120
    with contextlib.closing(Agent(tmp_path, name="first-name", history="readings")) as agent:
        assert agent.read(NOW + 180, ["config"], jobs=[running(NOW + 180, cpus=2)]).total(TIME) is None
        page = agent.read(NOW + 240, jobs=[running(NOW + 240, cpus=2)], config=SlurmSettings(name="alpha"))
    assert page.total(TIME, resource_type="cpu") == 2 * 240


def test_two_clusters_with_one_cluster_name_keep_apart(tmp_path):
    clusters = agent_state(StateFile(tmp_path)).clusters
    for names in (["north", "south"], ["south", "north"]):
        taken = {name: clusters.likely(name) for name in names}
        for name in names:
            tables = clusters.confirmed(taken[name], name, "linux", is_only_cluster=False)
            site = tables.open("site", str, str)
            assert site.rows.get("name", name) == name
            site.put("name", name)
            tables.save()
        for tables in taken.values():
            clusters.release(tables)
