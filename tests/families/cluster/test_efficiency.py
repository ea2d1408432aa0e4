"""Finished runs: from sacct's rows to the counters."""

import pytest

from otel_slurm.slurm.commands.accounting import parse_runs
from otel_slurm.slurm.recording.upgrade import with_todays_columns
from otel_slurm.slurm.transport import Reply
from tests.support.readings import GIB, NOW, Families

HEADER = (
    "JobIDRaw|State|UID|User|Account|Partition|QOS|Start|End|ElapsedRaw|AllocTRES|TotalCPU|TRESUsageInTot"
)


def runs(id=1, cpu="01:40.000", steps=((0, 100, "cpu=00:01:40,mem=1G"),)):
    """100 seconds on 4 CPUs and 4 GiB. A step is its start and end within the run, and its use."""
    began = NOW - 100
    rows = [f"{id}|COMPLETED|1|ann|physics|batch|normal|{began}|{NOW}|100|cpu=4,mem=4096M|{cpu}|"]
    for n, (start, end, used) in enumerate(steps):
        ended = "Unknown" if end is None else began + end
        rows.append(f"{id}.{n}|COMPLETED|||physics|||{began + start}|{ended}|100|cpu=4|{cpu}|{used}")
    return parse_runs(with_todays_columns(Reply(("sacct",), 0, "\n".join([HEADER, *rows]).encode()))).value


def started(**settings):
    families = Families(enable=["efficiency"], disable=["native", "agent"], **settings)
    families(NOW - 200, accounting=[])
    return families


def counters(accounting, **settings):
    families = started(**settings)
    families(accounting=accounting)
    samples = families(accounting=accounting).samples
    return {
        name.removeprefix("slurm_efficiency_").removesuffix("_total"): value for name, _, value in samples
    }


def test_memory_is_the_largest_steps_and_cpu_time_is_not_added_twice():
    assert counters(runs(steps=((0, 50, "cpu=00:00:50,mem=1G"), (50, 100, "cpu=00:00:50,mem=3G")))) == {
        "runs": 1,
        "cpu_used_seconds": 100,
        "cpu_allocated_seconds": 400,
        "memory_used_byte_seconds": 300 * GIB,
        "memory_allocated_byte_seconds": 400 * GIB,
    }


def test_a_run_of_unknown_use_is_in_neither_side_of_the_ratio():
    assert counters(runs(1) + runs(2, cpu="00:00:00", steps=((0, 100, ""),))) == counters(runs(1)) | {
        "runs": 2
    }


def test_where_slurm_gathers_no_use_it_is_absent():
    assert counters(runs(cpu="00:00:00", steps=((0, 100, ""),))) == {"runs": 1}


def test_a_run_that_was_measured_at_0_wasted_all_it_held():
    found = counters(runs(cpu="00:00:00", steps=((0, 100, "cpu=00:00:00,mem=1M"),)))
    assert (found["cpu_used_seconds"], found["cpu_allocated_seconds"]) == (0, 400)


@pytest.mark.parametrize("settings", [{"exclude_pools": ["b*"]}, {"exclude_queues": ["physics"]}])
def test_excluded_runs_are_left_out(settings):
    assert counters(runs(), **settings) == {}


@pytest.mark.parametrize(
    ("steps", "mebibytes"),
    [
        ([(0, 100, 100), *[(1, 99, 800)] * 4], 3300),  # four at once, beside the batch step
        ([(0, 100, 100), (5, 5, 700), (5, 5, 800), (5, 6, 500)], 900),  # one after another within a second
        ([(0, 100, 3000), (0, 100, 3000)], 4096),  # the peaks cannot both have been reached at once
    ],
)
def test_the_memory_of_steps_that_ran_together_is_added_up(steps, mebibytes):
    [run] = runs(steps=[(start, end, f"mem={peak}M") for start, end, peak in steps])
    assert run.peak_memory == mebibytes * 2**20


def test_a_run_waits_for_a_step_that_is_still_ending():
    families = started()
    families(NOW + 10, accounting=runs(cpu="00:10.000", steps=((0, 100, "mem=1G"), (0, None, ""))))
    pages = [families(NOW + later, accounting=runs()) for later in (70, 130)]
    assert pages[-1].total("slurm_efficiency_cpu_used_seconds_total") == 100


def test_a_step_that_never_reports_does_not_lose_its_run():
    families, stuck = started(), runs(steps=((0, None, ""),))
    pages = [families(NOW + later, accounting=stuck) for later in (200, 400, 460, 520)]
    assert [page.total("slurm_efficiency_runs_total") for page in pages] == [None, 0, 1, 1]
