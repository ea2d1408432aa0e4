import pytest

from otel_slurm.explain.advice import advise
from otel_slurm.explain.report import RunReport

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
}


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({}, None),
        ({"cpu_time": HOUR}, "kept 1.0 of its 8 CPUs busy"),
        ({"cpu_time": HOUR, "state": "running"}, "kept 1.0 of its 8 CPUs busy"),
        ({"cpu_time": 1, "resources": {"cpu": 1, "memory": 16 * GIB}}, None),  # it cannot ask for fewer
        ({"peak_memory": GIB}, "at most 1 GiB of its 16 GiB"),
        ({"peak_memory": GIB, "state": "running"}, None),
        ({"time_limit": 48 * HOUR}, "needed 1 h of its time limit of 2 d"),
        ({"state": "timeout"}, "hit its time limit of 2 h"),
        ({"state": "out_of_memory"}, "more memory than the 16 GiB it held"),
        ({"state": "failed", "peak_memory": 16 * GIB}, "nearly all its memory"),
        ({"state": "failed", "cpu_time": 1, "peak_memory": 1, "time_limit": 48 * HOUR}, None),
        ({"cpu_time": None, "peak_memory": None, "time_limit": None}, None),  # unknown is not idle
        ({"elapsed": 60, "time_limit": 600, "cpu_time": 1, "peak_memory": 1}, None),
    ],
)
def test_advice(changes, advice):
    given = list(advise(RunReport(**WELL_SIZED | changes)))
    assert [advice in sentence for sentence in given] == ([True] if advice else [])
