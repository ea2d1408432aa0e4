"""Finds the job that a row gave in the last list."""

from array import array

from otel_slurm.model.jobs import Job

_LOOK_AHEAD = 64
_SIGNPOST_EVERY = 32


class KnownRows:
    """One list's jobs and the fingerprints of their rows, in squeue's order.

    That order hardly changes, so a row is looked for just after the last one found, and then among the
    signposts. A row that is missed is only parsed again. A dictionary of all would take ten times the memory.
    """

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.fingerprints = array("q")
        self._signposts: dict[int, int] = {}  # the positions of some fingerprints
        self._next = 0

    def add(self, fingerprint: int, job: Job) -> None:
        self.fingerprints.append(fingerprint)
        self.jobs.append(job)

    def rewind(self) -> None:
        """Before the first `find` for a list."""
        positions = range(0, len(self.jobs), _SIGNPOST_EVERY)
        self._signposts, self._next = {self.fingerprints[position]: position for position in positions}, 0

    def find(self, fingerprint: int) -> Job | None:
        try:
            position = self.fingerprints.index(fingerprint, self._next, self._next + _LOOK_AHEAD)
        except ValueError:
            if fingerprint not in self._signposts:
                return None
            position = self._signposts[fingerprint]
        self._next = position + 1
        return self.jobs[position]
