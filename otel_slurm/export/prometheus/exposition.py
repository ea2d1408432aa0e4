"""Prometheus text for a collection.

The official reader spells every name, label and heading. It takes 20 µs a series, so it is asked once
for each series, and after that only the value is new.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from prometheus_client import Metric, generate_latest

from otel_slurm.export.collection import Collection, with_points
from otel_slurm.support.private_api import LibraryChanged, PrometheusTranslator

Sections = dict[bytes, bytes]  # each metric's HELP and TYPE lines, and its samples
_Labels = tuple[str, ...]


class _Spelling(NamedTuple):
    """How the official reader wrote one metric."""

    heading: bytes
    attributes: list[Any]  # of each series. The SDK holds the same objects, so they cost little
    samples: bytes  # the page holds these too

    def lines(self) -> list[bytes]:
        """Each series' line, up to its value."""
        return [sample.rpartition(b" ")[0] for sample in self.samples.split(b"\n")[:-1]]


class _OneFamily(NamedTuple):
    """The least that generate_latest takes for a registry."""

    family: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.family]


class Exposition:
    def __init__(self) -> None:
        self._translator = PrometheusTranslator()
        self._spellings: dict[str, _Spelling] = {}  # of the last reading, by metric name
        self._target_info: Sections = {}

    def render(self, collection: Collection) -> Sections:
        sections: Sections = {}
        spellings = {}
        for metric in collection.metrics:
            if isinstance(metric.data, sdk.Histogram):
                heading, samples = self._official_text(collection.resource, metric)
            else:
                points: Sequence[Any] = metric.data.data_points
                attributes = [point.attributes for point in points]
                heading, lines = self._spell(collection.resource, metric, attributes)
                pairs = zip(lines, points, strict=True)
                samples = b"".join([b"%s %r\n" % (line, float(point.value)) for line, point in pairs])
                spellings[metric.name] = _Spelling(heading, attributes, samples)
            sections[heading] = samples
        self._spellings = spellings
        return self._target_info | sections

    def _spell(
        self, resource: Resource, metric: sdk.Metric, attributes: list[Any]
    ) -> tuple[bytes, list[bytes]]:
        """The heading, and the points' lines in their order. Only new series go to the official reader."""
        last = self._spellings.get(metric.name) or _Spelling(b"", [], b"")
        if attributes == last.attributes:  # as for most metrics in most readings
            return last.heading, last.lines()
        points: dict[_Labels, Any] = dict(zip(map(_labels, attributes), metric.data.data_points, strict=True))
        heading, known = last.heading, dict(zip(map(_labels, last.attributes), last.lines(), strict=True))
        if new := [labels for labels in points if labels not in known]:
            # Each point goes in with its position for a value, so that its line can be told in any order.
            numbered = [replace(points[labels], value=position) for position, labels in enumerate(new)]
            heading, samples = self._official_text(resource, with_points(metric, numbered))
            for sample in samples.split(b"\n")[:-1]:
                line, _, position = sample.rpartition(b" ")
                known[new[int(float(position))]] = line
            if any(labels not in known for labels in new):
                raise LibraryChanged(PrometheusTranslator.LIBRARY, f"it left out series of {metric.name}")
        return heading, [known[labels] for labels in points]

    def _official_text(self, resource: Resource, metric: sdk.Metric) -> tuple[bytes, bytes]:
        target_info, family = self._translator.translate(Collection(resource, [metric]).as_metrics_data())
        self._target_info = dict([_section(target_info)])
        return _section(family)


def _labels(attributes: Any) -> _Labels:
    return tuple((attributes or {}).values())


def _section(family: Metric) -> tuple[bytes, bytes]:
    help_line, type_line, samples = generate_latest(_OneFamily(family)).split(b"\n", 2)
    return b"%s\n%s\n" % (help_line, type_line), samples
