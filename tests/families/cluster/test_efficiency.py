"""Finished runs: from sacct's rows, through the window, to the counters."""

import pytest

from otel_slurm.config import Config
from otel_slurm.history.window import AccountingWindow
from otel_slurm.runtime.poller import Poller
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.commands.usage import parse_runs
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError
from tests.support.readings import GIB, NOW, Families

HEADER = "JobIDRaw|UID|User|Account|Partition|QOS|Start|End|ElapsedRaw|AllocTRES|TotalCPU|TRESUsageInTot"


def runs(id=1, end=NOW, cpu="01:40.000", steps=("cpu=00:01:40,mem=1G",)):
    """100 seconds on 4 CPUs and 4 GiB."""
    rows = [f"{id}|1|ann|physics|batch|normal|{end - 100}|{end}|100|cpu=4,mem=4096M|{cpu}|"]
    rows += [f"{id}.{n}|||physics|||{end - 100}|{end}|100|cpu=4|{cpu}|{used}" for n, used in enumerate(steps)]
    return parse_runs(Reply(("sacct",), 0, "\n".join([HEADER, *rows]).encode())).value


def counters(accounting, **settings):
    families = Families(enable=["efficiency"], disable=["native", "agent"], **settings)
    families(accounting=accounting)
    samples = families(accounting=[]).samples
    return {
        name.removeprefix("slurm_efficiency_").removesuffix("_total"): value for name, _, value in samples
    }


def started_window():
    window = AccountingWindow(look_back=0)
    window.accept(window.next(NOW - 1000), [], records_delayed=False)
    return window


def read(window, now, found, delayed=False):
    return [run.id for run in window.accept(window.next(now), found, delayed)]


def test_memory_is_the_largest_steps_and_cpu_time_is_not_added_twice():
    assert counters(runs(steps=("cpu=00:00:50,mem=1G", "cpu=00:00:50,mem=3G"))) == {
        "runs": 1,
        "cpu_used_seconds": 100,
        "cpu_allocated_seconds": 400,
        "memory_used_byte_seconds": 300 * GIB,
        "memory_allocated_byte_seconds": 400 * GIB,
    }


def test_a_run_of_unknown_use_is_in_neither_side_of_the_ratio():
    assert counters(runs(1) + runs(2, cpu="00:00:00", steps=("",))) == counters(runs(1)) | {"runs": 2}


def test_where_slurm_gathers_no_use_it_is_absent():
    assert counters(runs(cpu="00:00:00", steps=("",))) == {"runs": 1}


def test_a_run_that_was_measured_at_0_wasted_all_it_held():
    found = counters(runs(cpu="00:00:00", steps=("cpu=00:00:00,mem=1M",)))
    assert (found["cpu_used_seconds"], found["cpu_allocated_seconds"]) == (0, 400)


@pytest.mark.parametrize("settings", [{"exclude_pools": ["b*"]}, {"exclude_queues": ["physics"]}])
def test_excluded_runs_are_left_out(settings):
    assert counters(runs(), **settings) == {}


def test_overlapping_windows_hand_over_each_run_once():
    window, first, requeued = started_window(), runs(1), runs(1, end=NOW + 200)
    assert read(window, NOW + 10, first) == [1]
    assert read(window, NOW + 310, first + requeued + runs(2, end=NOW - 5)) == [1, 2]  # 2 arrived late
    assert [read(window, NOW + later, first + requeued) for later in (610, 910, 1210)] == [[], [], []]


def test_a_run_at_the_edge_of_a_window_belongs_to_the_next():
    window = started_window()
    at_the_edge = runs(end=window.next(NOW)[1])
    assert [read(window, now, at_the_edge) for now in (NOW, NOW + 300)] == [[], [1]]


def test_a_run_waits_for_a_step_that_is_still_ending():
    window = started_window()
    assert read(window, NOW + 10, runs(steps=("cpu=00:00:01,mem=1G", ""))) == []
    assert read(window, NOW + 70, runs()) == [1]


def test_a_step_that_never_reports_does_not_lose_its_run():
    window = started_window()
    assert [read(window, NOW + later, runs(steps=("",))) for later in (300, 3600, 3900)] == [[], [1], []]


def test_the_window_stays_open_while_the_controller_holds_records_back():
    window = started_window()
    read(window, NOW + 3600, [], delayed=True)
    assert read(window, NOW + 3900, runs()) == [1]


def test_the_window_moves_on_only_after_a_success(monkeypatch):
    class Database:
        def read(self, name, query):
            if clock[0] == NOW + 3600:
                raise SourceError("slurmdbd is down")
            return Parsed([run for run in runs() if query.window[0] <= run.end <= query.window[1]])

        def cluster_name(self):
            return "test"

    clock = [0]
    monkeypatch.setattr("time.time", lambda: clock[0])
    reader = Poller(Database(), ["accounting"], Config(slow_interval=1))
    found = []
    for clock[0] in (NOW - 100, NOW + 3600, NOW + 7200, NOW + 7500):
        snapshot = reader.read()
        found.append(len(snapshot.accounting) if snapshot.has("accounting") else None)
    assert found == [0, None, 1, 0]
