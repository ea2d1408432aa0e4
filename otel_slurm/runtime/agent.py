"""The running agent: a loop for each cluster, the /metrics server, and a delivery for each destination."""

import itertools
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from otel_slurm.config import Config
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.prometheus.server import MetricsServer
from otel_slurm.runtime.cluster_loop import ClusterLoop
from otel_slurm.runtime.deliveries import Deliveries, Senders, open_senders
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.state import open_state, uses_default_directory
from otel_slurm.runtime.status_page import StatusPage
from otel_slurm.state.default_directory import note_settings
from otel_slurm.support.errors import AgentError, ConfigError

log = logging.getLogger(__name__)

_LAST_READING_SECONDS = 3
_LAST_SEND_SECONDS = 2.5


class Plan(NamedTuple):
    """What the settings call for. Making one asks Slurm nothing and leaves the state alone."""

    config: Config
    monitors: Sequence[ClusterMonitor]
    push_offset: float = 0  # the page is ready at once, but pushing starts this much later


class Agent:
    """Creating it checks everything that can be checked without asking Slurm."""

    def __init__(self, plan: Plan, config_file: str | None = None) -> None:
        self._config = config = plan.config
        senders = _checked_senders(plan)
        self._state = open_state(config, config_file)
        self._page = Page() if config.server.enabled else None
        self._places_on_page = itertools.count()
        self._loops = {monitor.name: self._new_loop(monitor) for monitor in plan.monitors}
        self._server = self._new_server(self._page) if self._page else None
        self._deliveries = Deliveries(self._state.file)
        self._deliveries.update(config, senders)
        self._push_offset = plan.push_offset

    def start(self) -> None:
        if self._server:
            self._server.start()
            log.info("serving %s; the status page is at %s", self._server.url, self._server.root_url)
        for loop in self._loops.values():
            loop.start(self._deliveries.current(), self._push_offset)

    def reload(self, make_plan: Callable[[], Plan]) -> None:
        """Takes all of the new settings or none."""
        try:
            self._change_to(make_plan())
        except Exception as error:
            is_bug = not isinstance(error, AgentError)
            log.error("the reload failed, so the old settings stay: %s", error, exc_info=is_bug)
            for loop in self._loops.values():
                loop.note_failed_reload()
        else:
            log.info("the settings are reloaded")

    def stop(self) -> None:
        for loop in self._loops.values():
            loop.take_last_reading(_LAST_READING_SECONDS)
        deadline = time.monotonic() + _LAST_SEND_SECONDS
        for loop in self._loops.values():
            loop.stop()
        deliveries = self._deliveries.current()
        for delivery in deliveries:
            delivery.begin_closing()
        if self._server:
            self._server.stop()
        for delivery in deliveries:
            delivery.finish(deadline - time.monotonic())

    def _change_to(self, plan: Plan) -> None:
        config = plan.config
        _refuse_what_needs_a_restart(self._config, config)
        senders = _checked_senders(plan)
        before = self._loops
        loops = {
            monitor.name: before.get(monitor.name) or self._new_loop(monitor) for monitor in plan.monitors
        }
        if self._server:
            self._server.reconfigure(config.server)  # the last check, and the first change

        self._config, self._loops = config, loops
        if self._state.file and uses_default_directory(config):
            note_settings(self._state.file, config)
        for name in before.keys() - loops.keys():
            before[name].retire()
        self._deliveries.update(config, senders)
        for monitor in plan.monitors:
            if monitor.name in before:
                loops[monitor.name].change_to(monitor, self._deliveries.current())
            else:
                loops[monitor.name].start(self._deliveries.current(), plan.push_offset)

    def _new_server(self, page: Page) -> MetricsServer:
        status_page = StatusPage(
            lambda: [loop.status() for loop in self._loops.values()],
            lambda: [delivery.status() for delivery in self._deliveries.current()],
        )
        return MetricsServer(self._config.server, page, self._is_healthy, status_page.render)

    def _new_loop(self, monitor: ClusterMonitor) -> ClusterLoop:
        monitor.keep_in(self._state)
        return ClusterLoop(monitor, self._page, next(self._places_on_page))

    def _is_healthy(self) -> bool:
        """Whether every cluster's loop still runs.

        Slurm being down is no reason to restart the agent; a loop that has stopped is.
        """
        return not any(loop.is_stuck() for loop in self._loops.values())


def _checked_senders(plan: Plan) -> Senders:
    senders = open_senders(plan.config, events=any(monitor.events for monitor in plan.monitors))
    if not senders and not plan.config.server.enabled:
        raise ConfigError("the metrics would go nowhere: give --otlp-endpoint, or leave the server on")
    return senders


def _refuse_what_needs_a_restart(old: Config, new: Config) -> None:
    if new.state_dir != old.state_dir:
        raise ConfigError("state_dir cannot change without a restart")
    if new.server.enabled != old.server.enabled:
        raise ConfigError("server.enabled cannot change without a restart")
    if uses_default_directory(new) != uses_default_directory(old):
        raise ConfigError("the agent cannot change between a replay and Slurm without a restart")
    was_replay = {cluster.name: bool(cluster.replay) for cluster in old.clusters}
    for cluster in new.clusters:
        if cluster.name in was_replay and was_replay[cluster.name] != bool(cluster.replay):
            raise ConfigError("a cluster cannot change between a replay and Slurm without a restart")
