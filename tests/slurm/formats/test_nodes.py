"""A node's devices, state and sizes, from the text of either source to the metrics."""

import pytest

from otel_slurm.slurm.commands.nodes import parse_nodes
from tests.slurm.formats.replies import (
    jobs_by_commands,
    node_line,
    nodes_by_commands,
    nodes_by_rest,
    nonzero,
    only,
    reply,
)
from tests.support.readings import NOW, Families

MIB = 2**20
UNSET = {"set": False, "infinite": False, "number": 0}


@pytest.fixture(params=["commands", "rest"])
def page_of(request):
    """The page for one node, given in scontrol's words."""

    def page(state="MIXED", cpus=1, gres="(null)", used="", tres=""):
        if request.param == "commands":
            parsed = nodes_by_commands(
                {"State": state, "CPUAlloc": cpus, "Gres": gres, "GresUsed": used, "AllocTRES": tres}
            )
        else:
            parsed = nodes_by_rest(
                {
                    "state": state.split("+"),
                    "alloc_cpus": cpus,
                    "gres": gres,
                    "gres_used": used,
                    "tres_used": tres,
                }
            )
        return Families()(nodes=[only(parsed)])

    return page


def states(page, resource):
    return nonzero(page.by("slurm_cluster_resource_amount", "state", resource_type=resource))


GPUS = {
    "typed": ("gpu:a100:4", "gpu:a100:0(IDX:N/A)", {"a100": (4, 0)}),
    "untyped": ("gpu:2", "gpu:1(IDX:0)", {"any": (2, 1)}),
    "socket suffix and null type": ("gpu:4(S:0-1)", "gpu:(null):3(IDX:0-2)", {"any": (4, 3)}),
    "null for none": ("(null)", "gpu:0", {}),
    "empty for none": ("", "gpu:0", {}),
    "comma in brackets": ("gpu:a100:4(S:0,1)", "gpu:a100:2(IDX:0,3)", {"a100": (4, 2)}),
    "two models": (
        "gpu:a100:4,gpu:h100:2",
        "gpu:a100:0(IDX:N/A),gpu:h100:1(IDX:4)",
        {"a100": (4, 0), "h100": (2, 1)},
    ),
    "not a GPU": ("tmp:800G", "tmp:0", {}),
    "dot in a type": ("gpu:nvidia_h200_nvl_4g.71gb:2(S:0)", "", {"nvidia_h200_nvl_4g.71gb": (2, 0)}),
    "type starts with a digit": ("gpu:1g.10gb:21(S:1)", "gpu:1g.10gb:7(IDX:0-6)", {"1g.10gb": (21, 7)}),
    "type is a number": ("gpu:3090:2", "gpu:3090:1(IDX:0)", {"3090": (2, 1)}),
    "dash in a type": ("gpu:tesla_v100-sxm3-32gb:16", "", {"tesla_v100-sxm3-32gb": (16, 0)}),
    "one type on two sockets": ("gpu:a100:2(S:0),gpu:a100:2(S:1)", "gpu:a100:3(IDX:0-2)", {"a100": (4, 3)}),
    "used without its type": ("gpu:a100:4", "gpu:2", {"a100": (4, 2)}),
    "long list": (",".join(f"gpu:model{n}:1" for n in range(9)), "", {f"model{n}": (1, 0) for n in range(9)}),
}


@pytest.mark.parametrize(("gres", "used", "expected"), GPUS.values(), ids=GPUS)
def test_gpus_by_type(page_of, gres, used, expected):
    page = page_of(gres=gres, used=used)
    totals = page.by("slurm_cluster_gpu_amount", "gpu_type")
    allocated = page.by("slurm_cluster_gpu_amount", "gpu_type", state="allocated")
    assert {kind: (total, allocated[kind]) for kind, total in totals.items()} == expected


def test_gpus_in_use_are_known_without_gpu_accounting(page_of):
    page = page_of(gres="gpu:h100:8", used="gpu:h100:5(IDX:0-4)", tres="cpu=1,mem=400M")
    assert states(page, "gpu") == {"allocated": 5, "idle": 3}


def test_typed_and_untyped_gpus_of_many_nodes_add_up():
    rows = [{"NodeName": f"n{n}", "Gres": "gpu:gb200:4"} for n in range(1056)]
    page = Families()(nodes=nodes_by_commands(*rows, {"Gres": "gpu:2"}).value)
    assert page.by("slurm_cluster_gpu_amount", "gpu_type") == {"gb200": 4224, "any": 2}


@pytest.mark.parametrize(
    ("gres", "resource", "amount"),
    [
        ("tmp:800G", "tmp", 800 * 1024**3),
        ("gpu:1,shard:1K", "shard", 1024),
        ("bandwidth:lustre:no_consume:4G", "bandwidth", 4 * 1024**3),
    ],
)
def test_a_suffix_on_a_gres_count_is_a_power_of_1024(page_of, gres, resource, amount):
    assert states(page_of(gres=gres), resource) == {"idle": amount}


@pytest.mark.parametrize(
    ("used", "tres", "gpus", "shards"),
    [
        ("gpu:0(IDX:N/A),shard:1(1/4,0/4,0/4,0/4)", "", 1, {"allocated": 1, "idle": 15}),
        ("gpu:1(IDX:1),shard:3(2/4,-/4,1/4,0/4)", "", 3, {"allocated": 3, "stranded": 4, "idle": 9}),
        ("gpu:0,shard:(null):2(IDX:0,2)", "gres/shard=3", 2, {"allocated": 3, "idle": 13}),
        ("gpu:0,shard:(null):2(IDX:0,2)", "", 2, {"allocated": 2, "idle": 14}),
    ],
)
def test_a_gpu_with_a_shard_in_use_cannot_be_had_whole(page_of, used, tres, gpus, shards):
    page = page_of(gres="gpu:4,shard:16", used=used, tres=tres)
    assert states(page, "gpu") == {"allocated": gpus, "idle": 4 - gpus}
    assert states(page, "shard") == shards


@pytest.mark.parametrize(
    ("given", "cpus", "state", "rest_are"),
    [
        ("IDLE", 0, "idle", "idle"),
        ("MIXED", 4, "mixed", "idle"),
        ("MIXED+PLANNED", 4, "mixed", "idle"),
        ("IDLE+NOT_RESPONDING", 0, "not_responding", "unavailable"),
        ("IDLE+CLOUD+POWERED_DOWN", 0, "powered_down", "powered_down"),
        ("IDLE+CLOUD+POWERING_DOWN", 0, "powered_down", "powered_down"),
        ("MIXED+CLOUD+NOT_RESPONDING+POWERING_UP", 4, "powering_up", "powered_down"),
        ("IDLE+DRAIN", 0, "drained", "unavailable"),
        ("IDLE+DRAIN+POWERED_DOWN", 0, "drained", "unavailable"),
        ("MIXED+DRAIN", 4, "draining", "unavailable"),
        ("IDLE+COMPLETING+DRAIN", 0, "draining", "unavailable"),
        ("IDLE+FAIL", 0, "drained", "unavailable"),
        ("DOWN+DRAIN", 0, "down", "unavailable"),
        ("IDLE+DRAIN+INVALID_REG", 0, "down", "unavailable"),
        ("IDLE+MAINTENANCE+RESERVED", 0, "maintenance", "unavailable"),
        ("IDLE+RESERVED", 0, "idle", "reserved"),
        ("IDLE+DYNAMIC_NORM", 0, "idle", "idle"),
        ("DOWN+REBOOT_ISSUED", 0, "down", "unavailable"),
        ("IDLE+NEW_IN_2030", 0, "idle", "idle"),
        ("INVALID", 0, "unknown", "unavailable"),
    ],
)
def test_a_node_has_one_state_and_keeps_its_flags(page_of, given, cpus, state, rest_are):
    page = page_of(given, cpus)
    assert nonzero(page.by("slurm_cluster_node_count", "state")) == {state: 1}
    assert states(page, "cpu") == nonzero({"allocated": cpus, rest_are: 32 - cpus})
    assert page.by("slurm_cluster_node_flag_count", "flag") == dict.fromkeys(given.lower().split("+")[1:], 1)


def test_the_oldest_api_has_the_flags_apart():
    page = Families()(nodes=nodes_by_rest({"state": "idle", "state_flags": ["DRAIN"]}).value)
    assert nonzero(page.by("slurm_cluster_node_count", "state")) == {"drained": 1}


def test_a_node_in_two_pools_is_one_node_of_the_cluster():
    nodes = nodes_by_commands({"Partitions": "a,b", "State": "MIXED", "CPUAlloc": 16}).value
    jobs = jobs_by_commands({"Partition": "a", "State": "RUNNING", "tres_alloc": "cpu=16"}).value
    page = Families()(nodes=nodes, jobs=jobs)
    assert page.total("slurm_cluster_node_count") == 1
    assert states(page, "cpu") == {"allocated": 16, "idle": 16}
    assert page.by("slurm_pool_node_count", "pool") == {"a": 1, "b": 1}
    assert page.by("slurm_job_resource_amount", "pool", resource_type="cpu") == {"a": 16}


def test_gpu_states_sum_although_a_job_ended_between_the_two_queries():
    nodes = nodes_by_commands({"Gres": "gpu:8", "GresUsed": "gpu:0(IDX:N/A)"}).value
    jobs = jobs_by_commands({"State": "RUNNING", "NodeList": "n1", "tres_alloc": "cpu=1,gres/gpu=4"}).value
    assert states(Families()(nodes=nodes, jobs=jobs), "gpu") == {"idle": 8}


def test_a_long_name_is_whole():
    node = only(nodes_by_commands({"NodeName": "site-compute-node-0000000001", "RealMemory": 8192}))
    assert (node.name, node.allocated_memory, node.memory) == ("site-compute-node-0000000001", 0, 8192 * MIB)


@pytest.mark.parametrize(
    ("parse", "row"),
    [
        (nodes_by_commands, {"CPULoad": "N/A", "FreeMem": "N/A"}),
        (nodes_by_commands, {"CPULoad": "N/A", "FreeMem": 2**64 - 2}),
        (nodes_by_rest, {"cpu_load": UNSET, "free_mem": UNSET}),
        (nodes_by_rest, {"cpu_load": 2**32 - 2, "free_memory": 2**64 - 2}),
        (nodes_by_rest, {"cpu_load": -2, "free_memory": -2}),
    ],
)
def test_a_value_that_is_not_set_is_absent_and_the_node_stays(parse, row):
    node = only(parse(row))
    assert (node.load, node.free_memory, node.cpus) == (None, None, 32)


@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        (f"Reason=State=DOWN RealMemory=1 [root@{NOW}]", "State=DOWN RealMemory=1"),
        (f"Reason=ask [bob@2] Comment=x [root@{NOW}] Comment=y", "ask [bob@2] Comment=x"),
        (f"Reason=one [root@{NOW}]        two Comment=three\nfour", "one two"),
        (f"Reason=one [root@{NOW}] Topology=tree:s1 KeyOfTheFuture=1", "one"),
        (f"Reason=one [root@{NOW}] ReservationName=two\nthree", "one"),
        ("ReservationName=x RealMemory=1 State=DOWN", ""),
        (f"Comment=x Reason=no [root@{NOW}]\nState=DOWN\n\nCPUTot=1", ""),
        ("Extra={\n Gres=gpu:8 }", ""),
    ],
)
def test_what_an_admin_types_changes_nothing_else(tail, reason):
    parsed = parse_nodes(reply(f"{node_line().strip()} {tail}\n{node_line(NodeName='n2')}"))
    assert not parsed.shortfalls
    assert [(n.base, n.cpus, n.memory, n.gres) for n in parsed.value] == [("idle", 32, 1024 * MIB, ())] * 2
    assert (parsed.value[0].reason, parsed.value[0].reason_time) == (reason, NOW if reason else None)


def test_the_time_of_a_drain_is_a_value_and_not_a_label():
    nodes = nodes_by_commands({"State": "IDLE+DRAIN", "Reason": f"fan [root@{NOW - 60}]"}).value
    assert Families()(nodes=nodes).by("slurm_node_fault_age_seconds", "reason") == {"fan": 60}
