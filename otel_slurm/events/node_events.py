"""The final record of each run on a compute node."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from operator import attrgetter

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.events import Events
from otel_slurm.events.declarations import NODE_JOB_ENDED
from otel_slurm.events.records import Event
from otel_slurm.model.node_jobs import UNKNOWN, JobEnd, JobGpu, NodeJob
from otel_slurm.support.grouping import group_by

# A figure that is made of samples is unknown if more of the run than this lies outside them.
_MOST_SECONDS_UNSEEN = 60


def find_node_events(
    cluster: str, jobs: Iterable[NodeJob], gpus: Iterable[JobGpu], site: ClusterSettings, settings: Events
) -> Iterator[Event]:
    """Yields an event for each of the jobs that has ended. `jobs` must be only those that may be named."""
    gpus_by_run = group_by(gpus, lambda gpu: gpu.job.key)
    for job in jobs:
        if not (end := job.end):
            continue
        identity = job.identity
        queue = site.queue(identity.account, identity.partition, identity.user)
        attributes = {
            "node": job.node,
            "job_id": job.id,
            "user": identity.user if settings.users else None,
            "queue": queue if settings.users or site.queue_field != "user" else None,
            "pool": identity.partition,
            "priority_class": identity.qos,
            "run_seconds": _rounded(end.run_seconds),
            "cpu_used_seconds": _rounded(job.usage.cpu_time),
            "memory_peak_bytes": job.memory_peak if end.unseen_seconds <= _MOST_SECONDS_UNSEEN else None,
            "oom_kills": job.usage.oom_kills,
            **_of_gpus(job, end, gpus_by_run.get(job.key, ())),
        }
        known = {name: value for name, value in attributes.items() if value is not None and value != UNKNOWN}
        yield Event(
            NODE_JOB_ENDED.name,
            f"{cluster}/{job.id}/{job.node}/{job.run}/node.job.ended",
            int(end.time),
            "WARN" if job.usage.oom_kills else "INFO",
            _body(job, end),
            {**known, **site.attributes, "cluster": cluster},
            identity.account,
        )


def _of_gpus(job: NodeJob, end: JobEnd, gpus: Sequence[JobGpu]) -> dict[str, int | None]:
    """The attributes about a job's GPUs. Each is known only if it is for every GPU and the whole run."""
    count = max(len(gpus), len(job.identity.gpus))
    is_whole = len(gpus) == count > 0 and end.unseen_seconds <= _MOST_SECONDS_UNSEEN
    least_measured = (end.run_seconds or 0) - _MOST_SECONDS_UNSEEN
    was_alone = is_whole and all((gpu.measured_time or 0) >= least_measured for gpu in gpus)

    def of_all(combine: Callable[[list[float]], float], name: str) -> int | None:
        values = list(map(attrgetter(name), gpus))
        return None if None in values else round(combine(values))

    return {
        "gpus": count if count or job.identity.partition != UNKNOWN else None,
        "gpu_busy_seconds": of_all(sum, "busy_time") if was_alone else None,
        "gpu_memory_peak_bytes": of_all(max, "memory_peak") if is_whole else None,
        "gpu_energy_joules": of_all(sum, "energy") if was_alone else None,
    }


def _body(job: NodeJob, end: JobEnd) -> str:
    words = f"Job {job.id} ended on {job.node}"
    if end.run_seconds is not None:
        words += f" after {timedelta(seconds=round(end.run_seconds))}"
    if kills := job.usage.oom_kills:
        words += f"; the kernel had killed {kills} of its processes for lack of memory"
    return f"{words}."


def _rounded(amount: float | None) -> int | None:
    return None if amount is None else round(amount)
