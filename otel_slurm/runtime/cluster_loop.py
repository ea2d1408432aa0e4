"""One cluster's thread: a reading each interval, saved, then handed to the page and to every destination."""

import gc
import itertools
import logging
import threading
import time
from collections.abc import Sequence

from otel_slurm.config import Config
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.export.collection import Collection
from otel_slurm.export.otlp.delivery import Delivery
from otel_slurm.export.otlp.logs import LOGS
from otel_slurm.export.otlp.metrics import METRICS, MetricsEncoder
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.export.prometheus.exposition import Exposition
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.resource import agent_resource
from otel_slurm.export.sdk import SdkBridge
from otel_slurm.families.cluster.agent import INCOMPLETE
from otel_slurm.model.delivery import DeliveryCounts
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.outbox import Outbox
from otel_slurm.state.file import StateError

log = logging.getLogger(__name__)

_READINGS_PER_FULL_GC = 20


def open_bridge(config: Config, monitor: ClusterMonitor) -> SdkBridge:
    one_of_several = monitor.cluster.name if len(config.clusters) > 1 else None
    return SdkBridge(monitor.metrics, agent_resource(one_of_several, monitor.service_name))


class ClusterLoop:
    def __init__(self, config: Config, position: int, monitor: ClusterMonitor, push_offset: float) -> None:
        """`position` is the cluster's place on the page. Agent explains `push_offset`."""
        self.last_reading = time.monotonic()
        self._position = position
        self._name = monitor.cluster.name or ""
        self._interval = config.interval
        self._push_offset = push_offset
        self._monitor = monitor
        self._bridge = open_bridge(config, monitor)
        self._exposition = Exposition()
        self._encoder = MetricsEncoder()
        self._outbox = Outbox(monitor.tables, monitor.state, self._name)
        self._stopping = threading.Event()
        self._cannot_save = False

    def start(self, page: Page | None, deliveries: Sequence[Delivery]) -> None:
        name = f"cluster-{self._position}"
        threading.Thread(target=self._repeat, args=(page, deliveries), name=name, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._monitor.close()

    def _repeat(self, page: Page | None, deliveries: Sequence[Delivery]) -> None:
        due = time.monotonic() + self._push_offset
        if self._push_offset and page:
            self._take_turn(page, _of(LOGS, deliveries))  # events are given only once
        gc_generations = itertools.cycle([1] * _READINGS_PER_FULL_GC + [2])
        while not self._stopping.wait(max(0, due - time.monotonic())):
            self._take_turn(page, deliveries)
            gc.collect(next(gc_generations))
            # After a slow reading, skip the turns it missed: a struggling controller needs the pause.
            missed_turns = (time.monotonic() - due) // self._interval
            due += self._interval * (missed_turns + 1)

    def _take_turn(self, page: Page | None, deliveries: Sequence[Delivery]) -> None:
        try:
            self._take_reading(page, deliveries)
        except Exception:
            log.exception("a reading failed; please report this")
            # Old numbers must not pass for new ones.
            if page:
                page.publish(self._position, {})
            self._push(Collection(self._bridge.resource, []), deliveries)

    def _take_reading(self, page: Page | None, deliveries: Sequence[Delivery]) -> None:
        readings, events = (self._counts(_of(signal, deliveries)) for signal in (METRICS, LOGS))
        snapshot = self._monitor.read()
        if self._stopping.is_set():  # stopping kills the queries, which is no fault of Slurm's
            return
        reading = self._saved(self._monitor.evaluate(snapshot, readings, events), deliveries)
        del snapshot  # the job list is the largest thing in memory
        collection = self._bridge.collect(reading)
        self._push(collection, deliveries)
        if page:
            page.publish(self._position, self._exposition.render(collection))
        self.last_reading = time.monotonic()
        log.debug("%s: read %d series", reading.cluster, sum(reading.series_by_family.values()))

    def _counts(self, deliveries: Sequence[Delivery]) -> dict[str, DeliveryCounts]:
        return {delivery.destination.name: delivery.queue.counts(self._name) for delivery in deliveries}

    def _saved(self, reading: MetricSet, deliveries: Sequence[Delivery]) -> MetricSet:
        """No counter leaves the agent before it is saved, or it would fall after a crash."""
        batches = self._monitor.events.take_batches() if self._monitor.events else []
        try:
            self._outbox.save(batches, [delivery.queue for delivery in _of(LOGS, deliveries)])
        except StateError as error:
            if not self._cannot_save:
                log.error("%s; counters are withheld until it works again, and lose nothing", error)
            self._cannot_save = True
            return reading.without_counters(flag=(INCOMPLETE, ("state", "not_saved"), 1))
        if self._cannot_save:
            log.info("%s: the state is saved again", reading.cluster)
        self._cannot_save = False
        return reading

    def _push(self, collection: Collection, deliveries: Sequence[Delivery]) -> None:
        if deliveries := _of(METRICS, deliveries):
            requests = self._encoder.encode(collection, {d.destination.batch_size for d in deliveries})
            for delivery in deliveries:
                if batches := requests[delivery.destination.batch_size]:
                    delivery.queue.put(self._name, batches)


def _of(signal: Signal, deliveries: Sequence[Delivery]) -> list[Delivery]:
    return [delivery for delivery in deliveries if delivery.signal is signal]
