"""The Prometheus page, kept ready as bytes so that a scrape only copies it."""

import gzip
import threading
from collections.abc import Iterable
from typing import NamedTuple

from otel_slurm.export.prometheus.exposition import Sections


def join_sections(clusters: Iterable[Sections]) -> bytes:
    """A metric may stand on the page only once, so the clusters' samples go under one heading."""
    merged: dict[bytes, list[bytes]] = {}
    for sections in clusters:
        for heading, samples in sections.items():
            merged.setdefault(heading, [heading]).append(samples)
    return b"".join(part for parts in merged.values() for part in parts)


class Content(NamedTuple):
    plain: bytes
    gzipped: bytes


class Page:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clusters: dict[int, Sections] = {}
        self.content: Content | None = None  # replaced whole, so no scrape sees half of a reading

    def publish(self, cluster: int, sections: Sections) -> None:
        with self._lock:
            self._clusters[cluster] = sections
            plain = join_sections(self._clusters[index] for index in sorted(self._clusters))
            self.content = Content(plain, gzip.compress(plain, 1)) if plain else None
