"""A period is read in pieces, and a piece that cannot be read leaves no report."""

import pytest

from otel_slurm.slurm.failures import QueryTooWide
from otel_slurm.slurm.processes import TooMuchMemory
from otel_slurm.slurm.transport import TimedOut
from otel_slurm.support.errors import AgentError, SourceError
from tests.report.accounting import Accounting, MadeUp

DAY = 86400
START, END = 1_750_000_000, 1_750_000_000 + 30 * DAY
STEADY = [MadeUp(START + 200 * number, [60]) for number in range(12_000)]
BURST = [MadeUp(START + 20 * DAY + number, [60]) for number in range(12_000)]


class Failing(Accounting):
    def __init__(self, runs, failure):
        super().__init__(runs)
        self.failure, self.answers = failure, []

    def runs(self, query, poll):
        answer = super().runs(query, poll)
        if "completed" in query.states:
            if error := self.failure(query, len(answer().value), poll):
                raise error
            self.answers.append(len(answer().value))
        return answer


def total(accounting):
    return accounting.report("usage", START, END).tables["usage"].total["cpu_seconds"]


def test_a_piece_holds_about_as_many_runs_as_the_backend_wants():
    accounting = Failing(STEADY, lambda *_: None)
    assert total(accounting) == 60 * 12_000
    assert max(accounting.answers) <= 1100 and len(accounting.answers) < 25


@pytest.mark.parametrize(
    "failure",
    [
        lambda query, runs, poll: runs > 2000 and TooMuchMemory("sacct"),
        lambda query, runs, poll: query.end - query.start > DAY and QueryTooWide("Too wide"),
    ],
)
def test_a_piece_that_is_too_large_is_read_in_smaller_ones(failure):
    accounting = Failing(BURST, failure)
    assert total(accounting) == 60 * 12_000
    assert len(accounting.queries) - len(accounting.answers) <= 8  # a query that fails has cost slurmdbd most


def test_one_timeout_is_tried_again_with_less():
    def slow(query, runs, poll):
        return (
            query.end - query.start > 3 * DAY and query.start < START + 10 * DAY and TimedOut("sacct", poll)
        )

    assert total(Failing(BURST, slow)) == 60 * 12_000


@pytest.mark.parametrize(
    "error", [lambda poll: SourceError("sacct failed"), lambda poll: TimedOut("sacct", poll)]
)
def test_a_piece_that_cannot_be_read_leaves_no_report(error):
    accounting = Failing(STEADY, lambda query, runs, poll: query.end > START + 20 * DAY and error(poll))
    with pytest.raises(
        AgentError, match=r"no report, because accounting could not be read from 2025-07-0.*sacct"
    ):
        total(accounting)
    assert sum(query.end > START + 20 * DAY for query in accounting.queries if query.states[1:]) <= 10
