"""`otel-slurm job` for a job that only accounting knows."""

import re

import pytest

from tests.support.agent import cli
from tests.support.job_reports import only_job, report_of
from tests.support.stand_in import StandIn

T, DAY = 1_760_000_000, 86400
HEADER = (
    "JobIDRaw|JobID|State|UID|User|Account|Partition|QOS|Submit|Start|End|ElapsedRaw|TimelimitRaw|NodeList|"
    "AllocTRES|TotalCPU|TRESUsageInTot|TRESUsageInMax|NTasks|NNodes|"
    "Eligible|ExitCode|ConsumedEnergyRaw"
)


def run(submit=T, state="COMPLETED", user="ann", held="cpu=4,mem=4096M,node=1"):
    """An hour on four CPUs."""
    times = f"{submit}|{submit}|{submit + 3600}|3600|90"
    return f"7|7|{state}|4001|{user}|a|p|normal|{times}|n1|{held}|00:00:00|||||||"


def step(used, highest="", tasks=1, nodes=1, seconds=3600):
    times = f"{T}|{T + seconds}|{seconds}"
    return f"7.0|7.0|COMPLETED|||a||||{times}||n1||00:00:00|cpu=03:50:00,{used}|{highest}|{tasks}|{nodes}|||"


def runs_shown(folder, *rows):
    slurm = StandIn(folder)
    (folder / "rows").write_text("\n".join([HEADER, *rows, ""]))
    slurm.behave("jobs", "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1")
    slurm.behave(
        "accounting",
        f'case "$*" in --version) echo slurm 25.05.3;; *JobName*) ;; *) cat {folder}/rows;; esac',
    )
    return only_job(report_of(cli("job", 7, "--format", "json", env=slurm.env)))["runs"]


@pytest.mark.parametrize(
    ("earlier", "starts"),
    [
        pytest.param(run(T - 3600, "REQUEUED"), [T - 3600, T], id="requeued"),
        pytest.param(run(T - 300 * DAY), [T], id="the same user's job of last year"),
        pytest.param(run(T - 3600, user="bob"), [T], id="another user's job"),
        pytest.param(run(T - 3660), [T], id="the same user's job that had just completed"),
    ],
)
def test_a_reused_id_shows_only_the_runs_of_the_latest_job(tmp_path, earlier, starts):
    assert [shown["start"] for shown in runs_shown(tmp_path, earlier, run())] == pytest.approx(starts, abs=2)


def test_a_total_cpu_that_slurm_left_at_0_is_no_reason_to_ask_for_fewer_cpus(tmp_path):
    [shown] = runs_shown(tmp_path, run(), step("energy=0,mem=3221225472"))
    assert shown["cpu_time"] == 13800
    assert "Ask for fewer" not in str(shown["advice"])


@pytest.mark.parametrize(
    ("measured", "advised"),
    [
        pytest.param(step("mem=67G", "mem=60G", 8, 8), None, id="one node of eight is nearly full"),
        pytest.param(step("mem=64G", "mem=8G", 8, 8), "--mem=12288M", id="a task on each node"),
        pytest.param(step("mem=64G", "mem=1G", 64, 8), None, id="57 tasks may share a node"),
        pytest.param(step("mem=1M", "mem=1M", 8, 8, seconds=20), None, id="too short to be sampled"),
    ],
)
def test_less_memory_is_advised_only_if_the_fullest_node_can_spare_it(tmp_path, measured, advised):
    [shown] = runs_shown(tmp_path, run(held="cpu=8,mem=524288M,node=8"), measured)
    assert re.findall(r"--mem\S*M", str(shown["advice"])) == ([advised] if advised else [])


@pytest.mark.parametrize(
    ("gpu", "used", "peaks", "is_idle"),
    [
        ("h100", "gres/gpumem=2G,gres/gpuutil=85", (85, 2 * 2**30), False),
        ("h100", "gres/gpumem=2G,gres/gpuutil=0", (0, 2 * 2**30), True),
        ("h100", "gres/gpumem=0,gres/gpuutil=0", (None, None), False),
        ("a100_1g.10gb", "gres/gpumem=2G,gres/gpuutil=0", (None, 2 * 2**30), False),
        ("h100", "energy=0", (None, None), False),
    ],
)
def test_a_gpu_is_idle_only_if_slurm_measured_it(tmp_path, gpu, used, peaks, is_idle):
    held = f"cpu=4,mem=4096M,node=1,gres/gpu=1,gres/gpu:{gpu}=1"
    [shown] = runs_shown(tmp_path, run(held=held), step(f"mem=3G,{used}", used))
    assert (shown["gpu_utilization_peak"], shown["gpu_memory_peak"]) == peaks
    assert ("left its GPU idle" in str(shown["advice"])) == is_idle
