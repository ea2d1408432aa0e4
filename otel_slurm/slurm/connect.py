"""Builds the backend that a cluster's settings call for."""

import time

from otel_slurm.config import Cluster, Config
from otel_slurm.config.secret_variables import withhold_secret_variables
from otel_slurm.slurm.backend import Backend
from otel_slurm.slurm.commands.backend import Caller
from otel_slurm.slurm.commands.one_job import CommandJobBackend
from otel_slurm.slurm.commands.runner import Runner
from otel_slurm.slurm.job_backend import JobBackend
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.slurm.recording.transports import Recorder, Replay
from otel_slurm.slurm.rest.one_job import RestJobBackend
from otel_slurm.slurm.transport import Transport
from otel_slurm.support.units import MIB


def connect(config: Config, cluster: Cluster, user_names: bool) -> tuple[JobBackend, float | None]:
    """The backend and, for a replay, the time of the recording."""
    if cluster.replay:
        recording = Recording.load(cluster.replay, config.max_reply_mib * MIB)
        return _backend(Replay(recording), config, cluster, True, recording), recording.time
    return _backend(open_transport(config, cluster), config, cluster, user_names), None


def backend_settings(config: Config, cluster: Cluster, user_names: bool) -> object:
    """Equal for settings of which `connect` makes the same backend."""
    place = cluster.bin_dir, cluster.slurm_conf, cluster.rest, cluster.replay
    return place, user_names, config.max_reply_mib, config.max_usage_jobs


def connect_recording(config: Config, cluster: Cluster) -> tuple[Backend, Recording]:
    """The recording fills as the backend is read."""
    uid = Caller.current(cluster.slurm_conf).uid
    recording = Recording("rest" if cluster.rest else "commands", time.time(), uid, {}, {})
    recorder = Recorder(open_transport(config, cluster), recording)
    return _backend(recorder, config, cluster, user_names=True), recording


def open_transport(config: Config, cluster: Cluster) -> Transport:
    withhold_secret_variables(config)
    max_bytes = config.max_reply_mib * MIB
    if not cluster.rest:
        return Runner(cluster, max_bytes)
    from otel_slurm.slurm.rest.client import RestClient  # requests is slow to import

    return RestClient(cluster.rest, max_bytes)


def _backend(
    transport: Transport,
    config: Config,
    cluster: Cluster,
    user_names: bool,
    replayed: Recording | None = None,
) -> JobBackend:
    if replayed and replayed.source == "rest":
        return RestJobBackend(transport, max_jobs=2**32)  # there is no slurmrestd to protect
    if cluster.rest and not replayed:
        return RestJobBackend(transport, cluster.rest.max_jobs)
    caller = Caller(replayed.uid) if replayed else Caller.current(cluster.slurm_conf)
    return CommandJobBackend(transport, caller, user_names, config.max_usage_jobs)
