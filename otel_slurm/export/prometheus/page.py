"""The Prometheus page, kept ready as bytes so that a scrape only copies it."""

import gzip
import io
import threading
from collections.abc import Iterable, Sequence
from functools import cached_property

from otel_slurm.export.prometheus.privacy import only_health
from otel_slurm.export.prometheus.sections import Sections


def join_sections(clusters: Iterable[Sections]) -> bytes:
    return b"".join(_in_page_order(clusters))


def _in_page_order(clusters: Iterable[Sections]) -> list[bytes]:
    """Orders the headings and samples of all clusters.

    A metric may stand on the page only once, so the clusters' samples go under one heading.
    """
    merged: dict[bytes, list[bytes]] = {}
    for sections in clusters:
        for heading, samples in sections.items():
            merged.setdefault(heading, [heading]).append(samples)
    return [part for parts in merged.values() for part in parts]


class Content:
    def __init__(self, parts: Sequence[bytes], private_data: frozenset[str]) -> None:
        self.private_data = private_data  # what any of its clusters hides from ordinary users
        self._parts = parts
        packed = io.BytesIO()
        with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1) as file:
            file.writelines(parts)
        self.gzipped = packed.getvalue()

    @cached_property
    def plain(self) -> bytes:
        """Joined only on demand, as scrapers ask for gzip."""
        return b"".join(self._parts)


class Page:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clusters: dict[int, Sections] = {}
        self._private_data: dict[int, frozenset[str]] = {}
        self.content: Content | None = None  # replaced whole, so no scrape sees half of a reading

    def publish(
        self, cluster: int, sections: Sections, private_data: frozenset[str] | None = frozenset()
    ) -> None:
        """Replaces one cluster's part of the page.

        `private_data` is None for a cluster whose PrivateData has not been read yet.
        """
        with self._lock:
            self._clusters[cluster] = only_health(sections) if private_data is None else sections
            self._private_data[cluster] = private_data or frozenset()
            parts = _in_page_order(self._clusters[index] for index in sorted(self._clusters))
            self.content = Content(parts, frozenset().union(*self._private_data.values())) if parts else None
