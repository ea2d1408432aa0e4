"""What the counters do after a start: with a restored backup, a full budget, or a source that stays away."""

import os
import shutil
import time
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from msgspec.structs import replace

from otel_slurm.config import Cluster, Config
from otel_slurm.engine.counters import CounterStore
from otel_slurm.engine.series import OTHER
from otel_slurm.families.catalogue import choose_families
from otel_slurm.model.accounts import Share
from otel_slurm.model.delivery import AgentStatus
from otel_slurm.model.runs import AccountedRuns, AccountingQuery
from otel_slurm.model.snapshot import Snapshot, SourceStatus
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.state.file import StateFile
from tests.history.simulation import Cluster as SimulatedCluster
from tests.runtime.test_transaction import CALLS, TIME, Agent, assert_all_counted, sdiag, started
from tests.support.readings import NOW, Families, as_page, job, node

INCOMPLETE = "slurm_agent_source_incomplete"


def increase(values):
    """By Prometheus's rule: a value that fell has grown from 0."""
    return sum(new if new < old else new - old for old, new in pairwise(v for v in values if v is not None))


def running_since_now(time, sizes):
    return [
        job(id, "running", account=account, resources={"cpu": cpus, "node": 1}, start=NOW, elapsed=time - NOW)
        for id, (account, cpus) in enumerate(sizes.items(), 1)
    ]


@pytest.mark.parametrize(("accounts", "all_fit"), [(1150, True), (2500, False)])
def test_a_large_account_comes_after_many_small_ones_and_a_restart(tmp_path, accounts, all_fit):
    held = {"cpu": 1, "memory": 2**30, "node": 1}
    names = [f"q{n}" for n in range(accounts)]
    jobs = [job(n, "running", account=name, resources=held, start=NOW) for n, name in enumerate(names, 1)]
    jobs.append(job(9999, "running", account="large", resources=held | {"cpu": 800}, start=NOW + 290))
    share = {"parent": "science", "user": None, "partition": None, "usage": 0, "level": 1, "factor": None}
    shares = [Share(account=name, share=1 / (accounts + 1), **share) for name in [*names, "large"]]
    samples, state = defaultdict(dict), None
    for minute in range(12):
        if minute in (0, 4, 6):
            if state:
                state.close()
            families = Families(state=(state := StateFile(tmp_path)))
        now, monitor = NOW + 60 * minute, families.monitor
        listed = [replace(each, elapsed=now - each.start) for each in jobs if each.start <= now]
        families._next = now, (), (), (), {"jobs": listed, "shares": shares}
        page = as_page(monitor.save(monitor.evaluate(monitor.read(), AgentStatus({}, {}, True))))
        assert len(page.samples) < Config().max_series
        seconds = page.by(TIME, "queue", resource_type="cpu")
        for queue, value in seconds.items():
            samples[queue][minute] = value
        with_ancestors = page.by("slurm_queue_ancestor", "queue", ancestor="science")
        assert with_ancestors.keys() - {"large"} == seconds.keys() - {"large", OTHER}
    state.close()

    assert (OTHER not in samples) == all_fit
    assert "large" in with_ancestors
    assert increase(samples["large"].values()) == 800 * (660 - 290)
    assert sum(increase(each.values()) for each in samples.values()) == accounts * 660 + 800 * (660 - 290)
    for queue, values in samples.items():
        assert list(values.values()) == sorted(values.values()), queue
        assert list(values) == list(range(min(values), max(values) + 1)), queue


def test_counters_go_on_when_the_lock_file_is_deleted(tmp_path):
    cluster = SimulatedCluster(seed=4)
    agent = started(tmp_path, cluster)
    agent.follow(cluster, 3)
    (tmp_path / "lock").unlink()
    assert_all_counted(agent, cluster)
    assert (tmp_path / "lock").exists()


@pytest.mark.parametrize("trouble", ["slurmdbd is down", "the controller queues its records"])
def test_a_state_that_is_no_backup_does_not_wait_for_accounting_for_ever(tmp_path, trouble):
    cluster = SimulatedCluster(seed=5)
    agent = started(tmp_path, cluster)
    before = agent.follow(cluster, 5).total(TIME, resource_type="cpu")
    agent.close()
    agent, cluster.database_is_up = Agent(tmp_path, agent.highest), False
    answer = {} if trouble == "slurmdbd is down" else {"accounting": cluster.records, "failed": ()}
    for _ in range(20):
        cluster.run_for(60)
        page = agent.read(cluster.now, **cluster.sources() | answer)
    assert page.total(TIME, resource_type="cpu") > before
    assert not page.total(INCOMPLETE, reason="catching_up")
    cluster.database_is_up = True
    assert_all_counted(agent, cluster)


def test_a_backup_waits_for_accounting_however_long_it_takes(tmp_path):
    cluster, state = SimulatedCluster(seed=5), tmp_path / "state"
    agent = started(state, cluster)
    agent.follow(cluster, 5)
    shutil.copy(state / "state.sqlite", tmp_path)
    agent.follow(cluster, 5)
    agent.close()
    shutil.copy(tmp_path / "state.sqlite", state)
    agent, cluster.database_is_up = Agent(state, agent.highest), False
    assert agent.follow(cluster, 20).total(TIME) is None


def test_what_slurmdbd_hides_stays_hidden_after_a_start_without_it(tmp_path):
    hidden = AccountedRuns(AccountingQuery(), [], frozenset({"usage"}))
    for accounting, error in [(hidden, None), (None, "it is down")]:
        agent, status = Agent(tmp_path), {"accounting": SourceStatus(error, 0, 0)}
        snapshot = Snapshot(
            cluster="", time=NOW, status=status, accounting=accounting, private_data=frozenset()
        )
        agent.monitor.poller.read = lambda plan, snapshot=snapshot: snapshot
        agent.monitor.take()
        agent.close()
    assert snapshot.private_data == {"usage"}


@pytest.mark.parametrize("event", ["a reload", "a failed reading"])
def test_an_agent_that_has_caught_up_withholds_nothing_later(monkeypatch, event):
    cluster = SimulatedCluster(seed=6)
    agent = started(None, cluster)
    agent.follow(cluster, 5)
    cluster.database_is_up = False
    if event == "a reload":
        config, previous = Config(interval=30), agent.monitor
        previous.poller.take_over = lambda previous: None
        agent.monitor = ClusterMonitor(config, Cluster(), choose_families(config), previous.poller, True)
        agent.monitor.take_over(previous)
    else:
        with monkeypatch.context() as patch:
            patch.setattr(CounterStore, "add", None)
            assert agent.follow(cluster, 1).total(TIME) is None
    assert agent.follow(cluster, 1).total(TIME)


def test_a_backup_without_accounting_waits_for_the_job_list(tmp_path):
    state, pages = tmp_path / "state", []
    agent = Agent(state, history="readings")
    for minute in range(20):
        now = NOW + 60 * minute
        if minute == 2:
            shutil.copy(state / "state.sqlite", tmp_path)
        if minute == 15:
            agent.close()
            shutil.copy(tmp_path / "state.sqlite", state)
            agent = Agent(state, agent.highest, history="readings")
            agent.read(now, failed=["jobs"])
        else:
            pages.append(agent.read(now, jobs=running_since_now(now, {"physics": 2})))
    assert increase(page.total(TIME, resource_type="cpu") for page in pages) == 2 * 19 * 60


def around_a_restored_directory(tmp_path, sources, restore=None, **settings):
    """The pages of 30 minutes. At minute 25 the directory goes back to minute 20."""
    state, backup, pages = tmp_path / "state", tmp_path / "backup", []
    agent = Agent(state, **settings)
    for minute in range(30):
        if minute == 20:
            shutil.copytree(state, backup)
        if minute == 25:
            agent.close()
            (restore or shutil.copytree)(backup, state, dirs_exist_ok=True)
            agent = Agent(state, **settings)
        agent.highest = Counter()  # a counter may begin anew
        pages.append(agent.read(NOW + 60 * minute, **sources(minute)))
    agent.close()
    return pages


def test_a_restored_directory_does_not_double_the_folded_accounts(tmp_path):
    sizes = {f"q{n}": n for n in range(1, 101)}

    def sources(minute):
        return {"jobs": running_since_now(NOW + 60 * minute, sizes), "accounting": []}

    pages = around_a_restored_directory(tmp_path, sources, max_series=500)
    by_queue = [page.by(TIME, "queue", resource_type="cpu") for page in pages]
    counted = sum(increase(each.get(queue) for each in by_queue) for queue in [*sizes, OTHER])
    assert by_queue[-1][OTHER]
    assert 28 * 60 * sum(sizes.values()) <= counted <= 29 * 60 * sum(sizes.values())


def test_a_restored_directory_does_not_double_outages_that_accounting_cannot_tell(tmp_path):
    def sources(minute):
        return {"nodes": [node(state="down" if minute % 2 and minute < 24 else "idle")], "jobs": []}

    pages = around_a_restored_directory(tmp_path, lambda minute: sources(minute) | {"accounting": []})
    assert increase(page.total("slurm_pool_outages_total") for page in pages) == 12


def test_a_restore_is_noticed_that_leaves_unchanged_files_alone(tmp_path):
    def like_rsync(backup, state, **options):
        shutil.copytree(backup, state, ignore=shutil.ignore_patterns("lock"), **options)
        for copy in state.glob("published*"):
            os.utime(copy, (time.time() - 300,) * 2)

    def sources(minute):  # Slurm resets its own counters at minute 24
        return {"diag": sdiag(100 * minute) if minute < 24 else sdiag(0, since=NOW + 24 * 60)}

    pages = around_a_restored_directory(tmp_path, sources, like_rsync)
    assert increase(page.total(CALLS) for page in pages) == 2300
