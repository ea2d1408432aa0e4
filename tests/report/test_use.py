"""Efficiency: energy, runs without figures, and what the node agents measured, from a real Prometheus."""

import subprocess
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from otel_slurm.config import Config
from otel_slurm.config.schema import Prometheus as Store
from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.slurm.backend import Parsed
from tests.report.accounting import GIB, Accounting, MadeUp
from tests.support.daemons import free_port
from tests.support.prometheus import Prometheus

START, HOUR = 1_750_000_000, 3600


def efficiency(accounting, by=("job",), start=START, **options):
    report = accounting.report("efficiency", start, start + 9 * HOUR, by, **options)
    table = report.tables["efficiency"]
    return {row[by[0]]: row for row in table.rows}, table.total, report.unknown


def test_a_run_without_figures_counts_only_as_held():
    accounting = Accounting([MadeUp(START, [HOUR], cpus=4), MadeUp(START, [HOUR], cpus=12)])
    accounting.listed[0] = replace(accounting.listed[0], cpu_time=HOUR, peak_memory=GIB)
    rows, total, unknown = efficiency(accounting)
    assert (total["cpu_seconds"], total["cpu_efficiency"], total["wasted_cpu_seconds"]) == (
        16 * HOUR,
        0.25,
        3 * HOUR,
    )
    assert (total["memory_efficiency"], total["worst_job"]) == (0.25, "0")
    assert [rows["1"][key] for key in ("cpu_used_seconds", "cpu_efficiency", "wasted_cpu_seconds")] == [
        None
    ] * 3
    assert "1 run, with 75.0% of the CPU-hours" in unknown["use"]


def test_energy_counts_only_for_whole_nodes():
    class WithNodes(Accounting):
        def read(self, name, poll):
            node = SimpleNamespace(name="n1", usable_cpus=8)
            return Parsed(
                {"diag": SimpleNamespace(stats={}), "config": SlurmSettings(), "nodes": [node]}[name]
            )

    rows, total, unknown = efficiency(
        WithNodes([MadeUp(START, [60], cpus=8), MadeUp(START, [60], cpus=4)], energy=900)
    )
    assert [rows["0"]["energy_joules"], rows["1"]["energy_joules"], total["energy_joules"]] == [
        900,
        None,
        900,
    ]
    assert "the 1 run that had whole nodes" in unknown["energy"]


def test_a_store_that_is_down_costs_only_its_figures():
    accounting = Accounting([MadeUp(START, [HOUR], gpus=(("a100", 1),))], cpu_time=HOUR)
    _, total, unknown = efficiency(
        accounting, config=Config(prometheus=Store(url=f"http://127.0.0.1:{free_port()}"))
    )
    assert (total["cpu_efficiency"], total["gpu_efficiency"], total["wasted_gpu_seconds"]) == (1, None, None)
    assert "cannot reach" in unknown["store"]


def test_each_run_has_its_own_mean_from_the_store(needs_prometheus, tmp_path):
    start = int(time.time()) - 24 * HOUR
    made_up = [MadeUp(start + 120 * number, [HOUR], gpus=(("a100", 1),)) for number in range(60)]
    # Job 0 is requeued, and runs again two minutes later. No agent measures job 59.
    made_up.append(MadeUp(start + HOUR + 120, [HOUR], gpus=(("a100", 1),), user="man"))
    accounting = Accounting(made_up)
    accounting.listed[0] = replace(accounting.listed[0], state="requeued")
    accounting.listed[60] = replace(accounting.listed[60], id=0, submit=start + HOUR, shown_id="0 again")
    busy = {number: number / 100 for number in (*range(59), 60)}

    lines = []
    for name, value_of in (
        ("gpu_busy_time_seconds_total", lambda number, age: busy[number] * age),
        ("gpu_measured_time_seconds_total", lambda number, age: age),
        ("memory_usage_peak_bytes", lambda number, age: 1000 + number),
    ):
        for number in sorted(busy, key=lambda number: accounting.listed[number].id):
            run = accounting.listed[number]
            series = (
                f'slurm_node_job_{name}{{cluster="made-up",job_id="{run.id}",node="n1",gpu_uuid="GPU-1"}}'
            )
            lines += (
                f"{series} {value_of(number, age)} {run.start + age}" for age in range(60, HOUR + 1, 60)
            )
    (tmp_path / "samples").write_text("\n".join([*lines, "# EOF\n"]))
    with Prometheus(tmp_path) as store:
        store.terminate()
        blocks = ["promtool", "tsdb", "create-blocks-from", "openmetrics", tmp_path / "samples"]
        subprocess.run([*blocks, tmp_path / f"prometheus-{store.port}"], check=True, capture_output=True)
        store.start()
        rows, total, unknown = efficiency(
            accounting, start=start, config=Config(prometheus=Store(url=store.url))
        )

    for number, share in busy.items():
        row = rows[accounting.listed[number].shown_id]
        assert (row["gpu_efficiency"], row["peak_memory_without_cache_bytes"]) == (share, 1000 + number)
        assert row["wasted_gpu_seconds"] == pytest.approx((1 - share) * HOUR)
    assert "It left its GPU idle" not in str(rows["1"]["advice"]) and "busy 1% of" in str(rows["1"]["advice"])
    assert (rows["59"]["gpu_efficiency"], total["gpu_seconds"]) == (None, 61 * HOUR)
    assert "lacks 1.6% of the GPU-hours" in unknown["gpu_use"]
