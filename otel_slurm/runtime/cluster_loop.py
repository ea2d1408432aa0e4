"""One cluster's thread: a reading each interval, handed to the page and to every destination."""

import gc
import itertools
import logging
import threading
import time
from collections.abc import Sequence

from otel_slurm.config import Config
from otel_slurm.export.otlp.delivery import Delivery
from otel_slurm.export.otlp.metrics import MetricsEncoder
from otel_slurm.export.prometheus.exposition import Exposition
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.resource import agent_resource
from otel_slurm.export.sdk import SdkBridge
from otel_slurm.runtime.monitor import ClusterMonitor

log = logging.getLogger(__name__)

_READINGS_PER_FULL_GC = 20


def open_bridge(config: Config, monitor: ClusterMonitor) -> SdkBridge:
    return SdkBridge(
        monitor.metrics, agent_resource(monitor.cluster.name if len(config.clusters) > 1 else None)
    )


class ClusterLoop:
    def __init__(self, config: Config, position: int, monitor: ClusterMonitor) -> None:
        """`position` is the cluster's place in config.clusters."""
        self.last_reading = time.monotonic()
        self._position = position
        self._interval = config.interval
        self._monitor = monitor
        self._bridge = open_bridge(config, monitor)
        self._exposition = Exposition()
        self._encoder = MetricsEncoder()
        self._stopping = threading.Event()

    def start(self, page: Page | None, deliveries: Sequence[Delivery]) -> None:
        name = f"cluster-{self._position}"
        threading.Thread(target=self._repeat, args=(page, deliveries), name=name, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._monitor.close()

    def _repeat(self, page: Page | None, deliveries: Sequence[Delivery]) -> None:
        due = time.monotonic()
        gc_generations = itertools.cycle([1] * _READINGS_PER_FULL_GC + [2])
        while not self._stopping.wait(max(0, due - time.monotonic())):
            try:
                self._take_reading(page, deliveries)
            except Exception:
                log.exception("a reading failed; please report this")
                if page:
                    page.publish(self._position, {})  # old numbers must not pass for new ones
            gc.collect(next(gc_generations))
            # After a slow reading, skip the turns it missed: a struggling controller needs the pause.
            missed_turns = (time.monotonic() - due) // self._interval
            due += self._interval * (missed_turns + 1)

    def _take_reading(self, page: Page | None, deliveries: Sequence[Delivery]) -> None:
        counts = {delivery.destination.name: delivery.queue.counts(self._position) for delivery in deliveries}
        reading = self._monitor.take(counts)
        if self._stopping.is_set():  # stopping kills the queries, which is no fault of Slurm's
            return
        collection = self._bridge.collect(reading)
        if page:
            page.publish(self._position, self._exposition.render(collection))
        sizes = {delivery.destination.batch_size for delivery in deliveries}
        requests = self._encoder.encode(collection, sizes)
        for delivery in deliveries:
            delivery.queue.put(self._position, requests[delivery.destination.batch_size])
        self.last_reading = time.monotonic()
        log.debug("%s: read %d series", reading.cluster, sum(reading.series_by_family.values()))
