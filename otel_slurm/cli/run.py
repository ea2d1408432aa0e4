"""otel-slurm run"""

import signal
import threading

import click

from otel_slurm.agent import Agent
from otel_slurm.cli.allocator import tune_allocator
from otel_slurm.cli.options import with_config
from otel_slurm.config import Config


@click.command()
@with_config
def run(config: Config) -> int:
    """Run the agent: read Slurm each interval, serve /metrics and push OTLP."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    agent = Agent(config)
    tune_allocator()
    agent.start()
    while not stop.wait(0.5):  # a signal that another thread receives does not wake this one
        pass
    agent.stop()
    return 0
