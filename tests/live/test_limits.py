"""Limits of many kinds and a tree of accounts, and the families for each user, node and job."""

import platform

import pytest

from tests.support.agent import once
from tests.support.daemons import wait_until
from tests.support.slurm import Node, Site, Slurm, release

GIB = 1024**3
KEY = ("limit", "resource_type", "gpu_type")

ACCOUNT_SETTINGS = (
    "GrpJobs=11 GrpJobsAccrue=12 GrpSubmitJobs=13 GrpWall=14:00:00 "
    "GrpTRES=cpu=60,mem=100G,node=3,gres/gpu=6,gres/gpu:a100=4,license/matlab=5 "
    "GrpTRESMins=cpu=100000,billing=200000 GrpTRESRunMins=cpu=50000,mem=10T "
    "MaxJobs=21 MaxJobsAccrue=22 MaxSubmitJobs=23 MaxWall=2-00:00:00 "
    "MaxTRESPerJob=cpu=24,mem=64G MaxTRESPerNode=gres/gpu:a100=3 MaxTRESMinsPerJob=cpu=9000"
)
ACCOUNT_LIMITS = {
    ("GrpJobs", "job", "any"): 11,
    ("GrpJobsAccrue", "job", "any"): 12,
    ("GrpSubmitJobs", "job", "any"): 13,
    ("GrpWall", "time", "any"): 14 * 3600,
    ("GrpTRES", "cpu", "any"): 60,
    ("GrpTRES", "memory", "any"): 100 * GIB,
    ("GrpTRES", "node", "any"): 3,
    ("GrpTRES", "gpu", "any"): 6,
    ("GrpTRES", "gpu", "a100"): 4,
    ("GrpTRES", "license/matlab", "any"): 5,
    ("GrpTRESMins", "cpu", "any"): 100000 * 60,
    ("GrpTRESMins", "billing", "any"): 200000 * 60,
    ("GrpTRESRunMins", "cpu", "any"): 50000 * 60,
    ("GrpTRESRunMins", "memory", "any"): 10 * 1024 * GIB * 60,
    ("MaxJobs", "job", "any"): 21,
    ("MaxJobsAccrue", "job", "any"): 22,
    ("MaxSubmitJobs", "job", "any"): 23,
    ("MaxWallPJ", "time", "any"): 2 * 86400,
    ("MaxTRESPJ", "cpu", "any"): 24,
    ("MaxTRESPJ", "memory", "any"): 64 * GIB,
    ("MaxTRESPN", "gpu", "a100"): 3,
    ("MaxTRESMinsPJ", "cpu", "any"): 9000 * 60,
}
QOS_SETTINGS = (
    "GrpJobs=31 GrpJobsAccrue=32 GrpSubmitJobs=33 GrpWall=34:00:00 GrpTRES=cpu=35,gres/gpu:a100=4 "
    "GrpTRESMins=cpu=360000 GrpTRESRunMins=cpu=37000 MaxWall=12:00:00 MaxTRESPerJob=mem=38G "
    "MaxTRESPerNode=cpu=30 MaxTRESMinsPerJob=cpu=4000 MaxJobsPerAccount=41 MaxJobsPerUser=42 "
    "MaxJobsAccruePerAccount=43 MaxJobsAccruePerUser=44 MaxSubmitJobsPerAccount=45 MaxSubmitJobsPerUser=46 "
    "MaxTRESPerAccount=cpu=47 MaxTRESPerUser=mem=48G,gres/gpu:a100=3"
)
QOS_LIMITS = {
    ("GrpJobs", "job", "any"): 31,
    ("GrpJobsAccrue", "job", "any"): 32,
    ("GrpSubmitJobs", "job", "any"): 33,
    ("GrpWall", "time", "any"): 34 * 3600,
    ("GrpTRES", "cpu", "any"): 35,
    ("GrpTRES", "gpu", "a100"): 4,
    ("GrpTRESMins", "cpu", "any"): 360000 * 60,
    ("GrpTRESRunMins", "cpu", "any"): 37000 * 60,
    ("MaxWallPJ", "time", "any"): 12 * 3600,
    ("MaxTRESPJ", "memory", "any"): 38 * GIB,
    ("MaxTRESPN", "cpu", "any"): 30,
    ("MaxTRESMinsPJ", "cpu", "any"): 4000 * 60,
    ("MaxJobsPA", "job", "any"): 41,
    ("MaxJobsPU", "job", "any"): 42,
    ("MaxJobsAccruePA", "job", "any"): 43,
    ("MaxJobsAccruePU", "job", "any"): 44,
    ("MaxSubmitJobsPA", "job", "any"): 45,
    ("MaxSubmitJobsPU", "job", "any"): 46,
    ("MaxTRESPA", "cpu", "any"): 47,
    ("MaxTRESPU", "memory", "any"): 48 * GIB,
    ("MaxTRESPU", "gpu", "a100"): 3,
}


@pytest.fixture(scope="module")
def slurm(needs_slurm):
    site = Site(
        [Node("n1", gres="gpu:a100:4", more="Features=epyc,ib"), Node("n2")],
        ["batch Nodes=n[1-2] Default=YES DefaultTime=60"],
        accounts={
            "science": "fairshare=3",
            "lab1": "parent=science fairshare=1",
            "lab2": "parent=science fairshare=3",
            "arts": "fairshare=1",
        },
        qos={"tight": "priority=1"},
        settings={"Licenses": "matlab:10", "AccountingStorageTRES": "gres/gpu,gres/gpu:a100,license/matlab"},
    )
    with Slurm(site) as cluster:
        wait_until(lambda: "gpu:a100" in cluster.run("sacctmgr -nP show tres"), "slurmdbd to learn of GPUs")
        # Only the accounts of the tree are left to share.
        cluster.run("sacctmgr -i modify user root set fairshare=0")
        cluster.run(f"sacctmgr -i modify account science set {ACCOUNT_SETTINGS}")
        cluster.run(f"sacctmgr -i modify qos tight set {QOS_SETTINGS}")
        cluster.run("sacctmgr -i modify account arts set GrpJobs=0")
        cluster.run("sacctmgr -i modify user bin where account=arts set MaxJobs=7")
        cluster.restart_controller()  # in 22.05 only then do accounts show the limits they inherit
        wait_until(lambda: cluster.run("scontrol show node").count("Arch=") == 2, "the nodes to register")
        cluster.jobs = [
            cluster.start("-A lab1 -q tight -w n1 -c 8 --mem=16G --gres=gpu:a100:2 -L matlab:2 -t 120"),
            cluster.start("-A lab1 -q tight -w n1 -c 2 --mem=1G", "bin"),
            cluster.start("-A lab2 -q tight -w n1 -c 4 --mem=2G", "bin"),
        ]
        cluster.submit("-A lab2 -q tight --hold --array=1-3", "bin")
        yield cluster


@pytest.fixture(scope="module")
def pages(slurm):
    rest = {"SLURM_JWT": slurm.token(), "OTEL_SLURM_REST_URL": slurm.rest_url}
    families = ("--enable", "users,nodes,job_detail")
    return {"commands": once(*families, env=slurm.env), "rest": once(*families, env=rest)}


@pytest.fixture(params=["commands", "rest"])
def page(request, pages):
    return pages[request.param]


@pytest.fixture
def page_with_shares(page, pages):
    if page is pages["rest"] and release() < (23, 11):
        assert page.total("slurm_queue_share_ratio") is None
        return pages["commands"]
    return page


def test_limits_of_an_account(page):
    assert page.by("slurm_queue_limit", *KEY, queue="science") == ACCOUNT_LIMITS


def test_an_account_inherits_the_max_limits_of_its_parent(page):
    inherited = {key: value for key, value in ACCOUNT_LIMITS.items() if key[0].startswith("Max")}
    assert page.by("slurm_queue_limit", *KEY, queue="lab1") == inherited


def test_a_limit_of_0_is_a_limit_and_a_users_own_is_not_the_accounts(page):
    assert page.by("slurm_queue_limit", *KEY, queue="arts") == {("GrpJobs", "job", "any"): 0}


def test_limits_of_a_qos(page, pages):
    not_offered = ("GrpSubmitJobs", "GrpTRESMins") if page is pages["rest"] and release() < (24, 11) else ()
    expected = {key: value for key, value in QOS_LIMITS.items() if key[0] not in not_offered}
    assert page.by("slurm_priority_class_limit", *KEY, priority_class="tight") == expected
    assert set(page.by("slurm_priority_class_limit", "priority_class")) == {"tight"}


def test_an_accounts_usage_includes_the_accounts_below_it(pages):
    used = pages["commands"].by("slurm_queue_limit_usage", *KEY, queue="science")
    assert set(used) == {key for key in ACCOUNT_LIMITS if key[0].startswith("Grp")}
    expected = {
        ("GrpJobs", "job", "any"): 3,
        ("GrpSubmitJobs", "job", "any"): 6,
        ("GrpTRES", "cpu", "any"): 14,
        ("GrpTRES", "memory", "any"): 19 * GIB,
        ("GrpTRES", "node", "any"): 1,
        ("GrpTRES", "gpu", "any"): 2,
        ("GrpTRES", "gpu", "a100"): 2,
        ("GrpTRES", "license/matlab", "any"): 2,
        ("GrpTRESRunMins", "cpu", "any"): (8 * 120 + 6 * 60) * 60,
        ("GrpTRESRunMins", "memory", "any"): (16 * 120 + 3 * 60) * 60 * GIB,
    }
    assert {key: used[key] for key in expected} == expected


def test_usage_for_each_user_or_account_is_the_largest_ones(pages):
    used = pages["commands"].by("slurm_priority_class_limit_usage", *KEY, priority_class="tight")
    expected = {
        ("GrpJobs", "job", "any"): 3,
        ("GrpTRES", "cpu", "any"): 14,
        ("MaxJobsPA", "job", "any"): 2,  # lab1
        ("MaxJobsPU", "job", "any"): 2,  # bin
        ("MaxSubmitJobsPA", "job", "any"): 4,  # lab2
        ("MaxSubmitJobsPU", "job", "any"): 5,  # bin
        ("MaxTRESPA", "cpu", "any"): 10,  # lab1
        ("MaxTRESPU", "memory", "any"): 16 * GIB,  # daemon
        ("MaxTRESPU", "gpu", "a100"): 2,  # daemon
    }
    assert {key: used.get(key) for key in expected} == expected
    assert not [key for key in used if key[0].endswith(("PJ", "PN"))]


def test_rest_has_no_usage(pages):
    assert not {"slurm_queue_limit_usage", "slurm_priority_class_limit_usage"} & pages["rest"].names


def test_nested_accounts_have_their_parent_and_their_share_among_siblings(page_with_shares):
    shares = page_with_shares.by("slurm_queue_share_ratio", "queue", "parent")
    shares.pop(("root", "none"), None)
    # Each of the 8 users holds one share of science, beside the two labs.
    assert shares == pytest.approx(
        {
            ("science", "root"): 3 / 4,
            ("arts", "root"): 1 / 4,
            ("lab1", "science"): 1 / 12,
            ("lab2", "science"): 3 / 12,
        },
        abs=1e-6,
    )


def test_shares_of_users(page_with_shares):
    shares = page_with_shares.by("slurm_user_share_ratio", "queue", user="bin", pool="none")
    assert shares == pytest.approx({"science": 1 / 12, "lab1": 1 / 8, "lab2": 1 / 8, "arts": 1 / 8}, abs=1e-6)


def test_jobs_of_users(page):
    assert page.by("slurm_user_job_count", "user", "state") == {
        ("daemon", "running"): 1,
        ("bin", "running"): 2,
        ("bin", "pending"): 3,
    }
    assert page.by("slurm_user_resource_amount", "user", "state", resource_type="cpu") == {
        ("daemon", "running"): 8,
        ("bin", "running"): 6,
        ("bin", "pending"): 3,
    }
    assert page.total("slurm_user_rpc_calls_total", user="bin") >= 3  # its three submissions


def test_nodes(page):
    assert page.by("slurm_node_status", "node", "state") == {("n1", "mixed"): 1, ("n2", "idle"): 1}
    assert page.by("slurm_node_resource_amount", "resource_type", "state", node="n1") == {
        ("cpu", "allocated"): 14,
        ("cpu", "idle"): 18,
        ("memory", "allocated"): 19 * GIB,
        ("memory", "idle"): 109 * GIB,
        ("gpu", "allocated"): 2,
        ("gpu", "idle"): 2,
    }
    assert page.by("slurm_node_socket_count", "node") == {"n1": 2, "n2": 2}
    assert page.by("slurm_node_info", "node", "pools", "features", "architecture") == {
        ("n1", "batch", "epyc,ib", platform.machine()): 1,
        ("n2", "batch", "none", platform.machine()): 1,
    }


def test_job_detail(slurm, page):
    first, second, third = slurm.jobs
    assert page.by("slurm_job_detail_time_limit_seconds", "job_id", "queue", "user") == {
        (first, "lab1", "daemon"): 7200,
        (second, "lab1", "bin"): 3600,
        (third, "lab2", "bin"): 3600,
    }
    assert page.by("slurm_job_detail_resource_amount", "resource_type", job_id=first) == {
        "cpu": 8,
        "memory": 16 * GIB,
        "node": 1,
        "gpu": 2,
        "license/matlab": 2,
    }
    assert set(page.by("slurm_job_detail_elapsed_seconds", "job_id")) == set(slurm.jobs)
