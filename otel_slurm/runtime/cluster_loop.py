"""One cluster's thread: a reading each interval, saved, then handed to the page and to every destination."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence

from otel_slurm.config.cautions import SHORTEST_INTERVAL
from otel_slurm.engine.metric_set import MetricSet
from otel_slurm.export.collection import Collection
from otel_slurm.export.otlp.delivery import Delivery
from otel_slurm.export.otlp.logs import LOGS
from otel_slurm.export.otlp.metrics import METRICS, MetricsEncoder
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.export.prometheus.page import Page
from otel_slurm.model.delivery import AgentStatus, DeliveryCounts
from otel_slurm.overview.status import Reading, Status
from otel_slurm.runtime.bridge import open_bridge
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.status_page import ReadingDraft

log = logging.getLogger(__name__)


class ClusterLoop:
    """Takes one cluster's readings in a thread, and publishes them.

    Its public methods are for the main thread, and none of them waits for Slurm.
    """

    def __init__(self, monitor: ClusterMonitor, page: Page | None, place_on_page: int) -> None:
        self._monitor = monitor
        self._page = page
        self._place_on_page = place_on_page
        self._deliveries: Sequence[Delivery] = ()
        self._bridge = open_bridge(monitor)
        self._encoder = MetricsEncoder()
        self._new_settings: deque[tuple[ClusterMonitor, Sequence[Delivery]]] = deque(maxlen=1)
        self._reload_worked = True
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._publishing = threading.Lock()
        self._reading = threading.Lock()
        self._last_reading = time.monotonic()
        self._shown: Reading | None = None  # on the status page
        self._has_failed = False

    def start(self, deliveries: Sequence[Delivery], push_offset: float) -> None:
        self._deliveries = deliveries
        self._monitor.start()
        name = f"cluster-{self._place_on_page}"
        threading.Thread(target=self._repeat, args=(push_offset,), name=name, daemon=True).start()

    def change_to(self, monitor: ClusterMonitor, deliveries: Sequence[Delivery]) -> None:
        """Takes up new settings. A reading that is under way ends with the old settings."""
        self._new_settings.append((monitor, deliveries))
        self._reload_worked = True
        self._woken.set()

    def note_failed_reload(self) -> None:
        self._reload_worked = False
        self._woken.set()

    def is_stuck(self) -> bool:
        config = self._monitor.config
        return time.monotonic() - self._last_reading > 3 * config.interval + config.timeout + 30

    def status(self) -> Status:
        """For the status page. Any thread may call it."""
        shown, monitor = self._shown, self._monitor
        return Status(
            name=monitor.name,
            is_replay=bool(monitor.cluster.replay),
            interval=monitor.config.interval,
            reading=shown,
            age=time.monotonic() - shown.monotonic_time if shown else 0,
            has_failed=self._has_failed,
            is_stuck=self.is_stuck(),
            reload_worked=self._reload_worked,
        )

    def take_last_reading(self, seconds: float) -> None:
        """Before a clean stop, where the monitor knows something that no later agent could find out."""
        if self._monitor.prepare_last_reading():
            turn = threading.Thread(target=self._take_turn, args=(self._deliveries,), daemon=True)
            turn.start()
            turn.join(seconds)

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()
        self._monitor.close()

    def retire(self) -> None:
        """Stops while the agent goes on, and ends the cluster's series."""
        self.stop()
        with self._publishing:
            self._publish_nothing(self._deliveries)
            self._monitor.release_tables()

    def _repeat(self, push_offset: float) -> None:
        due = time.monotonic() + push_offset
        if push_offset and self._page:
            # An early reading for the page. Its events are queued now, as no later reading repeats them.
            self._take_turn(_of(LOGS, self._deliveries))
        began = 0.0
        while self._wait_for_turn(due, not_before=began + SHORTEST_INTERVAL):
            began = time.monotonic()
            self._take_up_new_settings()
            self._take_turn(self._deliveries)
            # After a slow reading, skip the turns it missed: a struggling controller needs the pause.
            # After a reload's extra reading, this is the next turn of the new interval.
            interval = self._monitor.config.interval
            due += interval * ((time.monotonic() - due) // interval + 1)

    def _wait_for_turn(self, due: float, not_before: float) -> bool:
        """A reload brings an extra reading, to show its result. False if the loop is to stop."""
        if self._woken.wait(max(0, due - time.monotonic())):
            self._stopping.wait(max(0, min(due, not_before) - time.monotonic()))
            self._woken.clear()
        return not self._stopping.is_set()

    def _take_up_new_settings(self) -> None:
        if not self._new_settings:
            return
        monitor, self._deliveries = self._new_settings.pop()
        try:
            monitor.take_over(self._monitor)
        except Exception:  # as when a table of the state, not needed until now, is damaged
            log.exception("the reload failed for one cluster, which keeps its old settings")
            self._reload_worked = False
            return
        self._monitor, self._bridge = monitor, open_bridge(monitor)
        monitor.start()
        self._last_reading = time.monotonic()  # it was not overdue at the old interval

    def _take_turn(self, deliveries: Sequence[Delivery]) -> None:
        try:
            with self._reading:
                self._take_reading(deliveries)
        except Exception:
            log.exception("a reading failed; please report this")
            with self._publishing:
                self._has_failed = True
                self._publish_nothing(deliveries)  # old numbers must not pass for new ones

    def _take_reading(self, deliveries: Sequence[Delivery]) -> None:
        metric_counts, event_counts = (self._counts(_of(signal, deliveries)) for signal in (METRICS, LOGS))
        status = AgentStatus(metric_counts, event_counts, self._reload_worked)
        snapshot = self._monitor.read()
        with self._publishing:
            if self._stopping.is_set():  # stopping kills the queries, which is no fault of Slurm's
                return
            event_queues = [delivery.send_queue for delivery in _of(LOGS, deliveries)]
            private_data, awaits_settings = snapshot.private_data, "config" in snapshot.pending
            draft = ReadingDraft(self._monitor, snapshot)
            evaluated = self._monitor.evaluate(snapshot, status, draft.observe if self._page else None)
            metric_set = self._monitor.save(evaluated, event_queues)
            del snapshot  # the job list is the largest thing in memory
            collection = self._bridge.collect(metric_set, with_page=bool(self._page))
            self._push(collection, deliveries)
            if self._page and not awaits_settings:  # their PrivateData decides who may see the page
                self._page.publish(self._place_on_page, collection.page, private_data)
                self._show(draft, metric_set)  # only now, as /metrics decides who may see both
        self._last_reading = time.monotonic()
        log.debug("%s: read %d series", metric_set.cluster, sum(metric_set.series_by_family.values()))

    def _show(self, draft: ReadingDraft, metric_set: MetricSet) -> None:
        """Gives the reading to the status page. A bug in that must not cost the reading."""
        try:
            self._shown, self._has_failed = draft.finish(metric_set), False
        except Exception:
            if not self._has_failed:
                log.exception("the status page cannot show this reading; please report this")
            self._shown, self._has_failed = None, True

    def _counts(self, deliveries: Sequence[Delivery]) -> dict[str, DeliveryCounts]:
        return {each.destination.name: each.send_queue.counts(self._monitor.name) for each in deliveries}

    def _publish_nothing(self, deliveries: Sequence[Delivery]) -> None:
        self._shown = None  # first, since the cluster's PrivateData goes with its part of /metrics
        if self._page:
            self._page.publish(self._place_on_page, {})
        self._push(Collection(self._bridge.resource, []), deliveries)

    def _push(self, collection: Collection, deliveries: Sequence[Delivery]) -> None:
        # Each size is read once, since a reload may change it meanwhile.
        batch_sizes = {delivery: delivery.destination.batch_size for delivery in _of(METRICS, deliveries)}
        requests = self._encoder.encode(collection, set(batch_sizes.values()))
        for delivery, size in batch_sizes.items():
            if requests[size]:
                delivery.send_queue.put(self._monitor.name, requests[size])


def _of(signal: Signal, deliveries: Sequence[Delivery]) -> list[Delivery]:
    return [delivery for delivery in deliveries if delivery.signal is signal]
