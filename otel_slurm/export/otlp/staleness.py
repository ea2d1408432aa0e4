"""Adds a staleness marker for each series that was in the last collection and is not in this one.

A scraper sees for itself that a series has gone. A backend that is pushed to has to be told, or it
shows the last value for five more minutes.
"""

import math
import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opentelemetry.sdk.metrics.export import Histogram, HistogramDataPoint, Metric, NumberDataPoint

from otel_slurm.export.collection import Collection, with_points

_MILLISECOND = 1_000_000  # Prometheus refuses a second sample of a series within one


class StaleNumber(NumberDataPoint):
    """The point that ends a gauge's or a counter's series.

    Its value is NaN, because a backend that ignores the flag would read a missing value as 0.
    """


class StaleHistogram(HistogramDataPoint):
    """The point that ends a histogram's series.

    It repeats the last totals: its bounds name the buckets to end, and a count cannot be NaN.
    """


def is_marker(point: object) -> bool:
    """The SDK's points have no field for OTLP's flags, so a marker is known by its class."""
    return isinstance(point, StaleNumber | StaleHistogram)


_Series = tuple[str, ...]  # the attributes' names, and then their values. A dictionary is twice as large


class _Pushed(NamedTuple):
    """What is needed to end a metric's series."""

    metric: Metric  # only a histogram keeps its points
    start_times: dict[_Series, int]


class StaleMarkers:
    """Marks the series that have ended. It gets one cluster's collections, in their order."""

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
            present = self._pushed[name].start_times if name in self._pushed else {}
            markers = list(_markers(pushed, present, marked_at))
            if markers:
                metric = metrics.get(name) or with_points(pushed.metric, [])
                # Markers go last: older Collectors skip the points that follow one in its metric.
                metrics[name] = with_points(metric, [*metric.data.data_points, *markers])
        return Collection(collection.resource, list(metrics.values()))


def _time_of(metrics: Sequence[Metric]) -> int:
    """The reading's time, or the clock's for a reading that failed as a whole."""
    return max((metric.data.data_points[0].time_unix_nano for metric in metrics), default=time.time_ns())


def _series_of(point: Any) -> _Series:
    return (*point.attributes, *point.attributes.values())


def _remember(metric: Metric) -> _Pushed:
    start_times = {_series_of(point): point.start_time_unix_nano for point in metric.data.data_points}
    return _Pushed(metric if isinstance(metric.data, Histogram) else with_points(metric, []), start_times)


def _markers(
    pushed: _Pushed, present: Container[_Series], now: int
) -> Iterator[StaleNumber | StaleHistogram]:
    """Gives a marker for each series of `pushed` that is not present any more."""
    if isinstance(pushed.metric.data, Histogram):
        for point in pushed.metric.data.data_points:
            if _series_of(point) not in present:
                yield replace(StaleHistogram(**vars(point)), time_unix_nano=now)
        return
    for series, start_time in pushed.start_times.items():
        if series not in present:
            names, values = series[: len(series) // 2], series[len(series) // 2 :]
            yield StaleNumber(dict(zip(names, values, strict=True)), start_time, now, math.nan)
