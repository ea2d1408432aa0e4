"""A family: metric declarations, and the functions that fill them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from otel_slurm.metrics.points import Item, Metric
from otel_slurm.metrics.view import View
from otel_slurm.model import SourceName

Function = TypeVar("Function", bound=Callable[[View], Iterable[Item]])


@dataclass(frozen=True)
class Fill:
    function: Callable[[View], Iterable[Item]]
    needs: tuple[SourceName, ...]  # without one of these it does not run, and its metrics are absent
    turns_on: tuple[SourceName, ...]


@dataclass(eq=False)
class Family:
    name: str
    summary: str
    role: Literal["default", "optional", "profile"] = "default"
    user_names: bool = False
    metrics: list[Metric] = field(default_factory=list)
    fills: list[Fill] = field(default_factory=list)

    def gauge(self, name: str, unit: str, attributes: Sequence[str], description: str) -> Metric:
        return self._declare(name, "gauge", unit, attributes, description)

    def amount(self, name: str, unit: str, attributes: Sequence[str], description: str) -> Metric:
        """A gauge for which "gone" means 0. OTLP has no stale marker, so that 0 is sent once."""
        return self._declare(name, "gauge", unit, attributes, description, final_zero=True)

    def counter(self, name: str, unit: str, attributes: Sequence[str], description: str) -> Metric:
        return self._declare(name, "counter", unit, attributes, description)

    def event_counter(self, name: str, unit: str, attributes: Sequence[str], description: str) -> Metric:
        """A counter whose series appear with their first event. `increase` needs a 0 before that."""
        return self._declare(name, "counter", unit, attributes, description, first_zero=True)

    def histogram(
        self, name: str, attributes: Sequence[str], bounds: tuple[int, ...], description: str
    ) -> Metric:
        return self._declare(name, "histogram", "s", attributes, description, first_zero=True, bounds=bounds)

    def reads(
        self, *needs: SourceName, also: tuple[SourceName, ...] = (), turn_on: bool = True
    ) -> Callable[[Function], Function]:
        """Registers a function. It uses the sources in `also` if they are there."""

        def register(function: Function) -> Function:
            self.fills.append(Fill(function, needs, (*needs, *also) if turn_on else ()))
            return function

        return register

    def _declare(
        self, name: str, kind: Any, unit: str, keys: Sequence[str], text: str, **traits: Any
    ) -> Metric:
        self.metrics.append(Metric(self.name, name, kind, unit, tuple(keys), text, **traits))
        return self.metrics[-1]
