"""Running jobs' use, from sstat's answers."""

import pytest

from otel_slurm.model.runs import StepUsage
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.commands.backend import Caller, CommandBackend
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import NotOffered, SourceError
from tests.support.readings import GIB, NOW, Families, job

USAGE = "slurm_job_resource_usage"
SACCT_HEADER = "JobIDRaw|State|Start|End|ElapsedRaw|AllocTRES|TotalCPU|TRESUsageInTot"
UNREACHABLE = "sstat: error: problem getting step_layout for StepId=2.batch: Communication connection failure"


class Sstat:
    def __init__(self, *rows, stderr="", sacct=None):
        self._body, self._stderr = "\n".join(["JobID|TRESUsageInTot", *rows, ""]).encode(), stderr
        self._sacct = sacct

    def ask(self, name, request, query):
        if request[0] == "sacct":
            if self._sacct is None:
                raise NotOffered("accounting storage is disabled")
            return Reply(request, int(not self._sacct), "\n".join([SACCT_HEADER, *self._sacct]).encode())
        self.request = request
        return Reply(request, 0, self._body, self._stderr)

    def read(self, jobs=None, most=200):
        jobs = jobs or [job(1, "running"), job(2, "running")]
        source = CommandBackend(self, Caller(0), user_names=False, max_usage_jobs=most)
        return source.read("usage", PollContext(30, wait_for=lambda _: jobs))


def test_cpus_are_the_mean_since_the_start_and_then_since_the_last_measurement():
    families = Families(enable=["usage"])

    def usage(later, steps):
        page = families(NOW + later, jobs=[job(1, "running", elapsed=1000 + later)], usage=steps)
        return page.by(USAGE, "resource_type")

    first = [StepUsage(1, "batch", 500, GIB)]
    assert usage(0, first) == usage(60, first) == {"cpu": 0.5, "memory": GIB}
    second = [StepUsage(1, "batch", 800, GIB), StepUsage(1, "0", 600, 2 * GIB)]
    assert usage(300, second) == {"cpu": 3, "memory": 3 * GIB}


def test_a_job_that_was_not_measured_is_not_filled_from_its_allocation():
    assert Families(enable=["usage"])(jobs=[job(1, "running")], usage=[]).total(USAGE) is None


def test_an_array_cannot_get_past_the_cap_by_its_own_id():
    sstat = Sstat("8.batch|cpu=00:00:01,mem=1024")
    sstat.read([job(id, "running", array_id=7) for id in range(7, 100)], most=2)
    assert "--jobs=8,9" in sstat.request


def test_a_node_that_does_not_answer_makes_the_numbers_incomplete():
    parsed = Sstat("1.batch|cpu=00:00:01,mem=1024", stderr=UNREACHABLE).read()
    assert (len(parsed.value), list(parsed.shortfalls)) == (1, ["usage_partial"])
    with pytest.raises(SourceError, match="Communication connection failure"):
        Sstat(stderr=UNREACHABLE).read()


def test_allocations_without_a_step_are_no_fault():
    parsed = Sstat(stderr="sstat: error: No steps running for job 1").read()
    assert (parsed.value, parsed.shortfalls) == ([], {})


def test_steps_without_any_measurement_name_the_setting():
    with pytest.raises(SourceError, match="JobAcctGatherType"):
        Sstat("1.batch|", "2.batch|").read()


def test_steps_that_have_ended_add_their_cpu_time_and_no_memory():
    sacct = [
        f"1|RUNNING|{NOW}|Unknown|100|cpu=4,node=1|00:00:00|",
        f"1.batch|RUNNING|{NOW}|Unknown|100||00:00:00|",
        f"1.0|COMPLETED|{NOW}|{NOW + 50}|50||00:00:00|cpu=00:00:40,mem=1G",
        f"1.1|COMPLETED|{NOW + 50}|{NOW + 99}|49||00:30.500|cpu=00:00:30,mem=1G",
        f"2|REQUEUED|{NOW}|{NOW + 9}|9|cpu=4,node=1|00:09.000|",
        f"2.0|COMPLETED|{NOW}|{NOW + 9}|9||00:09.000|cpu=00:00:09,mem=1G",
    ]
    parsed = Sstat("1.batch|cpu=00:00:01,mem=1024", "1.1|cpu=00:00:29,mem=1024", sacct=sacct).read()
    assert not parsed.shortfalls
    assert set(parsed.value) == {
        StepUsage(1, "batch", 1, 1024),
        StepUsage(1, "0", 40, 0),
        StepUsage(1, "1", 30.5, 0),
    }


@pytest.mark.parametrize(("step", "sacct", "flagged"), [(0, None, False), (3, None, True), (0, [], True)])
def test_ended_steps_that_accounting_cannot_give_are_flagged(step, sacct, flagged):
    parsed = Sstat(f"1.{step}|cpu=00:00:01,mem=1024", sacct=sacct).read()
    assert list(parsed.shortfalls) == ["usage_lacks_steps"] * flagged


@pytest.mark.parametrize(
    ("used", "known"),
    [
        ("cpu=213503982334-14:25:51,mem=1024", {"memory": 2048}),
        ("cpu=00:00:50,mem=18446744073709551616", {"cpu": 1}),
        ("cpu=00:00:50,mem=NONE", {"cpu": 1}),
    ],
)
def test_only_a_wrapped_figure_is_left_out(used, known):
    parsed = Sstat(f"1.0|{used}", "1.batch|cpu=00:00:50,mem=1024").read()
    page = Families(enable=["usage"])(jobs=[job(1, "running", elapsed=100)], usage=parsed.value)
    assert (page.by(USAGE, "resource_type"), list(parsed.shortfalls)) == (known, ["usage_impossible"])


def test_a_step_counts_once_when_its_record_comes_late():
    families, batch = Families(enable=["usage"]), StepUsage(1, "batch", 0, GIB)
    measurements = [[batch, StepUsage(1, "0", 100, GIB)], [batch], [batch, StepUsage(1, "0", 150, 0)]]
    pages = [
        families(NOW + 100 * n, jobs=[job(1, "running", elapsed=100 + 100 * n)], usage=steps)
        for n, steps in enumerate(measurements)
    ]
    assert [page.total(USAGE, resource_type="cpu") for page in pages] == [1, 0, 0.5]
