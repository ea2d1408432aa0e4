"""The running agent: a loop for each cluster, the /metrics server, and a delivery for each destination."""

import logging
import time
from collections.abc import Sequence

from otel_slurm.config import Config
from otel_slurm.export.otlp.delivery import Delivery
from otel_slurm.export.otlp.destination import open_sender
from otel_slurm.export.otlp.logs import LOGS
from otel_slurm.export.otlp.metrics import METRICS
from otel_slurm.export.otlp.queue import queue_bytes
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.prometheus.server import MetricsServer
from otel_slurm.runtime.cluster_loop import ClusterLoop
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.state.file import StateFile
from otel_slurm.state.requests import RequestStore
from otel_slurm.support.errors import ConfigError

log = logging.getLogger(__name__)

_LAST_SEND_SECONDS = 2.5


class Agent:
    """Creating it checks everything that can be checked without asking Slurm."""

    def __init__(
        self,
        config: Config,
        monitors: Sequence[ClusterMonitor],
        state: StateFile | None = None,
        push_offset: float = 0,
    ) -> None:
        """With a `push_offset` the page is ready at once, but pushing starts that much later."""
        self._config = config
        signals = [METRICS, LOGS] if any(monitor.events for monitor in monitors) else [METRICS]
        senders = [
            (destination, signal, open_sender(destination, signal))
            for signal in signals
            for destination in config.destinations_for(signal.name)
        ]
        if not senders and not config.server.enabled:
            raise ConfigError("the metrics would go nowhere: give --otlp-endpoint, or leave the server on")
        self._loops = [
            ClusterLoop(config, position, monitor, push_offset) for position, monitor in enumerate(monitors)
        ]
        self._server = (
            MetricsServer(config.server, Page(), self._is_healthy) if config.server.enabled else None
        )
        self._deliveries = [
            Delivery(
                destination,
                sender,
                queue_bytes(config, destination, signal),
                config.interval,
                RequestStore(state, f"{destination.name}/{signal.name}") if state else None,
                signal,
            )
            for destination, signal, sender in senders
        ]

    def start(self) -> None:
        if self._server:
            self._server.start()
            log.info("serving %s", self._server.url)
        for delivery in self._deliveries:
            to, what = delivery.destination, "" if delivery.signal is METRICS else " events"
            log.info("pushing%s to %s (%s, %s)", what, to.endpoint, to.name, to.protocol)
        for loop in self._loops:
            loop.start(self._server.page if self._server else None, self._deliveries)

    def stop(self) -> None:
        deadline = time.monotonic() + _LAST_SEND_SECONDS
        for loop in self._loops:
            loop.stop()
        for delivery in self._deliveries:
            delivery.begin_closing()
        if self._server:
            self._server.stop()
        for delivery in self._deliveries:
            delivery.finish(deadline - time.monotonic())

    def _is_healthy(self) -> bool:
        """Slurm being down is no reason to restart the agent; a loop that has stopped is."""
        allowed = 3 * self._config.interval + self._config.timeout + 30
        return all(time.monotonic() - loop.last_reading < allowed for loop in self._loops)
