"""Prometheus text, kept apart by metric so that several clusters can share one page."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest

Sections = Mapping[bytes, bytes]  # each metric's HELP and TYPE lines, and its samples


def sections_of(registry: CollectorRegistry) -> Sections:
    return dict(map(_section, registry.collect()))


class _OneFamily(NamedTuple):
    """The least that generate_latest takes for a registry."""

    family: Metric

    def collect(self) -> Iterable[Metric]:
        return [self.family]


def _section(family: Metric) -> tuple[bytes, bytes]:
    help_line, type_line, samples = generate_latest(_OneFamily(family)).split(b"\n", 2)
    return b"%s\n%s\n" % (help_line, type_line), samples
