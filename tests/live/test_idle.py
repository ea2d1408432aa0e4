"""An outsider's job starts on a node exactly when the agent calls its resources idle."""

import re
import signal

import pytest

from otel_slurm.slurm.recording.file import Recording
from tests.live.ways import WAYS, environment, nonzero, read, shortfalls
from tests.support.agent import RunningAgent, cli
from tests.support.daemons import wait_until
from tests.support.readings import replay
from tests.support.slurm import Node, Site, Slurm, release

OUTSIDER = "bin"
CPUS, MEMORY = 8, 1024

# Each partition has one node: that of its name, or of the name before the dash.
PARTITIONS = {
    "empty": "",
    "half": "",
    "nocpu": "",
    "nomemory": "",
    "nomemory-uncounted": "SelectTypeParameters=CR_Core",
    "drained": "",
    "epilog": "",
    "reboot": "",
    "owned": "",
    "labelled": "",
    "booked": "",
    "cores": "",
    "cores-whole": "OverSubscribe=EXCLUSIVE",
    "allcores": "",
    "later": "",
    "empty-down": "State=DOWN",
    "empty-drain": "State=DRAIN",
    "empty-inactive": "State=INACTIVE",
    "empty-nonodes": "MaxNodes=0",
    "empty-root": "RootOnly=YES",
    "empty-resv": "ReqResv=YES",
    "empty-group": f"AllowGroups={OUTSIDER}",
    "empty-whole": "OverSubscribe=EXCLUSIVE",
    "empty-capped": "MaxCPUsPerNode=3",
    "half-whole": "OverSubscribe=EXCLUSIVE",
    "half-user": "ExclusiveUser=YES",
    "half-capped": "MaxCPUsPerNode=3",
    "half-force": "OverSubscribe=FORCE:2",
    "atcap": "",
    "atcap-capped": "MaxCPUsPerNode=4",
    "shared": "OverSubscribe=FORCE:2",
    "crowded": "OverSubscribe=FORCE:2",
    "apart": "",
    "apart-force": "OverSubscribe=FORCE:2",
    "closed": "State=DOWN",
}
GPU_NODES = [
    Node("g1", CPUS, MEMORY, "gpu:a100:4"),
    Node("g2", CPUS, MEMORY, "gpu:a100:4"),
    Node("mix", CPUS, MEMORY, "gpu:a100:2,gpu:h100:2"),
]
JOBS = [
    *(f"-p {pool} -c 4" for pool in ("half", "reboot", "atcap-capped", "apart-force")),
    *(f"-p {pool} -c 8" for pool in ("nocpu", "shared", "crowded", "crowded")),
    f"-p nomemory --mem={MEMORY}",
    "-p owned --exclusive=user",
    "-p labelled --exclusive=mcs --mcs-label=daemon",
]
RESERVATIONS = {
    "booked": "nodes=booked start=now flags=flex",
    "cores": "nodes=cores partition=cores start=now corecnt=3",
    "allcores": "nodes=allcores partition=allcores start=now corecnt=4",
    "later": "nodes=later start=now+1day",
}
STARTS = {
    *("empty", "half", "nomemory-uncounted", "reboot", "cores", "later", "empty-group", "empty-whole"),
    *("empty-capped", "half-capped", "atcap", "shared", "apart-force"),
}
# Some of these count other partitions' CPUs against MaxCPUsPerNode.
CAP_DEPENDS_ON_PATCH_LEVEL = ((24, 11), (25, 5))


def node_of(pool):
    return pool.partition("-")[0]


def unseen_by(way):
    """The partitions whose setting this release's newest API does not tell."""
    if way == "commands" or release() >= (26, 5):
        return set()
    if release() < (23, 2):
        sharing = {pool for pool, setting in PARTITIONS.items() if "OverSubscribe" in setting}
        return {*sharing, "apart", "nomemory-uncounted"}
    return {"empty-root", "empty-resv", "half-user"}


@pytest.fixture(scope="module")
def cluster(needs_slurm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("epilog")
    epilog, hold = folder / "epilog", folder / "hold"
    epilog.write_text(f"#!/bin/sh\nwhile [ $SLURMD_NODENAME = epilog -a -e {hold} ]; do /bin/sleep 1; done\n")
    epilog.chmod(0o755)
    hold.touch()
    site = Site(
        [*(Node(name, CPUS, MEMORY) for name in dict.fromkeys(map(node_of, PARTITIONS))), *GPU_NODES],
        [
            *(f"{pool} Nodes={node_of(pool)} {setting}" for pool, setting in PARTITIONS.items()),
            *("gpu Nodes=g[1-2]", "mix Nodes=mix"),
        ],
        accounting=False,
        settings={
            "DefMemPerCPU": 10,
            "Epilog": epilog,
            "RebootProgram": "/bin/true",
            "MCSPlugin": "mcs/user",
            "MCSParameters": "ondemand,ondemandselect",
            "MessageTimeout": 60,
        },
    )
    with Slurm(site) as slurm:
        try:
            set_up(slurm)
            yield slurm
        finally:
            hold.unlink()


def set_up(slurm):
    for job in [slurm.submit(options) for options in JOBS]:
        slurm.wait_for(job, "RUNNING")
    for name, options in RESERVATIONS.items():
        slurm.run(f"scontrol create reservation reservation={name} user=daemon duration=60 {options}")
    slurm.start("-p cores --reservation=cores -c 1 -t 10")
    slurm.start("-p allcores -c 4")
    slurm.start("-p epilog", script="true", until="COMPLETING")
    slurm.run("scontrol update nodename=drained state=drain reason=test")
    slurm.run("scontrol reboot reboot")
    for name in ("booked", "cores", "allcores"):
        wait_until(lambda name=name: "RESERVED" in slurm.run(f"scontrol show node {name}"), name)


def starts(slurm, options):
    """Whether the controller gives the outsider this allocation at once. It is given back."""
    slurm.run(f"salloc --immediate --no-shell -J probe -N 1 -t 1 {options}", user=OUTSIDER, check=False)
    started = slurm.run("squeue -ah -n probe -t running -o %i")
    slurm.run("scancel -n probe")
    wait_until(lambda: not slurm.run("squeue -ah -n probe"), "the probe to end")
    return bool(started)


@pytest.fixture(scope="module")
def pages(cluster):
    return {way: read(cluster, way, "--enable", "nodes") for way in WAYS}


def states(page, resource, pool=None, node=None):
    name, where = ("pool", pool) if pool else ("node", node)
    return nonzero(page.by(f"slurm_{name}_resource_amount", "state", resource_type=resource, **{name: where}))


@pytest.mark.parametrize("pool", PARTITIONS)
def test_a_small_job_starts_exactly_where_resources_are_idle(cluster, pages, pool):
    started = starts(cluster, f"-p {pool} -c 1")
    if pool != "half-capped" or release() not in CAP_DEPENDS_ON_PATCH_LEVEL:
        assert started == (pool in STARTS)
    for way, page in pages.items():
        if pool not in unseen_by(way):
            cpus, memory = (states(page, resource, pool) for resource in ("cpu", "memory"))
            assert ("idle" in cpus or "idle" in memory) == started, (way, cpus, memory)


@pytest.mark.parametrize(
    ("pool", "most"), [("half", 4), ("cores", 5), ("empty-capped", 3), ("half-capped", 3)]
)
def test_the_most_idle_cpus_fit_and_one_more_does_not(cluster, pages, pool, most):
    if (
        pool == "half-capped"
        and release() in CAP_DEPENDS_ON_PATCH_LEVEL
        and not starts(cluster, f"-p {pool}")
    ):
        assert not any(
            page.total("slurm_pool_idle_max", pool=pool, resource_type="cpu") for page in pages.values()
        )
        return
    for page in pages.values():
        assert page.total("slurm_pool_idle_max", pool=pool, resource_type="cpu") == most
    assert [starts(cluster, f"-p {pool} -c {cpus}") for cpus in (most, most + 1)] == [True, False]


@pytest.mark.parametrize("way", WAYS)
def test_what_is_not_idle_says_why(pages, way):
    page = pages[way]
    assert states(page, "cpu", node="closed") == states(page, "cpu", node="epilog") == {"unavailable": 8}
    assert states(page, "cpu", node="empty") == {"idle": 8}  # one partition that is up is enough
    assert states(page, "cpu", node="cores") == {"allocated": 1, "reserved": 2, "idle": 5}
    assert states(page, "cpu", node="owned") == {"allocated": 1, "reserved": 7}
    assert states(page, "cpu", "atcap-capped") == {"allocated": 4, "stranded": 4}
    lacks_oversubscribe = way == "rest" and release() < (23, 2)
    flagged = {shortfall for shortfall in shortfalls(page) if shortfall[0] != "jobs"}
    assert flagged == ({("nodes", "idle_estimated")} if lacks_oversubscribe else set())


@pytest.mark.parametrize("way", WAYS)
def test_an_anonymized_recording_gives_the_same_states(cluster, way, tmp_path):
    def amounts(page):
        per_pool = sorted(value for _, value in page.select("slurm_pool_resource_amount"))
        return page.by("slurm_cluster_resource_amount", "resource_type", "state"), per_pool

    path = tmp_path / "recording.zip"
    assert cli("record", "--anonymize", path, env=environment(cluster, way)).returncode == 0
    assert amounts(replay(path)) == amounts(read(cluster, way))
    texts = (reply.text for reply in Recording.load(path).replies.values())
    assert not re.findall("daemon|allcores|labelled|booked", " ".join(texts))


def test_a_job_of_the_most_idle_gpus_starts_and_a_larger_one_does_not(cluster):
    steps = [
        (
            "gpu",
            ["-w g1 --gres=gpu:1", "-w g2 --gres=gpu:2"],
            {"a100": 3},
            {("a100", "3"): 1, ("a100", "2"): 1},
        ),
        ("gpu", ["-w g1 --gres=gpu:1"], {"a100": 2}, {("a100", "2"): 2}),
        ("gpu", ["-w g1 -c 6", "-w g2 --gres=gpu:1"], {"a100": 1}, {("a100", "1"): 1}),  # g1 has no CPU left
        ("gpu", ["-w g2 --gres=gpu:1"], {"a100": 0}, {}),
        (
            "mix",
            ["--gres=gpu:a100:1"],
            {"a100": 1, "h100": 2, "any": 3},
            {("a100", "1"): 1, ("h100", "2"): 1},
        ),
    ]
    for pool, jobs, most, blocks in steps:
        for options in jobs:
            cluster.start(f"-p {pool} {options}")
        for way in WAYS:
            page = read(cluster, way)
            assert page.by("slurm_pool_idle_max", "gpu_type", pool=pool, resource_type="gpu") == most
            assert page.by("slurm_pool_gpu_block_count", "gpu_type", "size", pool=pool) == blocks
        for gpu_type, gpus in most.items():
            request = f"-p {pool} --gres=gpu" + ("" if gpu_type == "any" else f":{gpu_type}")
            assert not gpus or starts(cluster, f"{request}:{gpus}")
            assert not starts(cluster, f"{request}:{gpus + 1}")


@pytest.fixture(scope="module")
def linear(needs_slurm):
    site = Site(
        [Node("n1", gres="gpu:a100:4")],
        ["batch Nodes=n1 Default=YES"],
        accounting=False,
        settings={"SelectType": "select/linear", "SelectTypeParameters": None, "MessageTimeout": 60},
    )
    site.settings |= {"Licenses": "cad:10", "GresTypes": "gpu"}
    with Slurm(site) as slurm:
        yield slurm


def test_free_licences_are_those_that_a_job_can_have(linear):
    linear.run("scontrol create reservation user=daemon start=now duration=60 licenses=cad:6 flags=any_nodes")
    for way in WAYS:
        assert read(linear, way).by("slurm_license_count", "state") == {"used": 0, "reserved": 6, "free": 4}
    assert [starts(linear, f"-L cad:{count}") for count in (4, 5)] == [True, False]


def test_under_select_linear_a_job_holds_its_nodes_gpus(linear):
    linear.start("--gres=gpu:4")
    for way in WAYS:
        assert states(read(linear, way), "gpu", "batch") == {"allocated": 4}


@pytest.mark.parametrize("way", WAYS)
def test_a_frozen_controller_is_down_although_slurm_would_wait_longer(linear, way, tmp_path):
    def until_up(value):
        page = agent.page(lambda page: page.total("slurm_controller_up") == value, f"up {value}")
        return page.by("slurm_controller_up", "controller", "role").keys()

    with RunningAgent(tmp_path, "--interval", 1, "--timeout", 3, env=environment(linear, way)) as agent:
        controllers = until_up(1)
        linear.daemons["slurmctld"].signal(signal.SIGSTOP)
        try:
            assert until_up(0) == controllers
        finally:
            linear.daemons["slurmctld"].signal(signal.SIGCONT)
        until_up(1)


def test_a_frozen_slurmrestd_does_not_pass_for_a_controller_that_is_down(linear, tmp_path):
    def ping_is_in_doubt(page):
        flagged = page.total("slurm_agent_source_incomplete", source="ping")
        return flagged or page.total("slurm_controller_up") is None

    with RunningAgent(tmp_path, "--interval", 1, "--timeout", 3, env=environment(linear, "rest")) as agent:
        agent.page(lambda page: page.total("slurm_controller_up") == 1, "the first ping")
        linear.daemons["slurmrestd"].signal(signal.SIGSTOP)
        try:
            page = agent.page(lambda page: page.total("slurm_controller_up") != 1, "the ping to fail")
        finally:
            linear.daemons["slurmrestd"].signal(signal.SIGCONT)
    assert ping_is_in_doubt(page)
