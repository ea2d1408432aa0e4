"""Running jobs' use, from sstat's answers."""

import pytest

from otel_slurm.model.runs import StepUsage
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.commands.backend import Caller, CommandBackend
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError
from tests.support.readings import GIB, NOW, Families, job

USAGE = "slurm_job_resource_usage"
UNREACHABLE = "sstat: error: problem getting step_layout for StepId=2.batch: Communication connection failure"


class Sstat:
    def __init__(self, *rows, stderr=""):
        self._body, self._stderr = "\n".join(["JobID|TRESUsageInTot", *rows, ""]).encode(), stderr

    def ask(self, name, request, query):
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
