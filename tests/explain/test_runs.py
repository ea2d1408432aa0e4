"""`otel-slurm job` for a job that only accounting knows."""

import pytest

from tests.support.agent import cli
from tests.support.job_reports import only_job, report_of
from tests.support.stand_in import StandIn

T, DAY = 1_760_000_000, 86400
HEADER = (
    "JobIDRaw|JobID|State|UID|User|Account|Partition|QOS|Submit|Start|End|ElapsedRaw|TimelimitRaw|NodeList|"
    "AllocTRES|TotalCPU|TRESUsageInTot"
)


def run(submit=T, state="COMPLETED", user="ann"):
    """An hour on four CPUs."""
    times = f"{submit}|{submit}|{submit + 3600}|3600|90"
    return f"7|7|{state}|4001|{user}|a|p|normal|{times}|n1|cpu=4,mem=4096M,node=1|00:00:00|"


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
    ],
)
def test_a_reused_id_shows_only_the_runs_of_the_latest_job(tmp_path, earlier, starts):
    assert [shown["start"] for shown in runs_shown(tmp_path, earlier, run())] == pytest.approx(starts, abs=2)


def test_a_total_cpu_that_slurm_left_at_0_is_no_reason_to_ask_for_fewer_cpus(tmp_path):
    step = f"7.0|7.0|COMPLETED|||a||||{T}|{T + 3600}|3600||n1||00:00:00|cpu=03:50:00,energy=0,mem=3221225472"
    [shown] = runs_shown(tmp_path, run(), step)
    assert shown["cpu_time"] == 13800
    assert "Ask for fewer" not in str(shown["advice"])
