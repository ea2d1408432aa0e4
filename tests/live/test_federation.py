"""Two clusters that hold copies of each other's jobs, read by one agent."""

import pytest

from tests.live.ways import WAYS, nonzero, shortfalls
from tests.support.agent import once
from tests.support.daemons import wait_until
from tests.support.job_reports import explained, only_job, text_of
from tests.support.slurm import SLEEP, Node, Site, Slurm

EAST, WEST = "--cluster-constraint=east", "--cluster-constraint=west"
# By account: the cluster that counts the job, and its state. All but one were submitted on east.
EXPECTED = {
    "done-here": ("east", "completed"),
    "done-there": ("west", "completed"),
    "failed-there": ("west", "failed"),
    "stopped-there": ("west", "cancelled"),
    "runs-here": ("east", "running"),
    "runs-there": ("west", "running"),
    "waits-on-both": ("east", "pending"),
    "waits-from-west": ("west", "pending"),
    "waits-there": ("west", "pending"),
    "held": ("east", "pending"),
    "held-for-there": ("east", "pending"),
    "depends-for-there": ("east", "pending"),
    "cancelled-on-both": ("east", "cancelled"),
    "cancelled-there": ("east", "cancelled"),
    "cancelled-while-held": ("east", "cancelled"),
}


def site(name):
    settings = {"AccountingStorageEnforce": None, "FederationParameters": "fed_display"}
    return Site(
        [Node(f"{name}1", 4)], [f"batch Nodes={name}1 Default=YES", name], name=name, settings=settings
    )


def wait_for(slurm, account, state):
    states = f"squeue -ah --local -t all -A {account} -o %T"
    wait_until(lambda: slurm.run(states) == state, f"{account} to be {state} on {slurm.site.name}")


@pytest.fixture(scope="module")
def federation(needs_slurm):
    with Slurm(site("east")) as east, Slurm(site("west"), database_of=east) as west:
        east.run("sacctmgr -i add federation world clusters=east,west")
        for name in ("east", "west"):
            east.run(f"sacctmgr -i modify cluster {name} set features={name}")
        for slurm in (east, west):
            wait_until(
                lambda slurm=slurm: all(
                    word in slurm.run("scontrol show federation")
                    for word in ("Yes/Yes", "Features:east", "Features:west")
                ),
                "the siblings to meet",
            )
        submit_jobs(east, west)
        yield east, west


def submit_jobs(east, west):
    east.submit(f"-A done-here {EAST}", script="true")
    east.submit(f"-A done-there {WEST}", script="true")
    east.submit(f"-A failed-there {WEST}", script="false")
    east.submit(f"-A runs-here -c 4 {EAST}")
    wait_for(east, "runs-here", "RUNNING")
    started = west.folder / "rest/started"  # the job's user may write there
    stopped = east.submit("-A stopped-there", script=f"touch {started}; {SLEEP}")
    wait_until(started.exists, "the job's script")
    wait_for(east, "stopped-there", "REVOKED")
    east.run(f"scancel {stopped}")
    east.submit("-A runs-there -c 4")
    wait_for(west, "runs-there", "RUNNING")

    # Both clusters are full now.
    east.submit("-A waits-on-both")
    west.submit("-A waits-from-west")
    east.submit(f"-A waits-there {WEST}")
    held = east.submit("-A held --hold")
    east.submit(f"-A held-for-there --hold {WEST}")
    east.submit(f"-A depends-for-there -d afterok:{held} {WEST}")
    east.run(f"scancel {east.submit(f'-A cancelled-while-held --hold {WEST}')}")
    for account, where in (("cancelled-on-both", ""), ("cancelled-there", WEST)):
        job = east.submit(f"-A {account} {where}")
        wait_for(west, account, "PENDING")
        east.run(f"scancel {job}")
        wait_for(east, account, "CANCELLED")
        wait_until(
            lambda account=account: (
                west.run(f"squeue -ah --local -t all -A {account} -o %T") in ("", "REVOKED")
            ),
            "the copy to be revoked",
        )
    wait_for(east, "waits-from-west", "PENDING")
    wait_for(west, "waits-on-both", "PENDING")
    wait_for(east, "runs-there", "REVOKED")


@pytest.fixture(scope="module", params=WAYS)
def page(federation, request, tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("federation"), []
    for slurm in federation:
        token = folder / slurm.site.name
        token.write_text(slurm.token())
        token.chmod(0o600)
        by_rest = ["[clusters.rest]", f'url = "{slurm.rest_url}"', f'token_file = "{token}"']
        source = by_rest if request.param == "rest" else [f'slurm_conf = "{slurm.conf}"']
        lines += ["[[clusters]]", f'name = "{slurm.site.name}"', *source]
    (folder / "agent.toml").write_text("\n".join(lines))
    return once("--config", folder / "agent.toml", env={"PATH": federation[0].env["PATH"]})


def test_each_job_counts_once(page):
    expected = {(account, *where): 1 for account, where in EXPECTED.items()}
    assert page.by("slurm_job_count", "queue", "cluster", "state") == expected
    assert page.total("slurm_cluster_job_count") == len(EXPECTED)
    assert not shortfalls(page)


def test_a_job_that_no_sibling_has_yet_keeps_its_cause(page):
    causes = page.by("slurm_job_pending_count", "queue", "cause")
    assert causes.keys() >= {("held-for-there", "held"), ("depends-for-there", "dependency")}


def test_each_cluster_has_only_its_own_nodes_and_pools(page):
    nodes = nonzero(page.by("slurm_cluster_node_count", "cluster", "state"))
    assert nodes == {("east", "allocated"): 1, ("west", "allocated"): 1}
    pools = page.by("slurm_pool_status", "cluster", "pool")
    assert pools == {(name, pool): 1 for name in ("east", "west") for pool in ("batch", name)}


@pytest.mark.parametrize("way", WAYS)
def test_job_gives_the_job_or_says_which_cluster_has_it(federation, way):
    east, west = federation

    def job_of(account):
        return east.run(f"squeue -ah --local -t all -A {account} -o %i")

    for account in ("runs-there", "done-there"):
        done = text_of(east, way, job_of(account), user="root")
        assert (done.returncode, done.stdout) == (1, "")
        assert "is not on this cluster: it went to" in done.stderr
        assert "cluster west" in done.stderr or (way, account) != ("commands", "runs-there")
    for slurm, account, state in (
        (west, "runs-there", "running"),
        (west, "waits-on-both", "pending"),
        (east, "waits-from-west", "pending"),
        (east, "held-for-there", "pending"),
    ):
        assert only_job(explained(slurm, way, job_of(account)))["state"] == state
