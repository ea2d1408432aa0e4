"""Adds a staleness marker for each series that was in the last collection and is not in this one.

A scraper sees for itself that a series has gone. A backend that is pushed to has to be told, or it
shows the last value for five more minutes.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opentelemetry.sdk.metrics.export import Histogram, HistogramDataPoint, Metric, NumberDataPoint

from otel_slurm.export.collection import Collection, with_points

_MILLISECOND = 1_000_000  # Prometheus refuses a second sample of a series within one


class StaleNumber(NumberDataPoint):
    """Its value is NaN, because a backend that ignores the flag would read a missing value as 0."""


class StaleHistogram(HistogramDataPoint):
    """It repeats the last totals: its bounds name the buckets to end, and a count cannot be NaN."""


def is_marker(point: object) -> bool:
    """The SDK's points have no field for OTLP's flags, so a marker is known by its class."""
    return isinstance(point, StaleNumber | StaleHistogram)


class _Pushed(NamedTuple):
    """What is needed to end a metric's series."""

    metric: Metric  # a histogram with all its points, any other with its first
    attributes: list[Any]


class StaleMarkers:
    """For one cluster's collections, in their order."""

    def __init__(self) -> None:
        self._pushed: dict[str, _Pushed] = {}
        self._last_time = 0

    def add_to(self, collection: Collection) -> Collection:
        metrics = {metric.name: metric for metric in collection.metrics if metric.data.data_points}
        now = _time_of(list(metrics.values()))
        # A marker must follow its series' last point, even if the clock has been set back since.
        marked_at, self._last_time = max(now, self._last_time + _MILLISECOND), now
        before, self._pushed = self._pushed, {name: _remember(metric) for name, metric in metrics.items()}
        for name, pushed in before.items():
            present = self._pushed[name].attributes if name in self._pushed else []
            markers = [_marker(pushed, index, marked_at) for index in _gone(pushed.attributes, present)]
            if markers:
                metric = metrics.get(name) or with_points(pushed.metric, [])
                # Markers go last: older Collectors skip the points that follow one in its metric.
                metrics[name] = with_points(metric, [*metric.data.data_points, *markers])
        return Collection(collection.resource, list(metrics.values()))


def _time_of(metrics: Sequence[Metric]) -> int:
    """The reading's time, or the clock's for a reading that failed as a whole."""
    return max((metric.data.data_points[0].time_unix_nano for metric in metrics), default=time.time_ns())


def _remember(metric: Metric) -> _Pushed:
    points = metric.data.data_points
    kept = metric if isinstance(metric.data, Histogram) else with_points(metric, points[:1])
    return _Pushed(kept, [point.attributes for point in points])


def _gone(before: list[Mapping[str, str]], present: list[Mapping[str, str]]) -> Iterator[int]:
    """Positions in `before`."""
    if before == present:  # as for most metrics in most readings
        return
    identities = {(*attributes, *attributes.values()) for attributes in present}
    for index, attributes in enumerate(before):
        if (*attributes, *attributes.values()) not in identities:
            yield index


def _marker(pushed: _Pushed, index: int, now: int) -> StaleNumber | StaleHistogram:
    points = pushed.metric.data.data_points
    if isinstance(pushed.metric.data, Histogram):
        return replace(StaleHistogram(**vars(points[index])), time_unix_nano=now)
    return StaleNumber(pushed.attributes[index], points[0].start_time_unix_nano, now, math.nan)
