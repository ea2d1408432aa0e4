"""What is idle, from the text of either backend. tests/live/test_idle.py holds this to the real scheduler."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_slurm.model.cluster import Partition, SlurmSettings
from otel_slurm.model.nodes import Gres
from otel_slurm.model.snapshot import Snapshot, SourceStatus
from otel_slurm.slurm.commands import cluster
from otel_slurm.slurm.rest import cluster as rest_cluster
from otel_slurm.slurm.rest.replies import Envelope
from otel_slurm.view.shortfalls import ShortfallFinder
from tests.slurm.formats.replies import nodes_by_commands, nodes_by_rest, nonzero, only, raw_rows, reply
from tests.support.readings import GIB, NOW, Families, job, node

FOUR_GPUS = (Gres("gpu", "a100", 4, 0),)


def states(page, resource, pool=None):
    name, where = ("pool", {"pool": pool}) if pool else ("cluster", {})
    return nonzero(page.by(f"slurm_{name}_resource_amount", "state", resource_type=resource, **where))


def partition(settings="", name="batch"):
    text = f"PartitionName={name} {settings} MaxTime=UNLIMITED DefaultTime=NONE State=UP\n"
    return only(cluster.parse_partitions(reply(text)))


def reservation(settings):
    text = f"ReservationName=r StartTime={NOW - 60} EndTime={NOW + 60} Nodes=n1 NodeCnt=1 {settings}\n"
    return only(cluster.parse_reservations(reply(text)))


def rest_reservation(**fields):
    usual = {"name": "r", "start_time": NOW - 60, "end_time": NOW + 60, "node_list": "n1", "node_count": 1}
    return only(rest_cluster.parse_reservations(Envelope(reservations=raw_rows(usual, [fields]))))


@pytest.mark.parametrize(
    ("state", "free_are"),
    [
        ("IDLE+COMPLETING", "unavailable"),
        ("MIXED+COMPLETING", "unavailable"),
        ("IDLE+CLOUD+POWERED_DOWN+NOT_RESPONDING", "unavailable"),
        ("IDLE+REBOOT_ISSUED", "unavailable"),
        ("IDLE+EXTERNAL", "unavailable"),
        ("IDLE+BLOCKED", "reserved"),
        ("IDLE+PLANNED", "idle"),
        ("MIXED+REBOOT_REQUESTED", "idle"),
        ("MIXED+POWER_DOWN", "idle"),
    ],
)
def test_flags_that_keep_a_job_off_a_node(state, free_are):
    for parsed in (nodes_by_commands({"State": state}), nodes_by_rest({"state": state.split("+")})):
        assert states(Families()(nodes=parsed.value), "cpu") == {free_are: 32}


def test_a_node_of_one_user_or_label_is_reserved():
    nodes = nodes_by_commands({"Owner": "ann(1001)"}, {"MCS_label": "x"}, {"Owner": "N/A"}).value
    nodes += nodes_by_rest({"owner": "ann"}, {"mcs_label": "x"}, {"owner": None, "mcs_label": ""}).value
    assert states(Families()(nodes=nodes), "cpu") == {"reserved": 128, "idle": 64}


@pytest.mark.parametrize(
    ("by_commands", "by_rest", "cpus"),
    [
        ("State=DOWN", {"state": "DOWN"}, {"unavailable": 28}),
        ("State=DRAIN", {"partition": {"state": ["DRAIN"]}}, {"unavailable": 28}),
        ("MaxNodes=0", {"maximums": {"nodes": {"set": True, "number": 0}}}, {"unavailable": 28}),
        ("RootOnly=YES", {"flags": ["root_only"]}, {"reserved": 28}),
        ("ReqResv=YES", {"flags": ["REQ_RESV"]}, {"reserved": 28}),
        ("OverSubscribe=EXCLUSIVE", {"maximums": {"shares": 0}}, {"stranded": 28}),
        ("Exclusive=USER", {"partition": {"exclusive": "USER", "oversubscribe": "NO"}}, {"stranded": 28}),
        ("ExclusiveUser=YES", {"flags": ["exclusive_user"]}, {"stranded": 28}),
        ("MaxCPUsPerNode=10", {"maximum_cpus_per_node": 10}, {"idle": 6, "stranded": 22}),
        ("MaxCPUsPerSocket=5", {"maximums": {"cpus_per_socket": 5}}, {"idle": 6, "stranded": 22}),
        (
            "AllowAccounts=chem",
            {"maximums": {"shares": 0}, "partition": {"oversubscribe": "NO"}},
            {"idle": 28},
        ),
    ],
)
def test_partition_settings(by_commands, by_rest, cpus):
    rows = raw_rows({"name": "batch"}, [by_rest])
    for pool in (partition(by_commands), only(rest_cluster.parse_partitions(Envelope(partitions=rows)))):
        page = Families()(nodes=[node(state="mixed", allocated_cpus=4)], partitions=[pool])
        assert states(page, "cpu") == states(page, "cpu", "batch") == {"allocated": 4, **cpus}


def test_each_pool_has_its_own_view_and_the_cluster_the_best():
    pools = [partition("State=DOWN", "a"), partition("", "b")]
    sources = {"nodes": [node(partitions=("a", "b"), gres=FOUR_GPUS)], "partitions": pools}
    page = Families()(**sources)
    assert states(page, "gpu", "a") == {"unavailable": 4}
    assert states(page, "gpu", "b") == states(page, "gpu") == {"idle": 4}
    assert page.by("slurm_pool_idle_max", "pool", resource_type="gpu") == {"a": 0, "b": 4}
    assert page.by("slurm_pool_gpu_block_count", "pool", "size") == {("b", "4"): 1}
    assert states(Families(exclude_pools=["b"])(**sources), "gpu") == {"unavailable": 4}


def test_two_limited_pools_together_reach_the_whole_node():
    page = Families()(
        nodes=[node(state="mixed", partitions=("a", "b"), allocated_cpus=8)],
        partitions=[partition("MaxCPUsPerNode=28", "a"), partition("MaxCPUsPerNode=4", "b")],
        jobs=[job(state="running", partitions=("a",), resources={"cpu": 8})],
    )
    assert [states(page, "cpu", pool)["idle"] for pool in ("a", "b", None)] == [20, 4, 24]


@pytest.mark.parametrize(("jobs", "free_are"), [(2, "idle"), (4, "stranded")])
def test_an_oversubscribed_node_takes_jobs_until_its_count_is_reached(jobs, free_are):
    page = Families()(
        nodes=[node(state="allocated", allocated_cpus=32, gres=FOUR_GPUS)],
        partitions=[partition("OverSubscribe=FORCE:4")],
        jobs=[job(n, "running", resources={"cpu": 32}) for n in range(jobs)],
    )
    assert states(page, "gpu") == {free_are: 4}


def test_memory_that_is_not_consumable_strands_nothing():
    full = [node(state="mixed", allocated_cpus=1, allocated_memory=128 * GIB)]
    assert states(Families()(nodes=full, config=SlurmSettings(counts_memory=False)), "cpu")["idle"] == 31
    assert states(Families()(nodes=full, config=SlurmSettings(counts_memory=True)), "cpu")["stranded"] == 31


def test_reserved_cores_leave_the_rest_idle():
    [threaded] = nodes_by_commands({"State": "IDLE+RESERVED", "Sockets": 1}).value  # 16 cores, 32 CPUs
    for part in (
        reservation("NodeName=n1 CoreIDs=0-1,5"),
        rest_reservation(core_specializations=[{"node": "n1", "core": "0-1,5"}]),
        rest_reservation(core_spec_cnt=1, core_count=3),
    ):
        page = Families()(nodes=[threaded], reservations=[part])
        assert states(page, "cpu") == {"reserved": 6, "idle": 26}
        assert set(states(page, "memory")) == {"idle"}
        overlapped = Families()(nodes=[threaded], reservations=[part, rest_reservation(name="whole")])
        assert states(overlapped, "cpu") == {"reserved": 32}
        assert states(Families()(nodes=[node()], reservations=[part]), "cpu") == {"idle": 32}  # deleted since


def test_reserved_gpus_leave_the_others_idle():
    page = Families()(
        nodes=[node(state="idle+reserved", gres=FOUR_GPUS)],
        reservations=[reservation("NodeName=n1 CoreIDs=0 TRES=cpu=1,gres/gpu=1,gres/gpu:a100=1")],
    )
    assert states(page, "gpu") == {"reserved": 1, "idle": 3}


def test_a_floating_reservation_never_begins():
    for floating in (reservation("Flags=TIME_FLOAT"), rest_reservation(flags=["TIME_FLOAT"])):
        assert Families()(reservations=[floating]).by("slurm_reservation_node_count", "state") == {
            "upcoming": 1
        }


def test_gpus_under_select_linear():
    row = {"State": "ALLOCATED", "CPUAlloc": 32, "Gres": "gpu:a100:4", "GresUsed": "gpu:a100:0(IDX:N/A)"}
    tracked = nodes_by_commands(row | {"AllocTRES": "cpu=32,billing=32,gres/gpu=4"}).value
    assert states(Families()(nodes=tracked), "gpu") == {"allocated": 4}
    untracked = nodes_by_commands(row).value
    assert states(Families()(nodes=untracked, config=SlurmSettings(whole_nodes=True)), "gpu") == {
        "allocated": 4
    }
    assert states(Families()(nodes=untracked), "gpu") == {"stranded": 4}


@pytest.mark.parametrize(
    ("sources", "failed", "flagged"),
    [
        ({"partitions": [partition()], "reservations": []}, "", False),
        ({}, "partitions", True),
        ({"partitions": [Partition("batch", None, None, None)]}, "", True),
        ({"nodes": [node(state="idle+reserved")], "reservations": []}, "", True),
        ({"nodes": [node(state="idle+reserved")], "reservations": [reservation("")]}, "", False),
        ({"reservations": [rest_reservation(node_list="n[1-2]", core_spec_cnt=2, core_count=3)]}, "", True),
        ({"partitions": [partition("OverSubscribe=FORCE:2")]}, "jobs", True),
        ({"partitions": [partition("OverSubscribe=FORCE:2")], "jobs": []}, "", False),
    ],
)
def test_what_cannot_be_known_is_flagged(sources, failed, flagged):
    sources = {"nodes": [node(state="mixed", allocated_cpus=1)]} | sources
    status = {
        name: SourceStatus("it failed" if name == failed else None, 0, 0) for name in (*sources, failed)
    }
    found = ShortfallFinder().find(Snapshot(cluster="c", time=NOW, status=status, **sources))
    assert [shortfall.reason for shortfall in found] == ["idle_estimated"] * flagged


SETTINGS = ["", "State=DOWN", "RootOnly=YES", "Exclusive=NODE", "OverSubscribe=FORCE:2", "MaxCPUsPerNode=5"]
uses = st.tuples(st.sampled_from(["mixed", "mixed+reserved"]), st.integers(0, 32), st.integers(0, 4))


@given(st.sampled_from(SETTINGS), st.sampled_from(SETTINGS), st.lists(uses, min_size=1, max_size=4))
def test_states_sum_and_blocks_add_up_whatever_the_settings(first, second, uses):
    nodes = [
        node(f"n{n}", state, partitions=("a", "b"), allocated_cpus=cpus, gres=(Gres("gpu", "x", 4, gpus),))
        for n, (state, cpus, gpus) in enumerate(uses)
    ]
    page = Families()(
        nodes=nodes,
        partitions=[partition(first, "a"), partition(second, "b")],
        reservations=[reservation("NodeName=n1 CoreIDs=0-3 TRES=gres/gpu=1")],
        jobs=[],
    )
    assert all(value >= 0 for _, _, value in page.samples)
    for pool in ("a", "b", None):
        assert sum(states(page, "cpu", pool).values()) == 32 * len(nodes)
        assert sum(states(page, "gpu", pool).values()) == 4 * len(nodes)
    for pool in ("a", "b"):
        blocks = page.by("slurm_pool_gpu_block_count", "size", pool=pool)
        idle = states(page, "gpu", pool).get("idle", 0)
        assert sum(int(size) * count for size, count in blocks.items()) == idle
        assert idle <= states(page, "gpu").get("idle", 0)
        assert page.total("slurm_pool_idle_max", pool=pool, resource_type="gpu") == max(
            map(int, [0, *blocks])
        )
