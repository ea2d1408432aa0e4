"""What only some releases and settings of Slurm leave open is flagged when it occurs, and only then."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_slurm.model.cluster import DefaultMemory, Partition, SlurmSettings
from otel_slurm.model.snapshot import Snapshot, SourceStatus
from otel_slurm.slurm.commands import squeue
from otel_slurm.slurm.demand import with_demand
from otel_slurm.slurm.formats.features import allows
from otel_slurm.slurm.held_gpus import with_held_gpus
from otel_slurm.view.shortfalls import ShortfallFinder
from tests.slurm.formats.replies import jobs_by_commands, jobs_by_rest, nodes_by_commands
from tests.support.fake_restd import FakeRestd
from tests.support.readings import GIB, NOW, job, node

BATCH = Partition("batch", "up", None, None)
SETTINGS = SlurmSettings(version="22.05.8", hidden=frozenset())


def snapshot(config=SETTINGS, **sources):
    status = {name: SourceStatus(None, 0, 0) for name in sources}
    return Snapshot(cluster="test", time=NOW, status=status, config=config, **sources)


def flags(**sources):
    return {(short.source, short.reason) for short in ShortfallFinder().find(snapshot(**sources))}


def demand(jobs, nodes, **more):
    planned = with_demand(snapshot(jobs=jobs.value, nodes=nodes, **more))
    return planned.value[0].spec.resources, set(planned.shortfalls)


@pytest.mark.parametrize(("used", "expected"), [("1(IDX:0)", {("nodes", "gpu_estimated")}), ("50", set())])
def test_mps_shares_that_22_05_counts_as_gpus_are_flagged(used, expected):
    nodes = nodes_by_commands({"Gres": "gpu:a100:4,mps:a100:400", "GresUsed": f"gpu:a100:0,mps:a100:{used}"})
    jobs = jobs_by_commands({"State": "RUNNING", "NodeList": "n1", "tres_per_node": "gres:mps:50"})
    assert flags(nodes=nodes.value, jobs=jobs.value) == expected


@pytest.mark.parametrize(
    ("version", "shown", "node_list", "expected"),
    [
        ("22.05.8", False, "n[1-3]", {("nodes", "hidden_nodes")}),
        ("22.05.8", None, "n[1-3]", {("nodes", "hidden_nodes")}),
        ("22.05.8", False, "n1", set()),
        ("22.05.8", True, "n[1-3]", set()),
        ("23.02.8", False, "n[1-3]", set()),
    ],
)
def test_cloud_nodes_that_22_05_hides_are_flagged(version, shown, node_list, expected):
    config = replace(SETTINGS, version=version, shows_cloud_nodes=shown)
    assert flags(config=config, nodes=[node()], partitions=[replace(BATCH, node_list=node_list)]) == expected


@pytest.mark.parametrize(("on_first", "expected"), [(4, set()), (6, {("nodes", "idle_estimated")})])
def test_two_wide_jobs_are_flagged_if_their_nodes_show_that_they_are_uneven(on_first, expected):
    pools = ("batch", "capped")
    nodes = [
        node(f"n{n}", "mixed", partitions=pools, allocated_cpus=c)
        for n, c in ((1, on_first), (2, 8 - on_first))
    ]
    jobs = [job(1, "running", nodes="n[1-2]", partitions=(pool,), resources={"cpu": 4}) for pool in pools]
    partitions = [BATCH, replace(BATCH, name="capped", max_cpus_per_node=8)]
    assert flags(jobs=jobs, nodes=nodes, partitions=partitions) == expected


@pytest.mark.parametrize(
    ("pool", "neighbour", "expected"),
    [
        ("batch", "idle", {("nodes", "idle_estimated")}),
        ("topo", "idle+blocked", set()),
        ("topo", "idle", set()),
    ],
)
def test_an_empty_node_of_a_topo_partition_is_flagged_while_other_jobs_may_hold_its_block(
    pool, neighbour, expected
):
    pools = ("batch", "topo")
    nodes = [node("n1", "mixed", partitions=pools, allocated_cpus=1), node("n2", neighbour, partitions=pools)]
    partitions = [BATCH, replace(BATCH, name="topo", exclusive="node", whole_blocks=True)]
    assert flags(jobs=[job(1, "running", partitions=(pool,))], nodes=nodes, partitions=partitions) == expected


@pytest.mark.parametrize(("shared", "expected"), [("shared", {("nodes", "idle_estimated")}), (None, set())])
def test_oversubscription_that_v0_0_38_does_not_tell_is_flagged_once_a_job_has_it(shared, expected):
    jobs = jobs_by_rest({"job_state": "RUNNING", "nodes": "n1", "shared": shared}).value
    assert flags(jobs=jobs, nodes=[node()], partitions=[replace(BATCH, sharing_known=False)]) == expected
    assert flags(jobs=jobs, nodes=[node()], partitions=[BATCH]) == set()


@pytest.mark.parametrize(
    ("version", "expected"), [("25.11.2", {"OverSubscribe"}), ("26.05.0", {"Exclusive"}), (None, set())]
)
def test_squeue_is_asked_for_the_field_that_tells_exclusivity_in_its_release(version, expected):
    fields = squeue.Layout.of_command(squeue.jobs_command(False, version=version)).fields
    assert {"OverSubscribe", "Exclusive"}.intersection(fields) == expected


@pytest.mark.parametrize(
    ("said", "cpus"),
    [
        ({"shared": "none"}, 32),
        ({"shared": ["none"], "exclusive": ["true"]}, 32),
        ({"shared": ["topo"]}, 32),
        ({"shared": []}, 1),
        ({"shared": "user"}, 1),
        ({"shared": ["mcs"]}, 1),
    ],
)
def test_each_api_version_tells_whether_a_job_takes_whole_nodes(said, cpus):
    assert demand(jobs_by_rest(said), [node()])[0]["cpu"] == cpus


def test_under_select_linear_each_job_takes_whole_nodes_without_the_systems_cpus():
    config = replace(SETTINGS, whole_nodes=True)
    assert demand(jobs_by_commands({}), [node(system_cpus=2)], config=config)[0]["cpu"] == 30


def test_an_allocated_node_shows_select_linear_where_the_api_does_not_name_it(tmp_path):
    with FakeRestd(tmp_path, "24.11-v0.0.42") as restd:
        assert not restd.reader(["config", "nodes"]).read().config.whole_nodes
        nodes = restd.document("nodes")
        nodes["nodes"][0]["tres_used"] = nodes["nodes"][0]["tres"]
        restd.answers["nodes"] = 200, nodes
        assert restd.reader(["config", "nodes"]).read().config.whole_nodes


@pytest.mark.parametrize(
    ("default", "memory", "expected"),
    [
        (DefaultMemory(GIB, "cpu"), 32, set()),
        (DefaultMemory(GIB, "node"), 1, set()),
        (None, 1, {"demand_estimated"}),
    ],
)
def test_memory_that_may_be_for_each_cpu_or_node_is_the_default_or_flagged(default, memory, expected):
    partitions = [replace(BATCH, exclusive="node", default_memory=default)]
    resources, flagged = demand(jobs_by_commands({"MinMemory": "1G"}), [node()], partitions=partitions)
    assert (resources["memory"], flagged) == (memory * GIB, expected)


@given(st.lists(st.sampled_from([8, 16, 64]), min_size=1, max_size=8), st.integers(1, 8))
def test_demand_is_that_of_the_smallest_nodes_and_flagged_if_others_have_more(sizes, wanted):
    wanted = min(wanted, len(sizes))
    nodes = [node(f"n{number}", cpus=cpus) for number, cpus in enumerate(sizes)]
    jobs = jobs_by_rest(
        {"shared": "none", "node_count": wanted, "tres_req_str": f"cpu={wanted},node={wanted}"}
    )
    resources, flagged = demand(jobs, nodes)
    least, most = sum(sorted(sizes)[:wanted]), sum(sorted(sizes)[-wanted:])
    assert (resources["cpu"], bool(flagged)) == (least, least != most)


def test_a_job_that_no_nodes_can_run_counts_its_request():
    jobs = jobs_by_rest({"shared": "none", "features": "absent"})
    assert demand(jobs, [node()]) == ({"cpu": 1, "memory": GIB}, set())


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("", True),
        ("a&b", True),
        ("a&c", False),
        ("c|b", True),
        ("[c|d]", False),
        ("c&(a|b)", False),
        ("(c&a)|b", True),
    ],
)
def test_a_constraint_allows_the_nodes_that_have_its_features(constraint, expected):
    assert allows(constraint, ("a", "b")) is expected


def test_a_running_job_holds_the_gpus_of_its_whole_nodes_where_slurm_does_not_track_them():
    nodes = nodes_by_commands({"Gres": "gpu:a100:4", "GresUsed": "gpu:a100:4(IDX:0-3)"}).value
    config = replace(SETTINGS, tracks_gpus=False)
    [held] = with_held_gpus(
        snapshot(config, jobs=[job(1, "running", sharing="exclusive")], nodes=nodes)
    ).value
    assert (held.spec.resources["gpu"], held.spec.gpus) == (4, {"a100": 4})


@pytest.mark.parametrize(("in_use", "memory"), [(GIB, 128 * GIB), (0, GIB)])
def test_a_job_gets_all_memory_only_where_the_nodes_show_that_memory_is_allocated(in_use, memory):
    nodes = [node(state="mixed", allocated_cpus=1, allocated_memory=in_use)]
    assert demand(jobs_by_rest({"memory_per_node": None}), nodes)[0]["memory"] == memory


@given(st.lists(st.sampled_from([6, 8, 20]), min_size=1, max_size=6), st.integers(1, 60))
def test_tasks_without_a_count_of_nodes_need_the_least_whole_nodes_that_hold_them(sizes, tasks):
    tasks = min(tasks, sum(sizes))
    nodes = [node(f"n{number}", cpus=cpus) for number, cpus in enumerate(sizes)]
    jobs = jobs_by_rest({"shared": "none", "tasks": tasks, "tres_req_str": f"cpu={tasks},node=1"})
    sums = {sum(some) for count in range(len(sizes)) for some in combinations(sizes, count + 1)}
    assert demand(jobs, nodes)[0]["cpu"] == min(total for total in sums if total >= tasks)
