"""Where history stands in time. It is saved with every reading.

Nothing before the *origin* is counted. What ended before the *horizon* is forgotten, and ignored if a source
still shows it. Every record that ended before *accounted_until* has been read.
"""

from msgspec import Struct

from otel_slurm.model.runs import Run

REMEMBER_SECONDS = 600  # how far the horizon stays behind both sources
_TOLERANCE = 5  # seconds by which two estimates of the controller's time may differ


class _Repeat(Struct):
    """A stretch of time that the controller's clock passes twice, if it was that clock which was set back."""

    start: int
    end: int
    highest_id: int  # of the jobs that there were in the first pass


class Position(Struct):
    origin: int
    accounted_until: int
    horizon: int = 0
    last_listing: int | None = None
    has_read_accounting: bool = False
    repeat: _Repeat | None = None

    @property
    def latest(self) -> int:
        return max(self.origin, self.accounted_until, self.last_listing or 0)

    def is_ahead_of(self, now: int) -> bool:
        """Whether history has reached a time that is still to come.

        Then the controller's clock was set back, or an earlier agent went by a host's clock that was ahead.
        """
        return self.latest > now + _TOLERANCE

    def set_back(self, now: int, highest_id: int) -> bool:
        """Moves back to `now`, as far as it can without counting a run again. False if runs may be missed."""
        resume = min(now, self.last_listing or now)
        self.origin = min(self.origin, resume)
        self.last_listing = self.last_listing and resume
        is_remembered = self.horizon <= resume
        if not is_remembered:
            self.repeat = _Repeat(now, self.accounted_until, highest_id)
            self.horizon = resume
        self.accounted_until = min(self.accounted_until, max(self.horizon, self.origin))
        return is_remembered

    def has_passed(self, record: Run) -> bool:
        """Whether a run that no job list has shown is from before the origin, or may have counted already."""
        end, repeat = record.end or 0, self.repeat
        is_of_first_pass = repeat and repeat.start < end <= repeat.end and record.id <= repeat.highest_id
        return end < max(self.origin, self.horizon) or bool(is_of_first_pass)
