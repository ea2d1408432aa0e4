"""Nodes with long names, with parts set aside for the system, powered down, or not there yet."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_slurm.slurm.formats.hostlist import expand_hosts
from tests.live.ways import WAYS, nonzero, read, shortfalls
from tests.support.readings import GIB
from tests.support.slurm import Node, Site, Slurm, release

LONG = "site-compute-node-rack-07-0000"  # it is twice in the path of a step's socket, which must fit


@pytest.fixture(scope="module")
def cluster(needs_slurm):
    absent = "NodeAddr=127.0.0.1 Port=1 CPUs=8 RealMemory=4096"
    site = Site(
        [Node(LONG), *(Node(name, more="CoreSpecCount=2 MemSpecLimit=2048") for name in ("part", "full"))],
        [f"long Nodes={LONG}", "part Nodes=part", "full Nodes=full", "cloud Nodes=cloud[1-2],later"],
        accounting=False,
        settings={
            "SuspendProgram": "/bin/true",
            "ResumeProgram": "/bin/true",
            "SuspendTime": 86400,
            "ResumeTimeout": 3600,
            "PrivateData": "cloud",  # 22.05 shows powered-down cloud nodes only with this
        },
        extra_lines=[
            f"NodeName=cloud[1-2] NodeHostname=cloud[1-2] State=CLOUD {absent}",
            f"NodeName=later State=FUTURE {absent}",
        ],
    )
    with Slurm(site) as slurm:
        slurm.start("-p long -c 4 --mem=1G")
        slurm.start("-p part -c 4 --mem=1G")
        slurm.start("-p full -c 30 --mem=1G")
        yield slurm


@pytest.fixture(scope="module", params=WAYS)
def way(request):
    return request.param


@pytest.fixture(scope="module")
def page(cluster, way):
    return read(cluster, way, "--enable", "nodes")


@pytest.fixture
def set_aside(way):
    """The API of 22.05 does not have MemSpecLimit."""
    return 0 if way == "rest" and release() < (23, 2) else 2 * GIB


def amounts(page, pool, resource):
    return nonzero(page.by("slurm_pool_resource_amount", "state", pool=pool, resource_type=resource))


def test_a_long_name_is_whole(page):
    assert LONG in page.by("slurm_node_resource_amount", "node")
    assert amounts(page, "long", "memory") == {"allocated": GIB, "idle": 127 * GIB}


def test_specialised_cores_and_memory_are_not_idle(page, set_aside):
    assert amounts(page, "part", "cpu") == {"allocated": 4, "unavailable": 2, "idle": 26}
    memory = {"allocated": GIB, "unavailable": set_aside, "idle": 127 * GIB - set_aside}
    assert amounts(page, "part", "memory") == nonzero(memory)


def test_a_node_is_full_once_all_but_its_specialised_cores_are_taken(page, set_aside):
    assert amounts(page, "full", "cpu") == {"allocated": 30, "unavailable": 2}
    memory = {"allocated": GIB, "unavailable": set_aside, "stranded": 127 * GIB - set_aside}
    assert amounts(page, "full", "memory") == nonzero(memory)
    assert nonzero(page.by("slurm_pool_node_count", "state", pool="full")) == {"allocated": 1}


def test_a_powered_down_node_is_no_fault_and_a_future_node_is_no_node(page):
    assert nonzero(page.by("slurm_pool_node_count", "state", pool="cloud")) == {"powered_down": 2}
    assert amounts(page, "cloud", "cpu") == {"powered_down": 16}
    assert page.total("slurm_cluster_node_count") == 5
    assert page.total("slurm_node_fault_age_seconds") is None
    assert not shortfalls(page)


def test_a_node_that_never_ran_has_no_load_and_no_free_memory(page):
    for metric in ("slurm_node_load", "slurm_node_free_memory_bytes"):
        assert metric in page.names
        assert page.total(metric, node="cloud1") is None


@st.composite
def ranges(draw):
    low, width = draw(st.integers(0, 120)), draw(st.integers(1, 4))
    more = draw(st.integers(0, 3))
    return f"{low:0{width}}-{low + more:0{width}}" if more else f"{low:0{width}}"


words = st.sampled_from(["n", "gpu-", "r1c", "a.b_", "x0y"])
brackets = st.lists(ranges(), min_size=1, max_size=3).map(lambda parts: f"[{','.join(parts)}]")
ranged = st.lists(st.tuples(words, brackets).map("".join), min_size=1, max_size=2).map("".join)
hosts = st.lists(
    ranged | st.tuples(words, st.sampled_from(["x", "7", "007"])).map("".join), min_size=1, max_size=4
)


@settings(max_examples=100)
@given(hosts.map(",".join))
def test_host_lists_expand_as_scontrol_expands_them(cluster, hosts):
    assert expand_hosts(hosts) == cluster.run(["scontrol", "show", "hostnames", hosts]).split()
