"""What an agent that is not root can see, and what it says of what it cannot."""

import re

import pytest

from tests.live.ways import WAYS, nonzero, read, shortfalls
from tests.support.agent import cli
from tests.support.daemons import wait_until
from tests.support.slurm import Node, Site, Slurm

ORDINARY, OPERATOR, UNKNOWN = "mail", "news", "backup"
CPUS = {
    ("open", "running"): 2,
    ("hidden", "running"): 3,
    ("closed", "running"): 4,
    ("hidden", "pending"): 5,
    ("closed", "pending"): 1,
}
MISLEADING = {
    "SQUEUE_USERS": ORDINARY,
    "SQUEUE_ACCOUNT": "other",
    "SQUEUE_PARTITION": "open",
    "SQUEUE_QOS": "other",
    "SQUEUE_NAMES": "other",
    "SQUEUE_STATES": "running",
    "SQUEUE_FORMAT": "%i",
    "SQUEUE_FORMAT2": "JobID",
    "SQUEUE_ARRAY": "1",
    "SQUEUE_PRIORITY": "1",
    "SCONTROL_FEDERATION": "1",
    "SLURM_CLUSTERS": "other",
    "SLURM_TIME_FORMAT": "relative",
    "SLURM_JSON": "compact",
    "TZ": "Asia/Tokyo",
}


@pytest.fixture(scope="module")
def cluster(needs_slurm):
    site = Site(
        [Node("open1"), Node("hidden1"), Node("closed1")],
        ["open Nodes=open1", "hidden Nodes=hidden1 Hidden=YES", "closed Nodes=closed1 AllowGroups=games"],
        accounts={"physics": ""},
    )
    with Slurm(site) as slurm:
        slurm.run(f"sacctmgr -i modify user {OPERATOR} set AdminLevel=Operator")
        slurm.start("-p open -c 2", ORDINARY)
        slurm.start("-p hidden -c 1 --array=1-3")
        slurm.start("-p closed -c 4", "games")
        slurm.submit("-p hidden,open --hold --array=1-5")
        slurm.submit("-p closed --hold", "games")
        yield slurm


@pytest.fixture
def hiding(cluster):
    def hide(what):
        if cluster.site.settings.get("PrivateData") != what:
            cluster.restart_controller(PrivateData=what)
            wait_until(lambda: set(cluster.run("sinfo -ah -o %T").split()) == {"mixed"}, "the nodes")
            wait_until(
                lambda: re.search(r"Jobs running: +5\n", cluster.run("sdiag")), "sdiag to count the jobs"
            )
        return cluster

    return hide


def cpus(page):
    return page.by("slurm_job_resource_amount", "pool", "state", resource_type="cpu")


@pytest.mark.parametrize("way", WAYS)
def test_an_ordinary_user_sees_hidden_and_closed_partitions_whatever_the_environment(hiding, way):
    page = read(hiding(None), way, user=ORDINARY, env=MISLEADING)
    assert cpus(page) == CPUS
    assert page.total("slurm_job_pending_age_seconds", statistic="max", pool="closed") < 3600
    pools = {"open": 1, "hidden": 1, "closed": 1}
    assert page.by("slurm_pool_node_count", "pool") == page.by("slurm_pool_status", "pool") == pools
    assert nonzero(page.by("slurm_cluster_resource_amount", "state", resource_type="cpu")) == {
        "allocated": 9,
        "idle": 87,
    }
    assert not shortfalls(page)
    assert set(page.by("slurm_agent_source_up", "source").values()) == {1}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("user", "own"), [(ORDINARY, {("open", "running"): 2}), ("uucp", {})])
def test_private_jobs_are_reported_with_the_remedy(hiding, way, user, own):
    page = read(hiding("jobs"), way, user=user)
    assert cpus(page) == own
    assert shortfalls(page) == {("jobs", "private_data")}
    [line] = page.log.splitlines()
    assert "PrivateData" in line and "AdminLevel=Operator" in line


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("user", [OPERATOR, None])
def test_nothing_is_private_to_an_operator_or_root(hiding, way, user):
    page = read(hiding("jobs"), way, user=user)
    assert cpus(page) == CPUS
    assert not shortfalls(page)
    assert "PrivateData" not in page.log


def test_private_reservations_and_usage_are_reported(hiding):
    page = read(hiding("nodes,reservations,usage"), "commands", user=ORDINARY, status=1)
    assert shortfalls(page) == {(source, "private_data") for source in ("reservations", "shares", "limits")}


@pytest.mark.parametrize("way", WAYS)
def test_private_nodes_are_a_failure_and_not_an_empty_cluster(hiding, way):
    page = read(hiding("nodes,reservations,usage"), way, user=ORDINARY, status=1)
    assert page.total("slurm_agent_source_up", source="nodes") == 0
    assert page.total("slurm_cluster_node_count") is None
    assert cpus(page) == CPUS


def test_a_user_whom_accounting_does_not_know_is_told_the_true_cause(hiding):
    slurm = hiding("jobs,usage,users,nodes,partitions")
    said = cli("check", "--listen", "127.0.0.1:0", env=slurm.env, user=UNKNOWN).stdout
    assert "FAIL  jobs is incomplete (private_data)" in said, said
    assert "a user whom accounting does not know" in said
    assert "ok    config" in said
    assert "slurmdbd.conf" not in said
    overview = cli("once", env=slurm.env, user=UNKNOWN).stdout
    assert "Jobs:  unknown, as PrivateData hides them" in overview
    assert "Nodes: could not be read" in overview


def test_private_data_in_slurmdbd_conf_is_flagged_for_all_but_an_operator(hiding):
    slurm = hiding(None)
    conf = slurm.folder / "slurmdbd.conf"
    conf.write_text(conf.read_text() + "PrivateData=jobs,events\n")
    slurm.daemons["slurmdbd"].terminate()
    done = cli("check", "--listen", "127.0.0.1:0", env=slurm.env)
    assert (done.returncode, "FAIL  accounting: sacct failed" in done.stdout) == (1, True)
    slurm.daemons["slurmdbd"].start()
    wait_until(lambda: slurm.run("sacctmgr -nP show qos", check=False), "slurmdbd")

    # Where slurmdbd does not tell its PrivateData, it takes a job that is some seconds old.
    for way, sources in (("commands", ("accounting", "outages")), ("rest", ("accounting",))):
        hidden = {(source, "private_data") for source in sources}
        wait_until(lambda way=way, hidden=hidden: shortfalls(read(slurm, way, user=ORDINARY)) == hidden, way)
        assert shortfalls(read(slurm, way, user=OPERATOR)) == set()
    assert "slurmdbd.conf" in cli("check", "--listen", "127.0.0.1:0", env=slurm.env, user=ORDINARY).stdout
