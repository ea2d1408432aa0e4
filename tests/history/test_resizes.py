"""A job whose size changes between two readings, however far apart those are."""

import pytest

from otel_slurm.model.runs import AccountedRuns
from otel_slurm.model.scheduler import Diag
from otel_slurm.state.file import StateFile
from tests.history.test_runs import ENDINGS, TIME, record, running
from tests.support.readings import NOW, Families, job


def listed(at, cpus, suspended_for=0, state="running"):
    times = {"submit": NOW, "eligible": NOW, "start": NOW, "elapsed": at - NOW - suspended_for}
    return job(1, state, resources={"cpu": cpus, "node": 1}, **times)


def part(start, end, cpus, state="resizing", **more):
    return record(state, submit=NOW + start, start=NOW + start, end=NOW + end, cpus=cpus, **more)


@pytest.mark.parametrize("origin", [-1, 20])
@pytest.mark.parametrize(
    "parts, cpus, suspended_for, state",
    [
        ([part(0, 100, 8)], 4, 0, "running"),
        ([part(0, 100, 8)], 16, 0, "running"),
        ([part(0, 100, 8), part(100, 250, 6)], 2, 0, "running"),
        ([part(0, 100, 8, elapsed=70)], 4, 30, "running"),
        ([part(0, 100, 8)], 4, 200, "running"),
        ([part(0, 100, 8)], 4, 200, "suspended"),
    ],
)
def test_while_the_agent_is_stopped(tmp_path, origin, parts, cpus, suspended_for, state):
    file = StateFile(tmp_path)
    families = Families(state=file)
    for at in (NOW + origin, NOW + 30, NOW + 60):
        families(at, jobs=[listed(at, 8)] if at > NOW else [], accounting=[], diag=Diag())
    recorded = sum(run.elapsed * run.resources["cpu"] for run in parts) - 8 * max(0, origin)
    recorded_for = sum(run.elapsed for run in parts)

    for at in (NOW + 500, NOW + 560):  # with a restart before each
        if state == "suspended" and at > NOW + 500:
            suspended_for += 60
        now = listed(at, cpus, suspended_for, state)
        page = Families(state=file)(at, jobs=[now], accounting=parts, diag=Diag())
        assert page.total(TIME, resource_type="cpu") == recorded + cpus * (now.elapsed - recorded_for)

    rest = now.elapsed + 10 - recorded_for
    last = part(parts[-1].end - NOW, 570, cpus, "completed", elapsed=rest)
    page = Families(state=file)(NOW + 620, jobs=[], accounting=[*parts, last], diag=Diag())
    assert page.total(TIME, resource_type="cpu") == recorded + cpus * rest


def test_without_accounting_the_moment_is_unknown_and_flagged():
    families = Families(history="readings")
    families(NOW + 10, jobs=[running(NOW + 10, cpus=8)])
    page = families(NOW + 70, jobs=[running(NOW + 70, cpus=4)])
    assert page.total("slurm_agent_source_incomplete", reason="partial_runs") == 1


def test_one_list_that_shows_too_little_time_is_not_believed_for_good():
    families = Families()
    for at, suspended_for in ((0, 0), (60, 0), (120, 100), (180, 0)):
        page = families(NOW + at, jobs=[listed(NOW + at, 1, suspended_for)])
    assert page.total(TIME, resource_type="cpu") == 180


def without_resizes_in_windows(families):
    """As slurmrestd before v0.0.40, which gives those records only when it is asked by id."""
    read = families.monitor.poller.read

    def read_as_old_api(plan):
        snapshot = read(plan)
        query, runs = snapshot.accounting[:2]
        shown = [run for run in runs if run.state != "resizing" or run.id in query.job_ids]
        snapshot.accounting = AccountedRuns(query, shown, has_earlier_runs=False)
        return snapshot

    families.monitor.poller.read = read_as_old_api
    return families


@pytest.mark.parametrize("goes_on_at", [2000, 4000])
def test_an_old_api_is_asked_by_id_for_the_earlier_sizes(goes_on_at):
    families = without_resizes_in_windows(Families())
    for at in (NOW - 1, NOW + 30, NOW + 60):
        families(at, jobs=[listed(at, 8)] if at > NOW else [], accounting=[], diag=Diag())
    parts = [part(0, 100, 8), part(100, 3000, 4), part(3000, 3900, 2, "completed")]
    for at in range(NOW + goes_on_at, NOW + 5000, 60):
        jobs = [listed(at, 4 if at < NOW + 3000 else 2)] if at < NOW + 3900 else []
        page = families(at, jobs=jobs, accounting=[run for run in parts if run.end <= at], diag=Diag())
        if at == NOW + 2060:
            assert page.total(TIME, resource_type="cpu") == 8 * 100 + 4 * 1960
    assert page.total(TIME, resource_type="cpu") == 8 * 100 + 4 * 2900 + 2 * 900
    assert (page.total(ENDINGS), page.total("slurm_job_wait_duration_seconds_count")) == (1, 1)
    assert page.total("slurm_agent_source_incomplete") is None
