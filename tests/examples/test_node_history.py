"""The panels that look back over the time range, on a known day in Prometheus's own engine."""

import json
import subprocess

import pytest

from tests.examples import promql

pytestmark = pytest.mark.live

PLACE = 'cluster="c", node="n1", pool="gpu", priority_class="normal"'
ANN = f'{PLACE}, queue="ml", user="ann", job_id="1"'
BOB = f'{PLACE}, queue="ml", user="bob", job_id="2"'
GPU = f'{ANN}, gpu_uuid="GPU-0"'
HOUR = "x59 stale"  # sixty readings, and then the series ends

# For an hour Ann holds 4 CPUs and a GPU, and uses a quarter of each. Bob holds 2 CPUs and uses none.
# The kernel may have killed Bob's job: its last reading has no count.
ENDED_JOBS = {
    f"slurm_node_job_cpu_limit{{{ANN}}}": f"4+0{HOUR}",
    f"slurm_node_job_cpu_time_seconds_total{{{ANN}}}": f"0+60{HOUR}",
    f"slurm_node_job_oom_kills_total{{{ANN}}}": f"0+0{HOUR}",
    f"slurm_node_job_memory_usage_peak_bytes{{{ANN}}}": "100+0x58 300 stale",
    f"slurm_node_job_memory_limit_bytes{{{ANN}}}": f"400+0{HOUR}",
    f"slurm_node_job_gpu_info{{{GPU}}}": f"1+0{HOUR}",
    f"slurm_node_job_gpu_utilization_ratio{{{GPU}}}": f"0.25+0{HOUR}",
    f"slurm_node_job_gpu_busy_time_seconds_total{{{GPU}}}": f"0+15{HOUR}",
    f"slurm_node_job_gpu_measured_time_seconds_total{{{GPU}}}": f"0+60{HOUR}",
    f"slurm_node_job_cpu_limit{{{BOB}}}": f"2+0{HOUR}",
    f"slurm_node_job_cpu_time_seconds_total{{{BOB}}}": f"0+0{HOUR}",
    f"slurm_node_job_oom_kills_total{{{BOB}}}": "0+0x58 stale",
    f'slurm_node_queue_held{{{PLACE}, queue="ml", resource_type="cpu"}}': f"6+0{HOUR}",
    f'slurm_node_queue_usage{{{PLACE}, queue="ml", resource_type="cpu"}}': f"1+0{HOUR}",
    f'slurm_node_queue_usage{{{PLACE}, queue="ml", resource_type="gpu"}}': f"0.25+0{HOUR}",
    f'slurm_node_queue_gpu_count{{{PLACE}, queue="ml", state="busy"}}': f"1+0{HOUR}",
}


@pytest.fixture
def check(tmp_path, needs_prometheus):
    def check_panels(series, dashboard, expected, **variables):
        """Two hours in. `expected` has, for each panel's title, the answer of each of its queries."""
        targets, cases = promql.targets(promql.NODE_DASHBOARDS[dashboard]), []
        for title, answers in expected.items():
            queries = [target["expr"] for panel, target in targets if panel["title"] == title]
            for query, answer in zip(queries, answers, strict=True):
                samples = [{"labels": f"{{{labels}}}", "value": value} for labels, value in answer.items()]
                expression = f"round(100 * ({promql.filled(query, 'c', **variables)})) / 100"
                cases.append({"expr": expression, "eval_time": "2h", "exp_samples": samples})
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": cases}
        (tmp_path / "test.json").write_text(json.dumps({"tests": [test]}))
        done = subprocess.run(["promtool", "test", "rules", tmp_path / "test.json"], capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()

    return check_panels


def test_the_job_dashboard_has_a_job_that_ended_an_hour_ago(check):
    stats = {
        "CPUs held": 4,
        "CPU efficiency": 0.25,
        "Memory efficiency": 0.75,
        "GPUs held": 1,
        "GPU utilization": 0.25,
        "OOM kills": 0,
    }
    check(ENDED_JOBS, "slurm-job", {title: [{"": value}] for title, value in stats.items()}, jobid="1")
    check(ENDED_JOBS, "slurm-job", {"CPU efficiency": [{"": 0}], "OOM kills": [{}]}, jobid="2")


def test_users_and_accounts_are_ranked_by_the_hours_that_they_wasted(check):
    # A job's first reading has no rate yet, so its CPUs count for 59 minutes.
    by_user = [{'user="ann"': 0.75}, {'user="ann"': 2.95, 'user="bob"': 1.97}]
    by_account = [{'queue="ml"': 0.75}, {'queue="ml"': 5}]
    expected = {"Hours wasted, by user": by_user, "Hours wasted, by account": by_account}
    check(ENDED_JOBS, "slurm-waste", expected)


@pytest.mark.parametrize(
    "allocated, free, down, variables, idle",
    [
        (7, 1, 0, {}, 4),  # three of them are held by jobs that are not identified
        (7, 1, 8, {}, 4),  # a node that is down has no agent
        (15, 1, 0, {}, 4),  # a full node has no agent
        (7, 1, 0, {"queue": "ml"}, 1),
    ],
)
def test_idle_gpus_are_the_allocated_less_the_busy(check, allocated, free, down, variables, idle):
    of_slurm = {"allocated": allocated, "idle": free, "unavailable": down}
    of_node = {"busy": 2, "idle": 5, "unknown": 1}
    now = {f'slurm_cluster_gpu_amount{{cluster="c", state="{state}"}}': n for state, n in of_slurm.items()}
    now |= {f'slurm_node_gpu_count{{cluster="c", node="n1", state="{s}"}}': n for s, n in of_node.items()}
    now[f'slurm_node_queue_gpu_count{{{PLACE}, queue="ml", state="idle"}}'] = 1
    for queue, cpus in (("ml", 4), ("(unknown)", 2)):
        now[f'slurm_node_queue_held{{{PLACE}, queue="{queue}", resource_type="cpu"}}'] = cpus
    series = {name: f"{value}+0x130" for name, value in now.items()}
    check(series, "slurm-waste", {"GPUs held but idle": [{"": idle}]}, **variables)
