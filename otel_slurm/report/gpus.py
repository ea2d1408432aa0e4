"""Tells where a run may have held GPUs that accounting does not track."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from otel_slurm.model import words
from otel_slurm.model.periods import ClusterSize, ListedRun
from otel_slurm.report.period import Period
from otel_slurm.report.source import Source
from otel_slurm.support.errors import NotOffered, SourceError


class GpuTracking:
    def __init__(self, source: Source, period: Period) -> None:
        self._source = source
        self._period = period
        self._untracked_pools: set[str] = set()  # in which a run was found
        self._has_early_run = False
        self._sizes = source.ask_soon(partial(source.backend.sizes, period.start))
        # A TRES stays in the database after it has left AccountingStorageTRES, so both are asked.
        self._is_off = source.facts.tracks_gpus is False or source.settings.tracks_gpus is False

    def is_unknown(self, run: ListedRun) -> bool:
        """Whether the run may have held GPUs that its record lacks."""
        if run.gpus or not run.start:
            return False
        if not self._is_off:
            self._has_early_run |= run.start < self._tracked_since
            return False
        if is_unknown := self._pools_with_gpus is None or run.partition in self._pools_with_gpus:
            self._untracked_pools.add(run.partition)
        return is_unknown

    def notes(self) -> Iterator[tuple[str, str]]:
        if self._untracked_pools:
            yield (
                "gpus",
                f"GPU-hours are unknown in the partition {words.listed(sorted(self._untracked_pools))}, "
                "because accounting does not track GPUs. "
                "Add gres/gpu to AccountingStorageTRES in slurm.conf.",
            )
        if self._has_early_run:
            yield (
                "gpus",
                f"Accounting has tracked GPUs only since {words.moment(self._tracked_since)}. "
                "If runs that started earlier held any, they are not counted.",
            )

    @cached_property
    def sizes(self) -> Sequence[ClusterSize]:
        """The cluster's sizes from the period's start until today, oldest first. Empty if unknown."""
        with contextlib.suppress(SourceError, NotOffered):
            return sorted(self._sizes.result(), key=lambda size: size.start)
        return ()

    @cached_property
    def _tracked_since(self) -> int:
        """0 if tracking did not begin during or after the period."""
        if self.sizes and self.sizes[0].gpus is None:
            return next((size.start for size in self.sizes if size.gpus), 0)
        return 0

    @cached_property
    def _pools_with_gpus(self) -> set[str] | None:
        nodes = self._source.nodes
        return None if nodes is None else {pool for node in nodes if node.gpus for pool in node.partitions}
