"""A delivery for each destination and signal. One whose destination keeps its name keeps its queue."""

import logging
import sys
import time
from collections.abc import Sequence

from otel_slurm.config import Config, Destination
from otel_slurm.events.screen import EventScreen
from otel_slurm.export.otlp.delivery import Delivery
from otel_slurm.export.otlp.destination import open_sender
from otel_slurm.export.otlp.logs import LOGS
from otel_slurm.export.otlp.metrics import METRICS
from otel_slurm.export.otlp.send_queue import SendQueue, queue_bytes
from otel_slurm.export.otlp.sender import Sender
from otel_slurm.export.otlp.signal import Signal
from otel_slurm.state.file import StateFile
from otel_slurm.state.requests import UNUSED_QUEUE_DAYS, RequestStore, expire_unused_queues, stored_queues

log = logging.getLogger(__name__)

Senders = Sequence[tuple[Destination, Signal, Sender]]


def open_senders(config: Config, events: bool) -> Senders:
    """Raises ConfigError if a secret or a certificate is missing. Nothing connects yet."""
    return [
        (destination, signal, open_sender(destination, signal))
        for signal in ([METRICS, LOGS] if events else [METRICS])
        for destination in config.destinations_for(signal.name)
    ]


class Deliveries:
    def __init__(self, state: StateFile | None) -> None:
        self._state = state
        self._by_queue: dict[str, Delivery] = {}  # by the queue's name in the state file
        # A reading under way may still add to these, so a destination that returns gets the same one.
        self._removed: dict[str, tuple[Delivery, float]] = {}  # with the time of removal

    def current(self) -> list[Delivery]:
        return list(self._by_queue.values())

    def update(self, config: Config, senders: Senders) -> None:
        screen = EventScreen(config)
        self._screen_waiting_events(screen)
        before, self._by_queue = self._by_queue, {}
        oldest_kept = time.monotonic() - UNUSED_QUEUE_DAYS * 86400
        self._removed = {
            send_queue: kept for send_queue, kept in self._removed.items() if kept[1] > oldest_kept
        }
        for destination, signal, sender in senders:
            send_queue, max_bytes = (
                f"{destination.name}/{signal.name}",
                queue_bytes(config, destination, signal),
            )
            delivery = before.pop(send_queue, None)
            if not delivery or delivery.destination != destination:
                what = "" if signal is METRICS else " events"
                to = destination
                log.info("pushing%s to %s (%s, %s)", what, to.endpoint, to.name, to.protocol)
            if send_queue in self._removed:
                delivery, _ = self._removed.pop(send_queue)
            if delivery:
                delivery.reconfigure(destination, sender, max_bytes, config.interval)
            else:
                store = RequestStore(self._state, send_queue) if self._state else None
                delivery = Delivery(
                    destination,
                    sender,
                    max_bytes,
                    config.interval,
                    store,
                    signal,
                    screen if signal is LOGS else None,
                )
            self._by_queue[send_queue] = delivery
        for send_queue, removed in before.items():
            log.info(
                "no longer pushing %s to %s; the %d that wait get one more attempt",
                removed.signal.counted,
                removed.destination.name,
                removed.send_queue.backlog(),
            )
            removed.begin_closing()
            self._removed[send_queue] = removed, time.monotonic()
        if self._state:
            expire_unused_queues(self._state, self._by_queue.keys(), time.time())

    def _screen_waiting_events(self, screen: EventScreen) -> None:
        """Applies the settings to the events that wait.

        Also those for a destination that is gone, which stay in the state file for some days.
        """
        deliveries = self._by_queue | {
            send_queue: delivery for send_queue, (delivery, _) in self._removed.items()
        }
        for delivery in deliveries.values():
            if delivery.signal is LOGS:
                delivery.send_queue.screen_with(screen)
        if not self._state:
            return
        for send_queue in stored_queues(self._state) - deliveries.keys():
            if send_queue.endswith(f"/{LOGS.name}"):
                SendQueue(send_queue, sys.maxsize, RequestStore(self._state, send_queue), LOGS).screen_with(
                    screen
                )
