"""Notices that accounting hides other users' jobs, where slurmdbd does not tell its PrivateData.

That is through slurmrestd, and from Slurm 26.05 by commands too. The sign is that accounting has no record
of jobs which the controller lists, and has long since reported.
"""

import contextlib
import time
from collections.abc import Callable, Collection, Sequence

from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import Run
from otel_slurm.model.scheduler import Diag
from otel_slurm.slurm.backend import PollContext
from otel_slurm.support.errors import NotOffered
from otel_slurm.support.grouping import group_by

Recorded = Callable[[list[Job]], Collection[int]]  # asks accounting which of these jobs it has

PROBE_REPLY = "accounting_probe"
_REMEDY = (
    "accounting has no record of other users' jobs, as when PrivateData in slurmdbd.conf hides them; "
    "grant it with `sacctmgr modify user NAME set AdminLevel=Operator`, or run as SlurmUser"
)
_SECONDS_BETWEEN_PROBES = 300
_COMMITTED_AFTER_SECONDS = 15
_MOST_USERS, _JOBS_PER_USER = 10, 3


class HiddenRecords:
    def __init__(self) -> None:
        self._shown_users: set[str] = set()
        self._lacks_records = False
        self._next_probe = 0.0

    def shortfalls(self, listed: Sequence[Run], recorded: Recorded, poll: PollContext) -> dict[str, str]:
        """`listed` is what accounting has just shown."""
        if not self._shows_others:
            self._shown_users.update(run.user for run in listed)
        if not self._shows_others and time.monotonic() >= self._next_probe:
            with contextlib.suppress(NotOffered):  # by a recording
                self._probe(recorded, poll)
        return {"private_data": _REMEDY} if self._lacks_records and not self._shows_others else {}

    @property
    def _shows_others(self) -> bool:
        """A single user who is shown may be the agent's own."""
        return len(self._shown_users) > 1

    def _probe(self, recorded: Recorded, poll: PollContext) -> None:
        of_users = group_by(_reported_jobs(poll), lambda job: job.spec.user)
        unseen = [jobs for user, jobs in of_users.items() if user not in self._shown_users]
        if sample := [job for jobs in unseen[:_MOST_USERS] for job in jobs[:_JOBS_PER_USER]]:
            found = recorded(sample)
            self._shown_users.update(job.spec.user for job in sample if job.id in found)
            self._lacks_records = any(job.spec.user not in self._shown_users for job in sample)
            self._next_probe = time.monotonic() + _SECONDS_BETWEEN_PROBES


def _reported_jobs(poll: PollContext) -> list[Job]:
    """The jobs whose start the controller has handed to slurmdbd for certain."""
    diag: Diag | None = poll.wait_for("diag", poll.remaining() / 2)
    if not diag or diag.stats.get("dbd_agent_queue_size"):
        return []
    jobs: Sequence[Job] = poll.wait_for("jobs", poll.remaining() / 2) or ()
    return [
        job for job in jobs if job.nodes and job.start and job.start < poll.now - _COMMITTED_AFTER_SECONDS
    ]
