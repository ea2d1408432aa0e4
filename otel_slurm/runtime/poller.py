"""Takes one reading: asks the sources that are due, side by side, and joins their answers."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from otel_slurm.config import Config
from otel_slurm.history.window import AccountingWindow
from otel_slurm.model.snapshot import Shortfall, Snapshot, SourceName, SourceStatus
from otel_slurm.slurm.backend import Backend, Parsed, PollContext, describe
from otel_slurm.slurm.formats.jobs import fill_in_gpu_types
from otel_slurm.slurm.shortfalls import ShortfallFinder
from otel_slurm.support.errors import NotOffered, SourceError

log = logging.getLogger(__name__)

_EVERY_READING: tuple[SourceName, ...] = ("jobs", "nodes", "diag", "ping")
# Transports keep to the deadline themselves. This is for parsing, and for a call stuck in the kernel.
_GRACE = 3


class _Attempt(threading.Thread):
    """One query. A daemon thread, so that a stuck one cannot keep the process from ending."""

    def __init__(self, name: SourceName, read: Callable[[], Parsed[Any]]) -> None:
        super().__init__(name=f"slurm-{name}", daemon=True)
        self._read = read
        self.outcome: Parsed[Any] | Exception = SourceError("the query is stuck, and is left to finish")
        self.duration: float | None = None

    def run(self) -> None:
        began = time.monotonic()
        try:
            self.outcome = self._read()
        except (SourceError, NotOffered) as error:
            error.__traceback__ = error.__context__ = None  # their frames would keep the reply alive
            self.outcome = error
        except Exception as error:
            log.debug("%s failed", self.name, exc_info=True)
            self.outcome = SourceError(f"the reply is unreadable ({type(error).__name__}: {describe(error)})")
        self.duration = time.monotonic() - began


@dataclass
class _SourceState:
    """What is kept of a source between readings."""

    parsed: Parsed[Any] | None = None
    error: SourceError | None = None
    offered: bool = True
    duration: float = 0
    success: float | None = None
    due: float = 0
    stuck: _Attempt | None = None


class Poller:
    def __init__(
        self,
        backend: Backend,
        wanted: Collection[SourceName],
        config: Config,
        name: str | None = None,
        look_back: int = 0,
        recorded_at: float | None = None,
    ) -> None:
        """`look_back` is how far back accounting starts. `recorded_at` holds the clock still for a replay."""
        self.sources = tuple(wanted)
        self._backend = backend
        self._config = config
        self._name = name
        self._name_in_slurm: str | None = None
        self._recorded_at = recorded_at
        self._last = {source_name: _SourceState() for source_name in wanted}
        self._window = AccountingWindow(look_back)
        self._shortfalls = ShortfallFinder()

    def read(self) -> Snapshot:
        wall = time.time()
        now = self._recorded_at or wall
        window = self._window.next(now)
        asked = self._ask_due_sources(now, window)
        last = self._last
        parsed = {name: source.parsed for name, source in last.items() if source.parsed}
        snapshot = Snapshot(
            cluster="",
            time=now,
            clock_offset=wall - now,
            status={name: _status(source) for name, source in last.items() if source.offered},
            **{name: result.value for name, result in parsed.items()},
        )
        self._name_in_slurm = snapshot.config.name or self._name_in_slurm
        snapshot.cluster = self._name or self._name_in_slurm or self._backend.cluster_name() or "unknown"
        if "accounting" in parsed:
            # A controller that does not answer may hold records back too.
            delayed = not snapshot.has("diag") or snapshot.diag.stats.get("dbd_agent_queue_size", 0) > 0
            fresh = "accounting" in asked
            snapshot.accounting = self._window.accept(window, snapshot.accounting, delayed) if fresh else ()
        fill_in_gpu_types(snapshot.jobs, snapshot.nodes)
        reported: list[Shortfall] = [s for name, result in parsed.items() for s in result.shortfalls_of(name)]
        snapshot.shortfalls = [*reported, *self._shortfalls.find(snapshot)]
        for name in last.keys() & _EVERY_READING:
            last[name].parsed = None  # or two job lists would be in memory at once
        return snapshot

    def close(self) -> None:
        self._backend.close()

    def _ask_due_sources(self, now: float, window: tuple[int, int]) -> list[SourceName]:
        attempts: dict[SourceName, _Attempt] = {}

        def wait_for(name: SourceName) -> Any:
            if attempt := attempts.get(name):
                attempt.join(max(0, poll.remaining()))
            outcome = attempt.outcome if attempt else self._last.get(name, _SourceState()).parsed
            return outcome.value if isinstance(outcome, Parsed) else None

        poll = PollContext(self._config.timeout, now, window, wait_for)
        for name, last in self._last.items():
            if last.due <= poll.began and not (last.stuck and last.stuck.is_alive()):
                attempts[name] = _Attempt(name, partial(self._backend.read, name, poll))
        # Those that others wait for start first.
        for name in sorted(attempts, key=lambda name: name not in ("jobs", "config")):
            attempts[name].start()
        for attempt in attempts.values():
            attempt.join(max(0, poll.remaining() + _GRACE))
        for name, attempt in attempts.items():
            self._keep(name, attempt, poll)
        asked = list(attempts)
        attempts.clear()  # they form a cycle with the query, which would hold the jobs until a collection
        return asked

    def _keep(self, name: SourceName, attempt: _Attempt, poll: PollContext) -> None:
        last, outcome = self._last[name], attempt.outcome
        last.stuck = attempt if attempt.is_alive() else None
        last.duration = attempt.duration or poll.timeout
        last.offered = not isinstance(outcome, NotOffered)
        last.parsed = outcome if isinstance(outcome, Parsed) else None
        last.error = outcome if isinstance(outcome, SourceError) else None
        if last.parsed:
            last.success = time.monotonic()
        # A failed source is tried at the next reading. Half an interval absorbs the timer's jitter.
        if name not in _EVERY_READING and not last.error:
            last.due = poll.began + self._config.slow_interval - self._config.interval / 2


def _status(last: _SourceState) -> SourceStatus:
    age = None if last.success is None else time.monotonic() - last.success
    if last.error:
        return SourceStatus(str(last.error), last.duration, age, last.error.remedy)
    return SourceStatus(None, last.duration, age)
