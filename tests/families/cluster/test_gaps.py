"""What is missing from one reading, or was there before the agent, makes no false number."""

from otel_slurm.engine.evaluator import Evaluator
from otel_slurm.model.cluster import Partition
from otel_slurm.model.runs import StepUsage
from otel_slurm.model.scheduler import Diag, RpcTotal
from otel_slurm.model.snapshot import Shortfall, Snapshot, SourceStatus
from tests.support.readings import NOW, Families, as_page, job, node


def diag(submitted, **rpcs):
    calls = {name: RpcTotal(count, 0) for name, count in rpcs.items()}
    return Diag(since=NOW - 3600, stats={"jobs_submitted": submitted}, rpcs=calls)


def test_counters_start_at_zero_so_that_a_restart_is_no_burst():
    families = Families()
    assert [families(diag=diag(n)).total("slurm_scheduler_submissions_total") for n in (50_000, 50_010)] == [
        0,
        10,
    ]


def test_an_rpc_row_that_is_missing_once_does_not_count_again():
    families = Families()
    pages = [families(diag=diag(0, **rows)) for rows in ({"PING": 1000}, {}, {"PING": 1005})]
    assert pages[-1].total("slurm_rpc_calls_total") == 5


def test_a_job_row_that_is_missing_once_does_not_count_again():
    families, jobs = Families(), [job(1, "completed"), job(2, "running")]
    pages = [families(jobs=listed) for listed in (jobs, [], jobs, jobs)]
    assert not pages[-1].names & {"slurm_job_endings_total", "slurm_job_wait_duration_seconds_count"}


def test_a_measurement_of_usage_stands_until_the_next():
    families, steps = Families(enable=["usage"]), [StepUsage(1, "batch", 50, 1024)]
    families(jobs=[job(1, "running")], usage=steps)
    page = families(NOW + 60, jobs=[job(2, "running")], usage=steps)
    assert page.by("slurm_job_resource_usage", "resource_type") == {"cpu": 1, "memory": 1024}


def test_a_pool_without_nodes_has_zeros():
    page = Families()(nodes=[node()], partitions=[Partition("cloud", "up", None, None)])
    assert page.total("slurm_pool_node_count", pool="cloud") == 0
    assert page.total("slurm_pool_resource_amount", pool="cloud", state="idle") == 0


def test_a_shortfall_is_not_called_fixed_while_its_source_fails():
    def incomplete(evaluator: Evaluator, error, *shortfalls):
        status = {"jobs": SourceStatus(error, 0, 0)}
        reading = evaluator.evaluate(Snapshot(cluster="test", time=NOW, status=status, shortfalls=shortfalls))
        return as_page(reading).total("slurm_agent_source_incomplete")

    evaluator, hidden = Families().evaluator, Shortfall("jobs", "private_data", "")
    readings = [(None, hidden), ("failed",), ("failed",), (None,)]
    assert [incomplete(evaluator, *reading) for reading in readings] == [1, 1, 1, 0]


def test_a_profile_alone_still_says_that_slurm_is_down():
    page = Families(profiles=["vpenso"], disable=["native"])(failed=["jobs"])
    assert page.by("slurm_agent_source_up", "source") == {"jobs": 0}
