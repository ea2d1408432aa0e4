"""Builds the backend that a cluster's settings call for."""

import time

from otel_slurm.config import Cluster, Config
from otel_slurm.config.secret_variables import withhold_secret_variables
from otel_slurm.slurm.backend import Backend
from otel_slurm.slurm.commands.backend import Caller, CommandBackend
from otel_slurm.slurm.commands.one_job import CommandJobBackend
from otel_slurm.slurm.commands.runner import Runner
from otel_slurm.slurm.job_backend import JobBackend
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.slurm.recording.transports import Recorder, Replay
from otel_slurm.slurm.rest.backend import RestBackend
from otel_slurm.slurm.rest.one_job import RestJobBackend
from otel_slurm.slurm.transport import Transport
from otel_slurm.support.units import MIB


def connect(config: Config, cluster: Cluster, user_names: bool) -> tuple[Backend, float | None]:
    """The backend and, for a replay, the time of the recording."""
    if cluster.replay:
        recording = Recording.load(cluster.replay, config.max_reply_mib * MIB)
        return _replayed(recording, config), recording.time
    return _live(_transport(config, cluster), config, cluster, user_names), None


def backend_settings(config: Config, cluster: Cluster, user_names: bool) -> object:
    """Equal for settings of which `connect` makes the same backend."""
    place = cluster.bin_dir, cluster.slurm_conf, cluster.rest, cluster.replay
    return place, user_names, config.max_reply_mib, config.max_usage_jobs


def connect_recording(config: Config, cluster: Cluster) -> tuple[Backend, Recording]:
    """The recording fills as the backend is read."""
    uid = Caller.current(cluster.slurm_conf).uid
    recording = Recording("rest" if cluster.rest else "commands", time.time(), uid, {}, {})
    recorder = Recorder(_transport(config, cluster), recording)
    return _live(recorder, config, cluster, user_names=True), recording


def connect_for_job(config: Config, cluster: Cluster) -> tuple[JobBackend, float | None]:
    """Like `connect`, for questions about one job."""
    if cluster.replay:
        recording = Recording.load(cluster.replay, config.max_reply_mib * MIB)
        if recording.source == "rest":
            return RestJobBackend(Replay(recording), max_jobs=2**32), recording.time
        return CommandJobBackend(Replay(recording), Caller(recording.uid), True, 0), recording.time
    transport = _transport(config, cluster)
    if cluster.rest:
        return RestJobBackend(transport, cluster.rest.max_jobs), None
    return CommandJobBackend(transport, Caller.current(cluster.slurm_conf), True, 0), None


def _transport(config: Config, cluster: Cluster) -> Transport:
    withhold_secret_variables(config)
    max_bytes = config.max_reply_mib * MIB
    if not cluster.rest:
        return Runner(cluster, max_bytes)
    from otel_slurm.slurm.rest.client import RestClient  # requests is slow to import

    return RestClient(cluster.rest, max_bytes)


def _live(transport: Transport, config: Config, cluster: Cluster, user_names: bool) -> Backend:
    if cluster.rest:
        return RestBackend(transport, cluster.rest.max_jobs)
    return CommandBackend(transport, Caller.current(cluster.slurm_conf), user_names, config.max_usage_jobs)


def _replayed(recording: Recording, config: Config) -> Backend:
    if recording.source == "rest":
        return RestBackend(Replay(recording), max_jobs=2**32)  # there is no slurmrestd to protect
    return CommandBackend(Replay(recording), Caller(recording.uid), True, config.max_usage_jobs)
