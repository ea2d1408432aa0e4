"""Finds the price of a run, and works out a cost."""

from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from fractions import Fraction

from otel_slurm.config.patterns import matcher
from otel_slurm.config.prices import CONDITIONS, Price
from otel_slurm.model.names import NONE
from otel_slurm.report.grouping import UNKNOWN
from otel_slurm.report.period import HOUR
from otel_slurm.report.source import Source
from otel_slurm.support.errors import NotOffered, SourceError


class PriceList:
    def __init__(self, prices: Sequence[Price]) -> None:
        self.prices = prices
        self._found: dict[tuple[str, str, str], int | None] = {}

    def find(self, partition: str, qos: str, gpu_type: str) -> int | None:
        """The position of the first price that matches."""
        if (use := (partition, qos, gpu_type)) not in self._found:
            self._found[use] = self._first_match(*use)
        return self._found[use]

    def unpriced(self) -> list[str]:
        """Describes each use that `find` had no price for."""
        return [
            f"partition {partition} with QOS {qos}"
            + ("" if gpu_type == NONE else f" and GPU type {gpu_type}")
            for (partition, qos, gpu_type), position in sorted(self._found.items())
            if position is None
        ]

    def slips(self, source: Source) -> list[str]:
        """The names in the prices that no run had and Slurm does not know, so that they may be mistyped."""
        slips: list[str] = []
        for position, condition in enumerate(CONDITIONS):
            names = sorted({name for price in self.prices for name in price.patterns(condition) or ()})
            if names := _matching_none(names, condition, {use[position] for use in self._found}):
                names = _matching_none(names, condition, _known_names(source, condition))
            slips += (f"{condition} {name!r}" for name in names)
        return slips

    def _first_match(self, partition: str, qos: str, gpu_type: str) -> int | None:
        for position, price in enumerate(self.prices):
            if _matches(price, "partition", partition) and _matches(price, "qos", qos):
                if gpu_type == UNKNOWN and (price.gpu_type or price.gpu_hour):
                    return None  # the cost depends on GPUs that accounting does not track
                if price.gpu_type is None or (gpu_type != NONE and _matches(price, "gpu_type", gpu_type)):
                    return position
        return None


def exact_cost(price: Price, cpu: int, gpu: int, memory: int, billing: int) -> Fraction:
    """The amounts are in seconds, and that of memory in byte-seconds."""
    rates = (price.cpu_hour, price.gpu_hour, price.memory_gib_hour, price.billing_hour)
    amounts = (Fraction(cpu), Fraction(gpu), Fraction(memory, 2**30), Fraction(billing))
    costs = (Fraction(rate or 0) * amount for rate, amount in zip(rates, amounts, strict=True))
    return sum(costs, Fraction()) / HOUR


def rounded(cost: Fraction, places: int) -> Decimal:
    """Half a cent is rounded up, as on an invoice."""
    return Decimal(int(cost * 10**places + Fraction(1, 2))).scaleb(-places)


def _matches(price: Price, condition: str, name: str) -> bool:
    patterns = price.patterns(condition)
    return patterns is None or _matcher(patterns, condition)(name)


def _matcher(patterns: Sequence[str], condition: str) -> Callable[[str], bool]:
    return matcher(patterns, any_case=condition != "partition")


def _matching_none(patterns: Sequence[str], condition: str, names: Collection[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(map(_matcher([pattern], condition), names))]


def _known_names(source: Source, condition: str) -> Collection[str]:
    if condition == "partition":
        return {pool for node in source.nodes or () for pool in node.partitions}
    if condition == "gpu_type":
        return {gres.type for node in source.nodes or () for gres in node.gres if gres.name == "gpu"}
    try:
        return source.ask(source.backend.qos_rules).keys()
    except (SourceError, NotOffered):
        return ()
