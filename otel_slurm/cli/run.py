"""otel-slurm run"""

import signal
import time
from collections.abc import Callable

from otel_slurm.cli.allocator import exit_at_once, hurry_threads, tune_allocator
from otel_slurm.cli.options import service_with_config
from otel_slurm.config import Config
from otel_slurm.runtime.agent import Agent
from otel_slurm.runtime.monitor import open_cluster
from otel_slurm.runtime.state import open_state
from otel_slurm.slurm.descriptors import raise_descriptor_limit


@service_with_config
def run(config: Config) -> int:
    """Run the agent: read Slurm each interval, serve /metrics and push OTLP."""
    return run_until_signalled(lambda: _agent(config))


def _agent(config: Config) -> Agent:
    state = open_state(config)
    events = bool(config.destinations_for("logs"))
    monitors = [open_cluster(config, cluster, state=state, events=events) for cluster in config.clusters]
    return Agent(config, monitors, state)


def run_until_signalled(make_agent: Callable[[], Agent]) -> int:
    received: list[int] = []  # not an Event: a handler must not take a lock that its own thread may hold
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: received.append(number))
    agent = make_agent()
    tune_allocator()
    raise_descriptor_limit()
    agent.start()
    while not received:
        time.sleep(0.2)
    hurry_threads()
    agent.stop()
    exit_at_once(0)
