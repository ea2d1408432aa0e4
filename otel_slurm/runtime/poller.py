"""Takes one snapshot: asks the sources that are due, side by side, and joins their answers.

A reading waits for the jobs and the nodes. Another source that is slow goes on in the background, and a
later reading picks its answer up.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from msgspec import structs

from otel_slurm.config import Config
from otel_slurm.model.runs import AccountingQuery
from otel_slurm.model.snapshot import SOURCES, Snapshot, SourceName, SourceStatus
from otel_slurm.slurm.backend import Backend, Parsed, PollContext, describe
from otel_slurm.slurm.catch_up import read_accounting
from otel_slurm.slurm.clock import SlurmClock
from otel_slurm.slurm.demand import with_demand
from otel_slurm.slurm.held_gpus import with_held_gpus
from otel_slurm.slurm.privacy import PrivacyWatch
from otel_slurm.support.errors import NotOffered, SourceError
from otel_slurm.view.shortfalls import ShortfallFinder

log = logging.getLogger(__name__)

# Transports keep to the deadline themselves. This is for parsing, and for a call stuck in the kernel.
_GRACE = 3
_WAIT_FOR_OTHERS = 3  # seconds after the jobs and nodes are in, and not for a source that was late last time


class _Attempt(threading.Thread):
    """One query. A daemon thread, so that a stuck one cannot keep the process from ending."""

    def __init__(self, name: SourceName, read: Callable[[], Parsed[Any]], timeout: float) -> None:
        super().__init__(name=f"read-{name}", daemon=True)
        self._read: Callable[[], Parsed[Any]] | None = read
        self.began = time.monotonic()
        self.deadline = self.began + timeout + _GRACE
        self.outcome: Parsed[Any] | Exception = SourceError("the query is stuck, and is left to finish")
        self.duration: float | None = None

    def run(self) -> None:
        assert self._read
        try:
            self.outcome = self._read()
        except (SourceError, NotOffered) as error:
            error.__traceback__ = error.__context__ = None  # their frames would keep the reply alive
            self.outcome = error
        except Exception as error:
            log.debug("%s failed", self.name, exc_info=True)
            self.outcome = SourceError(f"the reply is unreadable ({type(error).__name__}: {describe(error)})")
        self._read = None  # it leads to the other attempts, and would keep their job list alive
        self.duration = time.monotonic() - self.began

    def wait(self, until: float) -> None:
        self.join(max(0, min(until, self.deadline) - time.monotonic()))


@dataclass
class _SourceState:
    """What is kept of a source between readings."""

    outcome: Parsed[Any] | Exception | None = None  # None until its first attempt has ended
    duration: float = 0
    success: float | None = None
    due: float = 0
    attempt: _Attempt | None = None  # the one under way
    was_late: bool = False

    def status(self) -> SourceStatus:
        age = None if self.success is None else time.monotonic() - self.success
        if isinstance(self.outcome, SourceError):
            return SourceStatus(str(self.outcome), self.duration, age, self.outcome.remedy)
        return SourceStatus(None, self.duration, age)


class Poller:
    def __init__(
        self,
        backend: Backend,
        wanted: Collection[SourceName],
        config: Config,
        name: str | None = None,
        recorded_at: float | None = None,
        awaited: Collection[SourceName] | None = None,
        backend_settings: object = None,
        privacy: PrivacyWatch | None = None,
    ) -> None:
        """`recorded_at` holds the clock still for a replay. By default a reading waits for every source.

        `backend_settings` is what the backend was made from, for `take_over`.
        """
        self.sources = tuple(wanted)
        self._backend = backend
        self._backend_settings = backend_settings
        self._config = config
        self._name = name
        self._name_in_slurm: str | None = None
        self.clock = SlurmClock(recorded_at)
        self._version: str | None = None  # of Slurm
        self._awaited = set(awaited or ()).intersection(wanted) or set(wanted)
        self._states = {source: _SourceState() for source in wanted}
        self._shortfalls = ShortfallFinder()
        self._unexplained_failures: set[tuple[int, int]] = set()  # runs; windows overlap, and show them again
        self._privacy = privacy or PrivacyWatch()

    def read(self, plan: Callable[[float], AccountingQuery] = lambda _: AccountingQuery()) -> Snapshot:
        """Asks for the sources that are due, and gives the snapshot.

        `plan` gets the time, and says what to ask accounting for.
        """
        fresh = self._collect_finished()  # in the background since the last reading
        poll = self._start_due_sources(plan, just_finished=fresh)
        self._wait(poll)
        fresh |= self._collect_finished()
        fresh |= self._look_for_failed_nodes(poll, fresh)

        outcomes = {name: state.outcome for name, state in self._states.items() if state.outcome}
        parsed = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Parsed)}
        not_offered = frozenset(name for name, outcome in outcomes.items() if isinstance(outcome, NotOffered))
        snapshot = Snapshot(
            cluster="",
            time=poll.now,
            time_is_guessed=not self.clock.is_known and "jobs" not in parsed,
            host_ahead=self.clock.offset(),
            replay_shift=self.clock.replay_shift(),
            status={name: self._states[name].status() for name in outcomes if name not in not_offered},
            fresh=frozenset(fresh),
            not_offered=not_offered,
            pending=frozenset(self._states.keys() - outcomes.keys()),
            **{name: result.value for name, result in parsed.items()},
        )
        if snapshot.has("config"):  # the oldest APIs name the cluster only in its jobs
            self._name_in_slurm = snapshot.config.name or self._backend.cluster_name()
        if any(node.shows_select_linear for node in snapshot.nodes):  # most APIs do not name the plugin
            snapshot.config = structs.replace(snapshot.config, whole_nodes=True)
        snapshot.name_in_slurm = self._name_in_slurm
        snapshot.cluster = self._name or self._name_in_slurm or self._backend.cluster_name() or "unknown"
        snapshot.private_data = self._privacy.update(snapshot)
        reported = [short for name, result in parsed.items() for short in result.shortfalls_of(name)]
        for complete in (with_held_gpus, with_demand):
            jobs = complete(snapshot)
            snapshot.jobs = jobs.value
            reported += jobs.shortfalls_of("jobs")
        known = {(short.source, short.reason) for short in reported}
        found = [
            short for short in self._shortfalls.find(snapshot) if (short.source, short.reason) not in known
        ]
        snapshot.shortfalls = [*reported, *found]
        self._release(parsed)
        return snapshot

    def take_over(self, previous: "Poller") -> None:
        """Keeps the backend if its settings are the same, for it remembers pauses, rows and GPUs' energy."""
        if not self.keeps_backend_of(previous):
            previous.close()
            return
        self._backend, self.clock, self._version = previous._backend, previous.clock, previous._version
        self._name_in_slurm, self._shortfalls = previous._name_in_slurm, previous._shortfalls
        self._privacy = previous._privacy
        for name in self._states.keys() & previous._states.keys():
            self._states[name] = replace(previous._states[name], due=0)

    def keeps_backend_of(self, previous: "Poller") -> bool:
        return self._backend_settings == previous._backend_settings

    def close(self) -> None:
        self._backend.close()

    def _release(self, parsed: Mapping[SourceName, Parsed[Any]]) -> None:
        """Forgets the large answers, so that two job lists are never in memory at once."""
        for name in parsed:
            if SOURCES[name].essential:
                self._states[name].outcome = None
        if "accounting" in parsed:
            self._states["accounting"].outcome = Parsed(None, parsed["accounting"].shortfalls)

    def _start_due_sources(
        self, plan: Callable[[float], AccountingQuery], just_finished: Collection[SourceName]
    ) -> PollContext:
        attempts: dict[SourceName, _Attempt] = {}
        earlier = {name: state.outcome for name, state in self._states.items() if self._is_slow(name)}

        def value_of(name: SourceName, seconds: float = math.inf) -> Any:
            if attempt := attempts.get(name):
                attempt.join(max(0, min(seconds, poll.remaining())))
            outcome = attempt.outcome if attempt else earlier.get(name)
            return outcome.value if isinstance(outcome, Parsed) else None

        def start(names: Collection[SourceName], poll: PollContext) -> None:
            for name in names:
                attempts[name] = _Attempt(name, partial(self._ask, name, poll), poll.remaining())
                self._states[name].attempt = attempts[name]
            # Those that others wait for start first.
            for name in sorted(names, key=lambda name: (name != "config", name != "diag", name != "jobs")):
                attempts[name].start()

        poll = PollContext(self._config.timeout, self.clock, wait_for=value_of)
        due = [name for name in self._states if self._is_due(name, poll, just_finished)]
        start([name for name in due if not SOURCES[name].from_accounting], poll)
        if planned := [name for name in due if SOURCES[name].from_accounting]:
            poll.wait_for_clock()
            poll = replace(poll, accounting=plan(poll.now))
            start(planned, poll)
        return poll

    def _is_due(self, name: SourceName, poll: PollContext, just_finished: Collection[SourceName]) -> bool:
        state = self._states[name]
        # A late answer is used before the source is asked again. A late failure need not be.
        has_unused_answer = name in just_finished and isinstance(state.outcome, Parsed)
        return state.due <= poll.began and not state.attempt and not has_unused_answer

    def _is_slow(self, name: SourceName) -> bool:
        return SOURCES[name].is_slow(self._version)

    def _ask(self, name: SourceName, poll: PollContext) -> Parsed[Any]:
        if name == "accounting":
            return read_accounting(self._backend, poll, self._catch_up_seconds)
        return self._backend.read(name, poll)

    @property
    def _catch_up_seconds(self) -> float:
        """How long a reading may spend on catching up. slurmdbd gets most of the interval to itself."""
        return min(self._config.interval / 4, self._config.timeout / 2)

    def _wait(self, poll: PollContext) -> None:
        for name, state in self._states.items():
            if state.attempt and name in self._awaited:
                state.attempt.wait(until=state.attempt.deadline)
        until = time.monotonic() + _WAIT_FOR_OTHERS
        accounting = self._states.get("accounting")
        is_catching_up = poll.accounting.catch_up_to > poll.accounting.end
        # An answer that came late would leave the next reading without a query. A failing one is no progress.
        if is_catching_up and accounting and accounting.attempt and not accounting.status().error:
            accounting.attempt.wait(poll.began + self._catch_up_seconds + _WAIT_FOR_OTHERS)
        for state in self._states.values():
            if state.attempt and not state.was_late:
                state.attempt.wait(until)
                state.was_late = state.attempt.is_alive()

    def _look_for_failed_nodes(self, poll: PollContext, fresh: Collection[SourceName]) -> set[SourceName]:
        """Reads the outages out of turn if a run has lost one of its nodes, and Slurm has not said which."""
        outages = self._states.get("outages")
        accounted = self._states["accounting"].outcome if "accounting" in fresh else None
        if not (outages and isinstance(accounted, Parsed) and accounted.value):
            return set()
        before = self._unexplained_failures
        self._unexplained_failures = {
            (run.id, run.submit)
            for run in accounted.value.runs
            if run.state == "node_fail" and not run.failed_node and run.resources.get("node", 1) > 1
        }
        is_resting = "outages" not in fresh and not outages.attempt and isinstance(outages.outcome, Parsed)
        if not is_resting or self._unexplained_failures <= before or poll.remaining() <= 0:
            return set()
        outages.attempt = _Attempt("outages", partial(self._ask, "outages", poll), poll.remaining())
        outages.attempt.start()
        outages.attempt.wait(time.monotonic() + _WAIT_FOR_OTHERS)
        return self._collect_finished()

    def _collect_finished(self) -> set[SourceName]:
        """Returns the sources that have a new outcome."""
        finished = set()
        for name, state in sorted(self._states.items(), key=lambda item: item[0] != "config"):
            attempt = state.attempt
            if attempt and not (attempt.is_alive() and time.monotonic() < attempt.deadline):
                self._keep_outcome(name, state, attempt)
                finished.add(name)
        return finished

    def _keep_outcome(self, name: SourceName, state: _SourceState, attempt: _Attempt) -> None:
        is_stuck = attempt.is_alive()
        state.outcome = attempt.outcome
        state.duration = attempt.duration or self._config.timeout
        state.attempt = attempt if is_stuck else None
        state.was_late = state.was_late and state.duration > _WAIT_FOR_OTHERS
        if (
            isinstance(state.outcome, Parsed)
            and attempt.began + state.duration > attempt.deadline
            and name in self._awaited
        ):
            state.outcome = SourceError("the answer came too late")  # it would pass for the present
        if isinstance(state.outcome, Parsed):
            state.success = attempt.began + state.duration
            if name == "config":
                self._version = state.outcome.value.version
        # A failed source is tried at the next reading. Half an interval absorbs the timer's jitter.
        is_slow = self._is_slow(name) or isinstance(state.outcome, NotOffered)
        if is_slow and not isinstance(state.outcome, SourceError) and not SOURCES[name].essential:
            state.due = attempt.began + self._config.slow_interval - self._config.interval / 2
