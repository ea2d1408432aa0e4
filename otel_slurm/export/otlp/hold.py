"""Keeps the backlog from being spent on a destination that refuses everything.

OTLP forbids sending a refused request again, so each attempt with data loses that data. An empty
request loses nothing, and asks first whether the fault is still there.
"""

import gzip
import time

from otel_slurm.export.otlp.sender import DestinationFault

EMPTY_REQUEST = gzip.compress(b"")  # valid for every signal

_LONGEST_PROBING = 1800
_LONGEST_PAUSE = 300


class Hold:
    """Lasts from a DestinationFault until the destination takes a request with data."""

    def __init__(self, interval: float) -> None:
        self.active = False
        self.interval = interval
        self._fault_status = ""
        self._fault_time = 0.0
        self._pause = 0.0
        self._faults_at_longest_pause = 0

    def release(self) -> None:
        self.active = False
        self._pause = 0
        self._faults_at_longest_pause = 0

    def is_confirmed_by(self, probe: DestinationFault) -> bool:
        """Whether a probe's outcome shows that the fault lasts.

        A probe may be refused just for being empty: so only the same status counts, and not for ever.
        """
        is_overdue = time.monotonic() - self._fault_time > _LONGEST_PROBING
        return probe.status == self._fault_status and not is_overdue

    def after_fault(self, fault: DestinationFault) -> float:
        """Notes that a request with data was lost, and returns how long to wait before the next probe.

        A Collector accepts an empty request without asking its backend, so faults may repeat though
        every probe succeeds. Then the pauses double, up to five minutes. After that they get shorter
        again: a Collector also answers 500 for data that is too old, and only quicker attempts get through
        the old part of the queue faster than it ages.
        """
        self._fault_status, self._fault_time = fault.status, time.monotonic()
        if not self.active:
            self.active = True
            return 0
        self._pause = min(max(self.interval, 2 * self._pause), _LONGEST_PAUSE)
        if self._pause < _LONGEST_PAUSE:
            return self._pause
        self._faults_at_longest_pause += 1
        return _LONGEST_PAUSE / self._faults_at_longest_pause
