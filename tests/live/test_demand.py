"""A pending job is demand for what Slurm gives it once it starts."""

import pytest

from otel_slurm.slurm.formats.tres import split_tres
from otel_slurm.slurm.formats.values import quantity
from tests.live.ways import WAYS, nonzero, read, shortfalls
from tests.support.daemons import wait_until
from tests.support.slurm import Node, Site, Slurm, release

MIB = 1024**2
SMALL = {"cpus": 8, "memory_mib": 16384}
LARGE = {"cpus": 16, "memory_mib": 65536, "gres": "gpu:a100:4"}
# The options of jobs whose resources do not depend on which nodes they get. Each has an account of its name.
CERTAIN = {
    "two": "-p large -N2 --exclusive",
    "partition": "-p whole -N2",
    "tasks": "-p small --exclusive -n 12",
    "wide-tasks": "-p small --exclusive -n 3 -c 5",
    "per-node": "-p small --exclusive -n 2 --ntasks-per-node=1 -c 2 --mem=3G",
    "per-cpu": "-p large --exclusive -c 2 --mem-per-cpu=100",
    "per-gpu": "-p large --exclusive --gres=gpu:1 --mem-per-gpu=2G",
    "most-memory": "-p small --exclusive --mem=10G",
    "all-memory": "-p large -N2 --mem=0",
    "everything": "-p small --exclusive --mem=0",
    "named": "-p all --exclusive -w s1,l2",
    "featured": "-p all --exclusive -C fast",
    "gpus": "-p all --exclusive --gpus=5 -n 2",
    "gres": "-p all --exclusive -N2 --gres=gpu:a100:2",
    "sparse": "-p small --exclusive -n 6 --ntasks-per-node=2",
    "user": "-p large -N2 --exclusive=user",
    "plain": "-p all -c 3",
}


@pytest.fixture(scope="module")
def shared_cluster(needs_slurm):
    site = Site(
        [
            *(Node(f"s{number}", **SMALL) for number in (1, 2, 3)),
            *(Node(f"l{number}", **LARGE, more="Features=fast") for number in (1, 2)),
            Node("mix", 8, 16384, "gpu:a100:2,gpu:h100:2"),
        ],
        [
            "small Nodes=s[1-3]",
            "large Nodes=l[1-2]",
            "whole Nodes=l[1-2] OverSubscribe=EXCLUSIVE",
            "all Nodes=s[1-3],l[1-2]",
            "capped Nodes=s[1-2] MaxCPUsPerNode=6",
            "mix Nodes=mix",
        ],
        settings={"AccountingStorageEnforce": None, "AccountingStorageTRES": "gres/gpu"},
    )
    with Slurm(site) as slurm:
        yield slurm


@pytest.fixture
def slurm(shared_cluster):
    yield shared_cluster
    shared_cluster.run("scancel --user=daemon")
    wait_until(lambda: not shared_cluster.run("squeue -ah"), "the jobs to end")


def allocated(slurm, job):
    tres = split_tres(slurm.run(f"squeue -h -t all -j {job} -O tres-alloc:0"))
    names = {"cpu": "cpu", "node": "node", "mem": "memory", "gres/gpu": "gpu"}
    return {
        name: quantity(tres[key], MIB if key == "mem" else 1) for key, name in names.items() if key in tres
    }


def pending(page, account):
    return page.by("slurm_job_resource_amount", "resource_type", queue=account, state="pending")


def test_demand_is_what_slurm_then_allocates(slurm):
    jobs = {
        name: slurm.submit(f"--hold -A {name} {options}", script="true") for name, options in CERTAIN.items()
    }
    pages = [read(slurm, way) for way in WAYS]
    slurm.run(f"scontrol release {','.join(jobs.values())}")
    given = {name: allocated(slurm, slurm.wait_for(job, "COMPLETED")) for name, job in jobs.items()}
    assert given["two"] == {"cpu": 32, "node": 2, "gpu": 8, "memory": 32 * 1024 * MIB}
    for page in pages:
        assert {name: pending(page, name) for name in jobs} == given
        assert page.by("slurm_job_gpu_amount", "gpu_type", queue="two") == {"a100": 8}
        assert not shortfalls(page)


@pytest.mark.parametrize("way", WAYS)
def test_an_array_in_two_pools_is_demand_for_the_nodes_of_each(slurm, way):
    slurm.submit("--hold --array=1-3 --exclusive -p small,large")
    page = read(slurm, way)
    demand = nonzero(page.by("slurm_pool_demand", "pool", "resource_type"))
    assert (demand["small", "cpu"], demand["large", "cpu"], demand["large", "gpu"]) == (3 * 8, 3 * 16, 3 * 4)
    assert ("small", "gpu") not in demand
    assert not shortfalls(page)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("options", "cpus"), [("-p all -N4", 3 * 8 + 16), ("-p small -N2-3", 2 * 8)])
def test_demand_that_depends_on_the_choice_of_nodes_is_the_least_and_flagged(slurm, way, options, cpus):
    slurm.submit(f"--hold -A open --exclusive {options}")
    page = read(slurm, way)
    assert pending(page, "open")["cpu"] == cpus
    assert shortfalls(page) == {("jobs", "demand_estimated")}


def test_gpus_without_a_type_get_the_type_that_their_node_has_in_use(slurm):
    slurm.start("-A typed -p mix --gres=gpu:a100:1")
    slurm.start("-A untyped -p mix --gres=gpu:3")
    for way in WAYS:
        page = read(slurm, way)
        held = page.by("slurm_job_gpu_amount", "gpu_type", queue="untyped", state="running")
        assert held == {"a100": 1, "h100": 2}
        assert not shortfalls(page)


def test_types_that_only_slurmrestd_tells_are_flagged_by_commands(slurm):
    slurm.start("-A one -p mix --gres=gpu:1")
    slurm.start("-A three -p mix --gres=gpu:3")
    by_commands, by_rest = (read(slurm, way) for way in WAYS)
    assert by_commands.by("slurm_job_gpu_amount", "gpu_type", state="running") == {"any": 4}
    assert shortfalls(by_commands) == {("jobs", "gpu_type_unknown")}
    assert by_rest.by("slurm_job_gpu_amount", "gpu_type", state="running") == {"a100": 2, "h100": 2}
    assert not shortfalls(by_rest)


def test_a_job_that_is_spread_unevenly_counts_as_its_nodes_tell(slurm):
    slurm.start("-p capped -N2 -n 7 -m block")
    taken = list(map(int, slurm.run("sinfo -hN -p capped -o %C").replace("/", " ").split()[::4]))
    assert sorted(taken) == [1, 6]
    for way in WAYS:
        page = read(slurm, way)
        idle = page.total("slurm_pool_resource_amount", pool="capped", resource_type="cpu", state="idle")
        assert idle == 2 * 6 - 7
        assert not shortfalls(page)


def test_tasks_that_squeue_merges_into_their_array_are_flagged(slurm):
    array = slurm.submit("-p small --array=1-4 --begin=now+1hour")
    slurm.run(f"scontrol hold {array}_2")
    wait_until(lambda: "," in slurm.run(f"squeue -h -j {array} -o %r"), "both reasons")
    by_commands, by_rest = (read(slurm, way) for way in WAYS)
    assert by_commands.total("slurm_job_pending_count") == 4
    assert shortfalls(by_commands) == {("jobs", "merged_array")}
    assert by_rest.by("slurm_job_pending_count", "cause") == {"deferred": 3, "held": 1}
    assert not shortfalls(by_rest)


@pytest.mark.parametrize(
    ("name", "nodes", "flags"), [("s3", 6, set()), ("ghost", 7, {("nodes", "doubtful_node")})]
)
def test_a_comment_that_imitates_a_node_is_dropped_or_flagged(slurm, name, nodes, flags):
    record = slurm.run("scontrol -o show node s3").replace("NodeName=s3", f"NodeName={name}")
    slurm.run(["scontrol", "update", "nodename=s1", f"comment=see\n{record}"])
    try:
        page = read(slurm, "commands")
    finally:
        slurm.run(["scontrol", "update", "nodename=s1", "comment=plain"])
    assert page.total("slurm_cluster_node_count") == nodes
    assert shortfalls(page) == flags
    assert not shortfalls(read(slurm, "commands"))


def test_select_linear_gives_whole_nodes_and_hidden_cloud_nodes_are_flagged(needs_slurm):
    linear = {"SelectType": "select/linear", "SelectTypeParameters": "CR_Memory", "GresTypes": None}
    power = {"ResumeProgram": "/bin/true", "SuspendProgram": "/bin/true", "SuspendTime": 3600}
    site = Site(
        [Node("n1", **SMALL)],
        ["own Nodes=n1 Default=YES", "cloud Nodes=c1"],
        accounting=False,
        settings=linear | power,
        extra_lines=["NodeName=c1 NodeAddr=127.0.0.1 State=CLOUD CPUs=8"],
    )
    with Slurm(site) as slurm:
        slurm.start("-A first")
        second = slurm.submit("-A second --mem=100", script="true")
        wait_until(lambda: slurm.run(f"squeue -h -j {second} -o %r") == "Resources", "the job to wait")
        pages = [read(slurm, way) for way in WAYS]
        slurm.run("scancel -A first")
        given = allocated(slurm, slurm.wait_for(second, "COMPLETED"))
    for page in pages:
        assert pending(page, "second")["cpu"] == given["cpu"] == 8
        is_hidden = page.total("slurm_cluster_node_count") == 1
        assert is_hidden == (release() < (23, 2))
        assert (("nodes", "hidden_nodes") in shortfalls(page)) == is_hidden
