"""Prometheus text for a collection.

The official reader words every name, label and heading. It takes 20 µs a series, so it is asked once
for each series, and after that only the value is new.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry, Metric, generate_latest

from otel_slurm.export.collection import Collection, with_points

Sections = dict[bytes, bytes]  # a metric's HELP and TYPE lines, and its samples


class _Translator(PrometheusMetricReader):
    """The official reader, given a collection that was made already."""

    def __init__(self) -> None:
        self._families = CollectorRegistry()
        super().__init__(scope_info_enabled=False, registry=self._families)
        MeterProvider(
            [self], Resource.get_empty(), AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )  # it insists on one

    def translate(self, collection: Collection) -> Iterable[Metric]:
        super()._receive_metrics(collection.as_metrics_data())
        return self._families.collect()

    def _receive_metrics(
        self, metrics_data: sdk.MetricsData, timeout_millis: float = 0, **kwargs: Any
    ) -> None:
        """Its own provider has nothing of ours."""


class _Single(NamedTuple):
    family: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.family]


class _Wording(NamedTuple):
    heading: bytes
    lines: dict[tuple[str, ...], bytes]  # each series' line, up to its value


class Exposition:
    def __init__(self) -> None:
        self._translator = _Translator()
        self._wordings: dict[str, _Wording] = {}
        self._target_info: Sections = {}

    def render(self, collection: Collection) -> Sections:
        def worded(metric: sdk.Metric) -> tuple[bytes, bytes]:
            families = self._translator.translate(Collection(collection.resource, [metric]))
            target_info, section = map(_section, families)
            self._target_info = dict([target_info])
            return section

        sections: Sections = {}
        wordings = {}
        for metric in collection.metrics:
            if isinstance(metric.data, sdk.Histogram):
                sections.update([worded(metric)])
                continue
            points: Sequence[Any] = metric.data.data_points
            keys = [tuple(point.attributes.values()) for point in points]
            heading, known = self._wordings.get(metric.name) or _Wording(b"", {})
            if new := {key: point for key, point in zip(keys, points, strict=True) if key not in known}:
                heading, samples = worded(with_points(metric, list(new.values())))
                known.update(
                    zip(new, (line.rpartition(b" ")[0] for line in samples.split(b"\n")), strict=False)
                )
            lines = {key: known[key] for key in keys}
            wordings[metric.name] = _Wording(heading, lines)
            values = [float(point.value) for point in points]
            sections[heading] = b"".join(
                [b"%s %r\n" % pair for pair in zip(lines.values(), values, strict=True)]
            )
        self._wordings = wordings
        return self._target_info | sections


def _section(family: Metric) -> tuple[bytes, bytes]:
    help_line, type_line, samples = generate_latest(_Single(family)).split(b"\n", 2)
    return b"%s\n%s\n" % (help_line, type_line), samples
