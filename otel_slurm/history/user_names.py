"""Keeps out of the state file the users' names that nothing needs.

A run that is loaded without its user gets the name again from the job list or from its record.
"""

from collections.abc import Callable

from msgspec.structs import replace

from otel_slurm.history.endings import Undecided
from otel_slurm.history.followed import FollowedRun
from otel_slurm.model.nodes import Outage
from otel_slurm.model.runs import Run
from otel_slurm.state.tables import Tables


def save_only_needed_names(tables: Tables, needs_user: Callable[[Run], bool], needs_set_by: bool) -> None:
    """Makes the tables save only the users' names that are needed.

    Also takes the others out of the rows that were saved before, even if history is off now.
    """

    def of_run(run: Run) -> Run:
        if run.cancelled_by:  # only the event of its end names that user, and that is made from the record
            run = replace(run, cancelled_by=None)
        return replace(run, user="") if run.user and not needs_user(run) else run

    def of_followed(followed: FollowedRun) -> FollowedRun:
        earlier = tuple(replace(part, run=of_run(part.run)) for part in followed.earlier)
        return replace(followed, run=of_run(followed.run), earlier=earlier)

    def of_outages(outages: list[Outage]) -> list[Outage]:
        return outages if needs_set_by else [replace(outage, set_by=None) for outage in outages]

    tables.open("open_runs", int, FollowedRun).redact_with(of_followed)
    tables.open("unconfirmed_runs", int, list[FollowedRun]).redact_with(
        lambda runs: [*map(of_followed, runs)]
    )
    tables.open("undecided_runs", int, Undecided).redact_with(lambda row: replace(row, run=of_run(row.run)))
    tables.open("outages", str, list[Outage]).redact_with(of_outages)


def restore_user(followed: FollowedRun, user: str) -> None:
    """Gives the user's name back to a run that was saved without it."""
    followed.run = replace(followed.run, user=user)
    followed.earlier = tuple(replace(part, run=replace(part.run, user=user)) for part in followed.earlier)
