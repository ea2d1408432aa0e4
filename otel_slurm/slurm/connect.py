"""Builds the reader that a cluster's settings call for."""

import time
from collections.abc import Collection

from otel_slurm.config import Cluster, Config
from otel_slurm.model import SourceName
from otel_slurm.slurm.commands.runner import Runner
from otel_slurm.slurm.commands.source import Caller, CommandSource
from otel_slurm.slurm.reader import Reader
from otel_slurm.slurm.recording import Recorder, Recording, Replay
from otel_slurm.slurm.rest.client import RestClient
from otel_slurm.slurm.rest.source import RestSource
from otel_slurm.slurm.source import MIB, Source, Transport

HISTORY = 3600  # how far back a single reading looks in accounting


def connect(
    config: Config, cluster: Cluster, wanted: Collection[SourceName], *, user_names: bool, history: int = 0
) -> Reader:
    if cluster.replay:
        recording = Recording.load(cluster.replay)
        source = _replayed(recording, config)
        return Reader(source, wanted, config, cluster.name, HISTORY, recording.time)
    source = _live(_transport(config, cluster), config, cluster, user_names)
    return Reader(source, wanted, config, cluster.name, history)


def connect_recording(
    config: Config, cluster: Cluster, wanted: Collection[SourceName]
) -> tuple[Reader, Recording]:
    """The recording fills as the reader reads."""
    uid = Caller.current(cluster.slurm_conf).uid
    recording = Recording("rest" if cluster.rest else "commands", time.time(), uid, {}, {})
    source = _live(Recorder(_transport(config, cluster), recording), config, cluster, user_names=True)
    return Reader(source, wanted, config, cluster.name, HISTORY), recording


def _transport(config: Config, cluster: Cluster) -> Transport:
    max_bytes = config.max_reply_mib * MIB
    return RestClient(cluster.rest, max_bytes) if cluster.rest else Runner(cluster, max_bytes)


def _live(transport: Transport, config: Config, cluster: Cluster, user_names: bool) -> Source:
    if cluster.rest:
        return RestSource(transport, cluster.rest.max_jobs)
    return CommandSource(transport, Caller.current(cluster.slurm_conf), user_names, config.max_usage_jobs)


def _replayed(recording: Recording, config: Config) -> Source:
    if recording.source == "rest":
        return RestSource(Replay(recording), max_jobs=2**32)  # there is no slurmrestd to protect
    return CommandSource(Replay(recording), Caller(recording.uid), True, config.max_usage_jobs)
