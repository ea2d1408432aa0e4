"""A family: metric declarations, the functions that give their points, and what those are given."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

from otel_slurm.config import Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.counters import CounterStore
from otel_slurm.engine.series import DeclaredMetric, Foldable, Item, Point
from otel_slurm.history.changes import Changes
from otel_slurm.model.delivery import AgentStatus
from otel_slurm.model.snapshot import Shortfall, SourceName
from otel_slurm.view.cluster import ClusterView

State = TypeVar("State")


@dataclass(frozen=True)
class FamilyContext:
    """What a family's function is given. It lacks the pools, queues and users that the settings exclude."""

    view: ClusterView  # the cluster as it is now
    changes: Changes  # what happened since the last reading
    counters: CounterStore
    memory: dict[type, Any]  # see `remembered`
    agent: AgentStatus | None  # None in a single reading, and in the library
    shortfalls: Sequence[Shortfall]

    @property
    def settings(self) -> ClusterSettings:
        return self.view.settings

    def remembered(self, kind: type[State]) -> State:
        """The one object of this class that lasts from reading to reading, until a reload."""
        if kind not in self.memory:
            self.memory[kind] = kind()
        state: State = self.memory[kind]
        return state


class FamilyReport(NamedTuple):
    """How one family fared in a reading."""

    series: int
    folded: int  # queues, users, nodes or jobs that have no series of their own
    failed: bool = False  # a function of it raised, so it has no series


Produce = TypeVar("Produce", bound=Callable[[FamilyContext], Iterable[Item]])
Report = TypeVar("Report", bound=Callable[[Mapping[str, FamilyReport]], Iterable[Point]])
Unused = Callable[[Config], Iterable[DeclaredMetric]]


@dataclass(frozen=True)
class Producer:
    """A function of a family that makes points out of a snapshot."""

    function: Callable[[FamilyContext], Iterable[Item]]
    needs: tuple[SourceName, ...]  # without one of these it does not run, and its metrics are absent
    turns_on: tuple[SourceName, ...]  # the sources that the agent reads for its sake
    gives: frozenset[DeclaredMetric] = frozenset()  # see Family.metrics_of


@dataclass(frozen=True)
class Reporter:
    """A function of a family that makes points about all the families, after the budget has been spent."""

    function: Callable[[Mapping[str, FamilyReport]], Iterable[Point]]
    gives: frozenset[DeclaredMetric]

    @property
    def series_per_family(self) -> int:
        """How many series it gives for each family. The budget keeps that room free."""
        return len(self.gives)


@dataclass(eq=False)
class Family:
    """The metrics of one subject, which are turned on and off together."""

    name: str
    summary: str
    role: Literal["default", "optional", "profile"] = "default"
    user_names: bool = False  # it needs users' names, which cost a look-up each, and not only their ids
    lists_users: bool = False  # it needs their names only to leave out the users of other accounts
    history: bool = False  # it counts what happened between readings
    steps: bool = False  # it needs the runs' use of CPU and memory, which only accounting has
    per_account: bool = False  # a few series for each account, which the budget keeps longer than detail
    metrics: list[DeclaredMetric] = field(default_factory=list)
    producers: list[Producer] = field(default_factory=list)
    reporters: list[Reporter] = field(default_factory=list)
    find_unused: Unused = lambda _: ()

    def gauge(self, name: str, unit: str, attributes: Sequence[str], description: str) -> DeclaredMetric:
        """Declares a gauge whose absence means unknown, such as an age or a limit."""
        return self._declare(name, "gauge", unit, attributes, description)

    def amount(self, name: str, unit: str, attributes: Sequence[str], description: str) -> DeclaredMetric:
        """Declares a gauge whose absence means 0, such as a count of jobs. That 0 is sent once."""
        return self._declare(name, "gauge", unit, attributes, description, final_zero=True)

    def info(self, name: str, attributes: Sequence[str], description: str) -> DeclaredMetric:
        """Declares a gauge of 1 that has further attributes, which the settings name."""
        return self._declare(name, "gauge", "", attributes, description, open_ended=True)

    def counter(
        self,
        name: str,
        unit: str,
        attributes: Sequence[str],
        description: str,
        *,
        is_float: bool = False,
        needs_two_readings: bool = False,
    ) -> DeclaredMetric:
        """Declares a total that `context.counters` keeps. DeclaredMetric explains the options."""
        return self._declare(
            name,
            "counter",
            unit,
            attributes,
            description,
            is_float=is_float,
            needs_two_readings=needs_two_readings,
        )

    def histogram(
        self, name: str, attributes: Sequence[str], bounds: tuple[int, ...], description: str
    ) -> DeclaredMetric:
        """Declares a histogram of seconds."""
        return self._declare(name, "histogram", "s", attributes, description, bounds=bounds)

    def reads(
        self,
        *needs: SourceName,
        also: tuple[SourceName, ...] = (),
        turn_on: bool = True,
        gives: Iterable[DeclaredMetric] = (),
    ) -> Callable[[Produce], Produce]:
        """Registers a function that runs when all of `needs` were read.

        The sources in `also` are read too, but the function runs without them. With `turn_on=False` no
        source is read for this function, which then runs only if another family asks for its sources.

        It does not run, and turns on no source, when all that it `gives` is off. Without `gives` it is
        taken to give all that no other function of the family lists.
        """

        def register(function: Produce) -> Produce:
            self.producers.append(
                Producer(function, needs, (*needs, *also) if turn_on else (), frozenset(gives))
            )
            return function

        return register

    def reports(self, *gives: DeclaredMetric) -> Callable[[Report], Report]:
        """Registers a function that turns each family's FamilyReport into one series of each metric."""

        def register(function: Report) -> Report:
            self.reporters.append(Reporter(function, frozenset(gives)))
            return function

        return register

    def unused(self, function: Unused) -> Unused:
        """Registers a function that tells which metrics the settings have no use for. They are off."""
        self.find_unused = function
        return function

    def metrics_of(self, producer: Producer) -> frozenset[DeclaredMetric]:
        """The metrics that the function lists in `gives`, or else all that no other function lists."""
        listed = [other.gives for other in self.producers] + [other.gives for other in self.reporters]
        return producer.gives or frozenset(self.metrics).difference(*listed)

    def _declare(
        self, name: str, kind: Any, unit: str, attributes: Sequence[str], description: str, **traits: Any
    ) -> DeclaredMetric:
        self.metrics.append(
            DeclaredMetric(self.name, name, kind, unit, tuple(attributes), description, **traits)
        )
        return self.metrics[-1]


def without_metrics(family: Family, unwanted: Collection[DeclaredMetric]) -> Family:
    """The family without the metrics that are turned off, so that they cost neither queries nor series."""
    off = frozenset(family.metrics).intersection(unwanted)
    if not off:
        return family
    producers = [
        replace(producer, function=_filtered(producer.function, off))
        for producer in family.producers
        if family.metrics_of(producer) - off
    ]
    reporters = [
        replace(reporter, function=_filtered(reporter.function, off), gives=reporter.gives - off)
        for reporter in family.reporters
    ]
    metrics = [metric for metric in family.metrics if metric not in off]
    return replace(family, metrics=metrics, producers=producers, reporters=reporters)


def _filtered(function: Callable[..., Iterable[Item]], off: frozenset[DeclaredMetric]) -> Callable[..., Any]:
    """Wraps a family's function, so that it gives no point of the metrics that are off."""

    def items(*arguments: Any) -> Iterator[Item]:
        for item in function(*arguments):
            if isinstance(item, Foldable):
                yield _narrowed(item, off)
            elif item[0] not in off:
                yield item

    return items


def _narrowed(foldable: Foldable[Any], off: frozenset[DeclaredMetric]) -> Foldable[Any]:
    """Takes the metrics that are off out of a breakdown.

    A member that has no series left is gone, or it would be reported as folded.
    """
    points = _filtered(foldable.points, off)
    members = {name: member for name, member in foldable.members.items() if any(points(name, member))}
    return replace(foldable, members=members, points=points)
