import pytest

from otel_slurm.explain.advice import advise
from otel_slurm.explain.report import GpuUse, RunReport

GIB = 2**30
HOUR = 3600
WELL_SIZED = {
    "state": "completed",
    "nodes": "n1",
    "start": 1,
    "end": 1 + HOUR,
    "elapsed": HOUR,
    "time_limit": 2 * HOUR,
    "resources": {"cpu": 8, "memory": 16 * GIB},
    "cpu_time": 7 * HOUR,
    "peak_memory": 12 * GIB,
    "peak_node_memory": 12 * GIB,
}
ON_8_NODES = {"cpu": 8, "memory": 512 * GIB, "node": 8}
WITH_2_GPUS = {"resources": {"cpu": 8, "memory": 16 * GIB, "gpu:h100": 2}}


def gpu(name, utilization, measured=HOUR):
    return GpuUse(node="n1", uuid=name, utilization=utilization, measured=measured, idle=not utilization)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({}, None),
        ({"cpu_time": HOUR}, "kept 1.0 of its 8 CPUs busy"),
        ({"cpu_time": HOUR, "state": "running"}, "kept 1.0 of its 8 CPUs busy"),
        ({"cpu_time": 1, "resources": {"cpu": 1, "memory": 16 * GIB}}, None),  # it cannot ask for fewer
        ({"peak_node_memory": GIB}, "at most 1 GiB of its 16 GiB of memory. Ask for less with --mem=1536M,"),
        ({"peak_node_memory": GIB, "memory_per": "gpu"}, "--mem=1536M in place of --mem-per-gpu"),
        ({"peak_node_memory": GIB, "memory_without_cache": 14 * GIB}, None),  # Slurm's samples missed it
        ({"resources": ON_8_NODES, "peak_memory": 67 * GIB, "peak_node_memory": 60 * GIB}, None),
        ({"resources": ON_8_NODES, "peak_memory": 60 * GIB, "peak_node_memory": 8 * GIB}, "--mem=12288M"),
        ({"peak_memory": GIB, "peak_node_memory": None}, None),
        (WITH_2_GPUS, None),  # not measured
        (WITH_2_GPUS | {"gpu_utilization_peak": 0}, "left its 2 GPUs idle"),
        (WITH_2_GPUS | {"gpu_utilization_peak": 0, "gpus": [gpu("A", 0.5)], "gpu_utilization": 0.5}, None),
        (WITH_2_GPUS | {"gpus": [gpu("A", 0.9), gpu("B", 0)]}, "left 1 of its 2 GPUs idle: B on n1"),
        (
            WITH_2_GPUS | {"gpus": [gpu("A", 0.1), gpu("B", 0.1)], "gpu_utilization": 0.1},
            "busy 10% of the time",
        ),
        (WITH_2_GPUS | {"gpus": [gpu("A", 0.1, measured=60)], "gpu_utilization": 0.1}, None),
        ({"peak_node_memory": GIB, "state": "running"}, None),
        ({"time_limit": 48 * HOUR}, "needed 1 h of its time limit of 2 d"),
        ({"state": "timeout"}, "hit its time limit of 2 h"),
        ({"state": "out_of_memory"}, "more memory than the 16 GiB it held"),
        ({"state": "failed", "peak_memory": 16 * GIB}, None),  # it may be page cache
        ({"state": "failed", "memory_without_cache": 16 * GIB}, "nearly all its memory"),
        ({"state": "failed", "cpu_time": 1, "peak_node_memory": 1, "time_limit": 48 * HOUR}, None),
        ({"cpu_time": None, "peak_node_memory": None, "time_limit": None}, None),  # unknown is not idle
        ({"elapsed": 60, "time_limit": 600, "cpu_time": 1, "peak_node_memory": 1}, None),
    ],
)
def test_advice(changes, advice):
    given = list(advise(RunReport(**WELL_SIZED | changes)))
    assert [advice in sentence for sentence in given] == ([True] if advice else [])
