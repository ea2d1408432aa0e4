"""The loop that joins the parts: for each cluster, one reading an interval for every reader."""

import gc
import itertools
import logging
import threading
import time

from otel_slurm.config import Cluster, Config
from otel_slurm.errors import ConfigError
from otel_slurm.export.batches import encode_batches
from otel_slurm.export.destination import open_sender
from otel_slurm.export.exposition import Exposition
from otel_slurm.export.outbox import Outbox, queue_bytes
from otel_slurm.export.page import Page
from otel_slurm.export.pipeline import Pipeline
from otel_slurm.export.resource import agent_resource
from otel_slurm.export.server import MetricsServer
from otel_slurm.watch import Watch

log = logging.getLogger(__name__)

_LAST_SEND_SECONDS = 2.5
_READINGS_PER_FULL_COLLECTION = 20


def open_pipeline(config: Config, cluster: Cluster, watch: Watch) -> Pipeline:
    return Pipeline(watch.metrics, agent_resource(cluster.name if len(config.clusters) > 1 else None))


class Agent:
    """Creating it checks everything that can be checked without asking Slurm."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._stopping = threading.Event()
        senders = [(destination, open_sender(destination)) for destination in config.all_destinations()]
        if not senders and not config.server.enabled:
            raise ConfigError("the metrics would go nowhere: give --otlp-endpoint, or leave the server on")
        self._watches = [Watch(config, cluster) for cluster in config.clusters]
        self._pipelines = [
            open_pipeline(config, *pair) for pair in zip(config.clusters, self._watches, strict=True)
        ]
        self._expositions = [Exposition() for _ in self._watches]
        self._last_reading = [time.monotonic()] * len(self._watches)
        self._page = Page()
        self.server = (
            MetricsServer(config.server, self._page, self._is_healthy) if config.server.enabled else None
        )
        self._outboxes = [Outbox(d, sender, queue_bytes(config, d), config.interval) for d, sender in senders]

    def start(self) -> None:
        if self.server:
            self.server.start()
            log.info("serving %s", self.server.url)
        for outbox in self._outboxes:
            destination = outbox.destination
            log.info("pushing to %s (%s, %s)", destination.endpoint, destination.name, destination.protocol)
        for index in range(len(self._watches)):
            threading.Thread(target=self._repeat, args=(index,), name=f"cluster-{index}", daemon=True).start()

    def stop(self) -> None:
        deadline = time.monotonic() + _LAST_SEND_SECONDS
        self._stopping.set()
        for watch in self._watches:
            watch.close()
        for outbox in self._outboxes:
            outbox.begin_closing()
        if self.server:
            self.server.shutdown()
            self.server.server_close()
        for outbox in self._outboxes:
            outbox.finish(deadline - time.monotonic())

    def _repeat(self, index: int) -> None:
        due = time.monotonic()
        generations = itertools.cycle([1] * _READINGS_PER_FULL_COLLECTION + [2])
        while not self._stopping.wait(max(0, due - time.monotonic())):
            try:
                self._take_reading(index)
            except Exception:
                log.exception("a reading failed; please report this")
                self._page.publish(index, {})  # old numbers must not pass for new ones
            gc.collect(next(generations))
            # After a slow reading, skip the turns it missed: a struggling controller needs the pause.
            interval = self._config.interval
            due += interval * ((time.monotonic() - due) // interval + 1)

    def _take_reading(self, index: int) -> None:
        deliveries = {outbox.destination.name: outbox.counts(index) for outbox in self._outboxes}
        reading = self._watches[index].take(deliveries)
        if self._stopping.is_set():  # stopping kills the queries, which is no fault of Slurm's
            return
        collection = self._pipelines[index].collect(reading)
        if self.server:
            self._page.publish(index, self._expositions[index].render(collection))
        sizes = {outbox.destination.batch_size for outbox in self._outboxes}
        batches = {size: encode_batches(collection, size) for size in sizes}
        for outbox in self._outboxes:
            outbox.put(index, batches[outbox.destination.batch_size])
        self._last_reading[index] = time.monotonic()
        log.debug("%s: read %d series", reading.cluster, sum(reading.series_by_family.values()))

    def _is_healthy(self) -> bool:
        """Slurm being down is no reason to restart the agent; a loop that has stopped is."""
        allowed = 3 * self._config.interval + self._config.timeout + 30
        return time.monotonic() - min(self._last_reading) < allowed
