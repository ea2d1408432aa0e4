"""The controller's clock, which is the only clock of history, counters, ages and events.

Slurm stamps every job and record with it. The agent's host may be ahead or behind, and its clock may be set
at any moment. So the controller's time is taken from the replies that tell it, and carried forward between
them on the monotonic clock, which nobody sets.
"""

import threading
import time
from typing import NamedTuple

_DRIFT = 0.0005  # seconds a second by which two clocks may part; NTP slews no faster
_TICK = 0.01  # Slurm reads the kernel's coarse clock, which can be this much behind


class _Bounds(NamedTuple):
    """The least and the most by which the controller's clock can be ahead of the monotonic one."""

    low: float
    high: float
    measured_at: float


def host_lead() -> float:
    """How far the host's clock is ahead of the monotonic one. It changes only when the clock is set."""
    return time.time() - time.monotonic()


class SlurmClock:
    """The controller's clock. Until a reply has told the controller's time, this gives the host's."""

    def __init__(self, recorded_at: float | None = None) -> None:
        """`recorded_at` holds the clock still, for a replay."""
        self._recorded_at = recorded_at
        self._bounds: _Bounds | None = None
        self._lock = threading.Lock()

    @property
    def is_known(self) -> bool:
        return bool(self._bounds or self._recorded_at)

    def note(self, seconds: int | None, asked_at: float) -> None:
        """Takes in the whole seconds that a reply has just told. `asked_at` is on the monotonic clock."""
        if seconds is None or self._recorded_at:
            return
        with self._lock:
            now = time.monotonic()
            low, high = seconds - now, seconds + 1 + _TICK - asked_at
            if earlier := self._bounds:
                drift = _DRIFT * (now - earlier.measured_at)
                both = max(low, earlier.low - drift), min(high, earlier.high + drift)
                if both[0] <= both[1]:  # otherwise the controller's clock was set, or the host has slept
                    low, high = both
            self._bounds = _Bounds(low, high, now)

    def at(self, moment: float) -> float:
        """The controller's time at a moment of the monotonic clock."""
        if self._recorded_at:
            return self._recorded_at
        lead, bounds = host_lead(), self._bounds
        if bounds and not bounds.low <= lead <= bounds.high:
            lead = bounds.low  # never later than the truth, since a counter cannot take time back
        return moment + lead

    def offset(self, lead: float | None = None) -> int | None:
        """The host's clock less the controller's, now or at an earlier `host_lead`. None if unknown."""
        if not (bounds := self._bounds):
            return None
        lead = host_lead() if lead is None else lead
        return 0 if bounds.low <= lead <= bounds.high else round(lead - (bounds.low + bounds.high) / 2)

    def replay_shift(self) -> float:
        """What moves the times of a recording to now."""
        return time.time() - self._recorded_at if self._recorded_at else 0.0
