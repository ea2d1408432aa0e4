"""otel-slurm run"""

import os
import signal
from collections.abc import Callable

from otel_slurm.cli.allocator import exit_at_once, tune_allocator
from otel_slurm.cli.options import config_file, read_config_again, service_with_config
from otel_slurm.config import Config
from otel_slurm.runtime.agent import Agent, Plan
from otel_slurm.runtime.opening import open_cluster
from otel_slurm.slurm.processes import raise_descriptor_limit


@service_with_config
def run(config: Config) -> int:
    """Run the agent: read Slurm each interval, serve /metrics and push OTLP. SIGHUP reloads the settings."""
    return run_until_stopped(config, _plan)


def _plan(config: Config) -> Plan:
    events = bool(config.destinations_for("logs"))
    return Plan(config, [open_cluster(config, cluster, events=events) for cluster in config.clusters])


def run_until_stopped(config: Config, plan: Callable[[Config], Plan]) -> int:
    received: set[int] = set()  # not an Event: a handler must not take a lock that its own thread may hold
    woken, waker = os.pipe()  # a signal writes a byte to it, whichever thread gets the signal
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: received.add(number))
    agent = Agent(plan(config), config_file())
    tune_allocator()
    raise_descriptor_limit()
    agent.start()
    while not received & {signal.SIGTERM, signal.SIGINT}:
        if signal.SIGHUP in received:
            received.remove(signal.SIGHUP)
            agent.reload(lambda: plan(read_config_again()))
        else:
            os.read(woken, 64)
    agent.stop()
    exit_at_once(0)
