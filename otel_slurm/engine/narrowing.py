"""A family without the metrics that are turned off, so that they cost neither queries nor series."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Foldable, Item, MetricSpec


def without_metrics(family: Family, unwanted: Collection[MetricSpec]) -> Family:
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


def _filtered(function: Callable[..., Iterable[Item]], off: frozenset[MetricSpec]) -> Callable[..., Any]:
    def items(*arguments: Any) -> Iterator[Item]:
        for item in function(*arguments):
            if isinstance(item, Foldable):
                yield _narrowed(item, off)
            elif item[0] not in off:
                yield item

    return items


def _narrowed(foldable: Foldable[Any], off: frozenset[MetricSpec]) -> Foldable[Any]:
    """A member that has no series left is gone, or it would be reported as folded."""
    points = _filtered(foldable.points, off)
    members = {name: member for name, member in foldable.members.items() if any(points(name, member))}
    return replace(foldable, members=members, points=points)
