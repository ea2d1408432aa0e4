"""A report's connection to Slurm, and its list of what could not be known."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar

from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.nodes import Node
from otel_slurm.model.periods import DatabaseFacts
from otel_slurm.model.snapshot import SourceName
from otel_slurm.slurm.backend import Parsed, PollContext, describe
from otel_slurm.slurm.clock import SlurmClock
from otel_slurm.slurm.period_backend import PeriodBackend
from otel_slurm.slurm.transport import TimedOut
from otel_slurm.support.errors import AgentError, NotOffered, SourceError

Value = TypeVar("Value")

_BACKLOG_CHECKS, _BETWEEN_CHECKS = 20, 0.5
_UNTOLD = DatabaseFacts(False, is_coordinator=True, private_data=None, retention=None, tracks_gpus=None)


class Source:
    """Accounting must answer. The controller only adds to that, so a report also works while it is down."""

    def __init__(self, backend: PeriodBackend, timeout: float) -> None:
        self.backend = backend
        self.unknown: dict[str, str] = {}  # a sentence for each thing that is missing or in doubt
        self.controller_error: str | None = None
        self.backlog = 0  # messages that the controller has not yet handed to slurmdbd
        self._timeout = timeout
        self._clock = SlurmClock()
        self._threads = ThreadPoolExecutor()  # they end when the backend is closed
        self._facts = self.ask_soon(backend.facts)
        try:
            self._read_diag()
        except (SourceError, NotOffered) as error:
            self.controller_error = str(error)
        self.now = int(self._clock.at(time.monotonic()))

    def ask(
        self, query: Callable[[PollContext], Value], timeout: float = 0, most_memory: int | None = None
    ) -> Value:
        """Each query has the whole timeout to itself."""
        try:
            return query(PollContext(timeout or self._timeout, self._clock, most_memory=most_memory))
        except (ValueError, LookupError) as error:
            raise SourceError(f"Slurm's reply is unreadable: {describe(error)}") from None

    def ask_soon(
        self, query: Callable[[PollContext], Value], most_memory: int | None = None
    ) -> Future[Value]:
        return self._threads.submit(self.ask, query, most_memory=most_memory)

    def backlog_drains(self) -> bool:
        """Waits a few seconds for slurmdbd to have every record. A busy controller often holds a few."""
        for _ in range(_BACKLOG_CHECKS):
            self._read_diag()
            if not self.backlog:
                return True
            time.sleep(_BETWEEN_CHECKS)
        return False

    def note(self, subject: str, sentence: str) -> None:
        self.unknown.setdefault(subject, sentence)

    @cached_property
    def facts(self) -> DatabaseFacts:
        try:
            return self._facts.result()
        except (NotOffered, TimedOut) as error:
            raise AgentError(f"a report needs Slurm's accounting, which cannot be read: {error}") from None
        except SourceError as error:
            self.note("settings", f"slurmdbd's settings could not be read: {error}")
            return _UNTOLD

    @cached_property
    def settings(self) -> SlurmSettings:
        return self._from_controller("config") or SlurmSettings()

    @cached_property
    def nodes(self) -> Sequence[Node] | None:
        """As they are today. None if the controller does not show them."""
        return self._from_controller("nodes") or None

    @cached_property
    def account_parents(self) -> Mapping[str, str]:
        return self.ask(self.backend.account_parents)

    @property
    def cluster_name(self) -> str | None:
        return self.backend.cluster_name() or self.settings.name

    def _read_diag(self) -> None:
        """The statistics also tell the controller's time."""
        diag = self.ask(lambda poll: self.backend.read("diag", poll), timeout=self._timeout / 5)
        self.backlog = int(diag.value.stats.get("dbd_agent_queue_size") or 0)

    def _from_controller(self, name: SourceName) -> Any:
        if not self.controller_error:
            try:
                return self.ask(lambda poll: self.backend.read(name, poll)).value
            except (SourceError, NotOffered):
                pass  # whoever needs it says what is unknown without it
        return None


def unreadable_in(found: Parsed[Any]) -> str:
    """Says which rows were left out, if any. The advice to make a recording does not suit a report."""
    return found.shortfalls.get("bad_rows", "").rpartition("; ")[0]
