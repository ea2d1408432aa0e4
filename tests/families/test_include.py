"""An agent that is limited to some accounts or partitions."""

import contextlib

import pytest

from otel_slurm.config import Cluster, Config
from otel_slurm.engine.evaluator import Evaluator
from otel_slurm.engine.family import Family
from otel_slurm.families.catalogue import FAMILIES
from otel_slurm.history.changes import Changes, Consumption, Requeue
from otel_slurm.history.followed import run_of
from otel_slurm.model.accounts import Limit
from otel_slurm.model.cluster import Reservation
from otel_slurm.model.scheduler import Diag, RpcTotal
from otel_slurm.model.snapshot import Snapshot, SourceStatus
from otel_slurm.state.file import StateFile
from tests.support.agent import RECORDINGS
from tests.support.readings import NOW, Families, job, replay

OPTIONAL = [family.name for family in FAMILIES if family.role == "optional"]


def workload(**settings):
    return replay(RECORDINGS / "26.05-commands.zip", enable=OPTIONAL, **settings)


def values_of(page, *names):
    return {labels[name] for _, labels, _ in page.samples for name in names if name in labels}


def test_include_pools():
    page = workload(include_pools=["deb*", "gpu*"], exclude_pools=["gpu*"])
    assert values_of(page, "pool", "pools") == {"debug", "none"}
    assert values_of(page, "node") == {"cpu01", "cpu02"}
    assert page.by("slurm_job_count", "state") == {"running": 3, "pending": 1}


@pytest.mark.parametrize("patterns", [["physics"], ["PHYS*"], ["absent, physics "]])
def test_include_queues(patterns):
    page = workload(include_queues=patterns, profiles=["vpenso", "armada"])
    assert values_of(page, "queue", "queueName", "account") == {"physics"}
    assert page.total("slurm_cluster_job_count") == 7


@pytest.mark.parametrize(
    "limit",
    [
        {"include_queues": ["physics"]},
        {"exclude_queues": ["arts"]},
        {"queue": "user", "include_queues": ["ann"]},
    ],
)
def test_other_accounts_users_are_named_nowhere(limit):
    page = Families(repeating=False, enable=OPTIONAL, profiles=["ubccr", "armada"], **limit)(
        jobs=[job(1, "running"), job(2, "running", account="arts", user="bob")],
        diag=Diag(user_rpcs=dict.fromkeys(("ann", "bob", "bob_without_jobs"), RpcTotal(5, 100))),
        reservations=[Reservation(name, 1, None, None) for name in ("ann_1", "bob_2", "root_3", "repair")],
        limits=[Limit("qos", "normal", name, "job", "any", 9, 1) for name in ("MaxJobsPU", "GrpJobs")],
    )
    assert "bob" not in str(page.samples)
    for name in ("slurm_user_rpc_calls_total", "slurm_user_rpc_stats_count"):
        assert page.by(name, "user") == {"ann": 5}
    assert values_of(page, "reservation") == {"ann_1", "root_3", "repair"}
    assert page.by("slurm_priority_class_limit_usage", "limit") == {"GrpJobs": 1}


def test_a_family_that_forgets_the_settings_is_given_nothing_excluded():
    careless = Family("careless", "It names every account that it is given.", history=True)
    seen = careless.gauge("slurm.careless", "", ("where", "account"), "1 for each.")

    @careless.reads("jobs")
    def name_accounts(context):
        yield from ((seen, ("view", cohort.spec.account), 1) for cohort in context.view.cohorts)
        for where, happenings in vars(context.changes).items():
            for each in happenings if isinstance(happenings, list) else ():
                yield seen, (where, getattr(each, "run", each).account), 1

    runs = [run_of(job(account=account), NOW) for account in ("physics", "arts")]
    of_runs = ("runs_started", "runs_ended", "runs_accounted", "runs_awaited", "jobs_finished")
    changes = Changes(
        requeues=[Requeue(run, 1) for run in runs],
        consumed=[Consumption(run, 60) for run in runs],
        **dict.fromkeys(of_runs, runs),
    )
    status = {"jobs": SourceStatus(None, 0, 0)}
    snapshot = Snapshot(cluster="test", time=NOW, status=status, jobs=[job(1), job(2, account="arts")])
    reading = Evaluator([careless], Config(exclude_queues=["arts"]), Cluster()).evaluate(snapshot, changes)
    assert set(reading.series[seen]) == {
        (where, "physics") for where in ("view", "requeues", "consumed", *of_runs)
    }


def test_a_users_calls_are_still_counted_when_their_jobs_are_gone():
    families = Families(enable=["users"], include_queues=["physics"])
    for calls, jobs in ((100, []), (101, [job()]), (105, [])):
        page = families(jobs=jobs, diag=Diag(user_rpcs={"ann": RpcTotal(calls, 0)}))
    assert page.by("slurm_user_rpc_calls_total", "user") == {"ann": 5}


def page_after_three_readings(state, first, **settings):
    """Of a new agent. Ann runs a job for physics in one partition, and Bob one for arts in another."""
    families = Families(state=state, enable=["users"], **settings)
    for passed in (first, first + 10, first + 20):
        ann = job(1, "running", elapsed=50 + passed)
        bob = job(2, "running", elapsed=50 + passed, account="arts", user="bob", partitions=("studio",))
        calls = dict.fromkeys(("ann", "bob"), RpcTotal(passed + 1, 0))
        page = families(NOW + passed, jobs=[ann, bob], diag=Diag(user_rpcs=calls))
    return page


@pytest.mark.parametrize(
    "limit, hidden",
    [
        ({"include_queues": ["physics"]}, {"arts", "bob"}),
        ({"exclude_queues": ["arts"]}, {"arts", "bob"}),
        ({"exclude_pools": ["studio"]}, {"studio"}),
    ],
)
def test_what_was_counted_before_the_limit_is_hidden_and_kept(tmp_path, limit, hidden):
    def cpu_seconds(page):
        return page.total("slurm_queue_resource_time_seconds_total", queue="arts", resource_type="cpu")

    with contextlib.closing(StateFile(tmp_path)) as state:
        before = page_after_three_readings(state, 0)
        limited = page_after_three_readings(state, 30, **limit)
        after = page_after_three_readings(state, 60)
    assert values_of(before, "queue", "user", "pool") - values_of(limited, "queue", "user", "pool") == hidden
    assert cpu_seconds(after) == cpu_seconds(before) + 30
