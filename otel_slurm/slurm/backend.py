"""A backend answers for each source (jobs, nodes, ...), by Slurm's commands or by slurmrestd."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from otel_slurm.model.runs import AccountingQuery
from otel_slurm.model.snapshot import Shortfall, SourceName
from otel_slurm.slurm.clock import SlurmClock
from otel_slurm.support.errors import SourceError
from otel_slurm.support.text import one_line

Row = TypeVar("Row")
Value = TypeVar("Value")

_WAIT_FOR_FIRST_TIME = 2  # seconds for each source; one that hangs must not hold up the others


@dataclass(frozen=True)
class PollContext:
    """What all the queries of one reading share, above all their deadline."""

    timeout: float
    clock: SlurmClock = field(default_factory=SlurmClock)
    accounting: AccountingQuery = field(default_factory=AccountingQuery)
    # Another source's value; None if it failed. A second argument is the most seconds to wait.
    wait_for: Callable[..., Any] = lambda *_: None
    began: float = field(default_factory=time.monotonic)
    most_memory: int | None = None  # a command that takes more bytes is ended

    @property
    def now(self) -> float:
        """When the reading began, on the controller's clock."""
        return self.clock.at(self.began)

    def note_time(self, seconds: int | None) -> None:
        """Sets the clock by the controller's time in a reply that has just arrived."""
        self.clock.note(seconds, self.began)

    def wait_for_clock(self, seconds: float = 0) -> None:
        """Gives the sources that tell the controller's time so long, and longer while it is unknown."""
        self.wait_for("diag", seconds)
        for source in ("config", "diag"):
            if not self.clock.is_known:
                self.wait_for(source, min(_WAIT_FOR_FIRST_TIME, self.timeout / 5))

    def remaining(self) -> float:
        return self.began + self.timeout - time.monotonic()


@dataclass
class Parsed(Generic[Value]):
    value: Value
    shortfalls: dict[str, str] = field(default_factory=dict)  # reason to remedy

    def shortfalls_of(self, source: str) -> list[Shortfall]:
        return [Shortfall(source, reason, remedy) for reason, remedy in self.shortfalls.items()]


Unparsed = Callable[[], Parsed[Value]]  # a reply that has arrived; calling it parses it


class Backend(Protocol):
    def read(self, name: SourceName, poll: PollContext) -> Parsed[Any]:
        """The value of the Snapshot field `name`. Raises SourceError or NotOffered."""

    def cluster_name(self) -> str | None:
        """The name as far as it is known without Slurm's configuration."""

    def close(self) -> None: ...


def parse_rows(
    rows: Iterable[Row],
    parse: Callable[[Row], Value | None],
    all_may_be_bad: bool = False,
) -> Parsed[list[Value]]:
    """An unreadable row costs that row only. `parse` gives None for a row that is not wanted.

    If no row is readable that is an error, unless `all_may_be_bad`: history must get past such a row.
    """
    values = []
    total = bad = 0
    problem = ""
    for row in rows:
        total += 1
        try:
            value = parse(row)
        except (ValueError, LookupError) as error:
            bad += 1
            problem = problem or f"row {total}: {describe(error)}"
        else:
            if value is not None:
                values.append(value)
    if bad and bad == total and not all_may_be_bad:
        raise SourceError(f"none of the reply's {total} rows is readable; {problem}")
    remedy = f"left out {bad} of {total} rows ({problem}); report it with `otel-slurm record --anonymize`"
    return Parsed(values, {"bad_rows": remedy} if bad else {})


def joined(first: Parsed[list[Value]], second: Parsed[list[Value]]) -> Parsed[list[Value]]:
    """Joins two answers. Where both fall short for the same reason, the first one's remedy stays."""
    return Parsed(first.value + second.value, second.shortfalls | first.shortfalls)


def describe(error: Exception) -> str:
    return one_line(f"{error} is missing" if isinstance(error, KeyError) else str(error), 120)
