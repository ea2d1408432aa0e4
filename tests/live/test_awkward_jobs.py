"""Heterogeneous jobs, and arrays that are long, irregular or stepped."""

import pytest

from otel_slurm.slurm.rest.jobs import parse_jobs
from otel_slurm.slurm.rest.replies import open_reply
from otel_slurm.slurm.transport import Reply
from tests.live.ways import WAYS, nonzero, read, shortfalls
from tests.support.agent import get
from tests.support.daemons import wait_until
from tests.support.readings import GIB, NOW, Families
from tests.support.slurm import Node, Site, Slurm

SQUARES = [n * n for n in range(1, 401)]


@pytest.fixture(scope="module")
def cluster(needs_slurm):
    """Without accounting any account is accepted, so each job has its own."""
    site = Site([Node("n1"), Node("n2")], ["batch Nodes=n[1-2] Default=YES"], accounting=False)
    with Slurm(site) as slurm:
        parts = "-A {0} {1} -c 2 --mem=1G : -A {0} {1} -n 3 -c 1 -N 1 --mem=2G"
        slurm.start(parts.format("heterogeneous", ""))
        slurm.submit(parts.format("heterogeneous", "--begin=now+1day"))
        throttled = slurm.submit("-A throttled --array=1-10%2")
        wait_until(lambda: len(slurm.run(f"squeue -h -t R -j {throttled} -o %i").split()) == 2, "two tasks")
        slurm.submit("-A stepped --hold --array=5-100000:7%3")
        irregular = slurm.submit(f"-A irregular --begin=now+1day --array={','.join(map(str, SQUARES))}%5")
        slurm.run(f"scontrol hold {irregular}_9")  # gives it its own record, which squeue merges back
        slurm.run(f"scancel {slurm.submit('-A holed --hold --array=0-99')}_[10-19,50]")
        yield slurm


@pytest.fixture(scope="module", params=WAYS)
def page(cluster, request):
    if request.param == "rest":
        cluster.start_rest(SLURM_BITSTR_LEN="0")
    return read(cluster, request.param, env={"SLURM_BITSTR_LEN": "20"})


@pytest.mark.parametrize("state", ["pending", "running"])
def test_each_component_of_a_heterogeneous_job_is_a_job(page, state):
    labels = {"queue": "heterogeneous", "state": state}
    assert page.total("slurm_job_count", **labels) == 2
    amounts = page.by("slurm_job_resource_amount", "resource_type", **labels)
    assert amounts == {"cpu": 5, "memory": 3 * GIB, "node": 2}


def test_arrays_count_as_their_tasks(page, request):
    assert page.by("slurm_job_count", "queue", state="pending") == {
        "heterogeneous": 2,
        "throttled": 8,
        "stepped": len(range(5, 100001, 7)),
        "irregular": len(SQUARES),
        "holed": 89,
    }
    assert page.total("slurm_job_count", queue="throttled", state="running") == 2
    assert nonzero(page.by("slurm_cluster_job_count", "state")) == page.by("slurm_job_count", "state")
    merged = request.node.callspec.params["page"] == "commands"  # the task that the administrator holds
    assert shortfalls(page) == ({("jobs", "merged_array")} if merged else set())


def test_four_million_tasks_ask_for_four_million_times_the_resources(needs_slurm):
    with Slurm(Site([Node("n1")], ["batch Nodes=n1 Default=YES"], accounting=False)) as slurm:
        slurm.submit("--hold -c 2 --mem=1G --array=1-4000000")
        by_commands = read(slurm, "commands")
        # The agent would not ask slurmrestd for this many tasks, so only its parser is put to the test.
        headers = {"X-SLURM-USER-NAME": "root", "X-SLURM-USER-TOKEN": slurm.token()}
        replies = (get(f"{slurm.rest_url}/slurm/v0.0.{n}/jobs", headers=headers) for n in range(45, 37, -1))
        body = next(reply.content for reply in replies if reply.ok)
    by_rest = Families()(jobs=parse_jobs(open_reply(Reply(("/jobs",), 200, body)).jobs, NOW).value)
    for page in (by_commands, by_rest):
        assert page.total("slurm_cluster_job_count") == 4_000_000
        amounts = page.by("slurm_job_resource_amount", "resource_type")
        assert amounts == {"cpu": 8_000_000, "memory": 4_000_000 * GIB, "node": 4_000_000}


def test_an_array_that_slurmrestd_cuts_is_a_reported_lower_bound(cluster):
    cluster.start_rest()
    page = read(cluster, "rest")
    assert 10 < page.total("slurm_job_count", queue="irregular") < len(SQUARES)
    assert page.total("slurm_job_count", queue="stepped") == len(range(5, 100001, 7))
    assert shortfalls(page) == {("jobs", "truncated_array")}
    [line] = page.log.splitlines()
    assert "SLURM_BITSTR_LEN=0" in line
