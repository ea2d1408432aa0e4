"""Turns what history found in one reading into events."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from datetime import timedelta
from operator import attrgetter, itemgetter
from typing import TypeVar

from otel_slurm.config.events import Events
from otel_slurm.events.declarations import JOB_ENDED, JOB_STARTED, OUTAGE_ENDED, OUTAGE_STARTED, DeclaredEvent
from otel_slurm.events.records import Event, Severity
from otel_slurm.history.changes import Changes
from otel_slurm.model.names import ANY
from otel_slurm.model.nodes import Outage
from otel_slurm.model.runs import Run
from otel_slurm.model.snapshot import SourceName
from otel_slurm.support.text import printable
from otel_slurm.view.cluster import ClusterView

Subject = TypeVar("Subject")
Attributes = dict[str, str | int | None]  # None and "" are unknown, and are left out

# For each state, the severity of a run that ends in it, and what the body says that the job did.
_ENDINGS: Mapping[str | None, tuple[Severity, str]] = {
    "completed": ("INFO", "completed"),
    "cancelled": ("INFO", "was cancelled"),
    "preempted": ("INFO", "was preempted"),
    "requeued": ("INFO", "was requeued"),
    "resizing": ("INFO", "was resized"),
    "failed": ("WARN", "failed"),
    "timeout": ("WARN", "reached its time limit"),
    "out_of_memory": ("WARN", "ran out of memory"),
    "deadline": ("WARN", "missed its deadline"),
    "node_fail": ("ERROR", "was ended by a node's failure"),
    "boot_fail": ("ERROR", "was ended by a node's failure to boot"),
}
_UNKNOWN_ENDING: tuple[Severity, str] = ("INFO", "ended in an unknown way")


def event_sources(settings: Events) -> list[SourceName]:
    sources: list[SourceName] = ["jobs", "nodes", "diag", "accounting", "outages"]
    return [*sources, "job_names"] if settings.job_names else sources


def find_events(
    view: ClusterView,
    changes: Changes,
    settings: Events,
    job_names: Mapping[int, str],
    excluded_nodes: Set[str],
) -> Iterator[Event]:
    """Yields the events of the changes, oldest first, without those of excluded jobs and nodes.

    They are made one by one, since a reading may hold the endings of a whole cluster.
    """
    describe = _Describer(view, settings, job_names)
    is_included = view.settings.queue_of
    outages_started = (outage for outage in changes.outages_started if outage.node not in excluded_nodes)
    outages_ended = (outage for outage in changes.outages_ended if outage.node not in excluded_nodes)

    def by_time(
        subjects: Iterable[Subject], time: str, event_of: Callable[[Subject, int], Event]
    ) -> Iterator[Event]:
        timed = [(getattr(subject, time) or view.now, subject) for subject in subjects]
        return (event_of(subject, when) for when, subject in sorted(timed, key=itemgetter(0)))

    return heapq.merge(
        by_time(outages_started, "start", describe.outage_start),
        by_time(filter(is_included, changes.runs_started), "start", describe.job_start),
        by_time(filter(is_included, changes.runs_ended), "end", describe.job_end),
        by_time(outages_ended, "end", describe.outage_end),
        key=attrgetter("time"),
    )


class _Describer:
    """Makes the event for a run or an outage."""

    def __init__(self, view: ClusterView, settings: Events, job_names: Mapping[int, str]) -> None:
        self._cluster = view.cluster
        self._replay_shift = int(view.replay_shift)
        self._site = view.settings
        self._names_users = settings.users
        self._names_queues = settings.users or view.settings.queue_field != "user"
        self._job_names = job_names

    def job_start(self, run: Run, time: int) -> Event:
        body = f"{_job(run)} started on {run.nodes}."
        return self._event(
            JOB_STARTED, f"{run.id}/{run.submit}", time, "INFO", body, self._of_run(run), run.account
        )

    def job_end(self, run: Run, time: int) -> Event:
        severity, outcome = _ENDINGS.get(run.state, _UNKNOWN_ENDING)
        # Slurm has the use of only those steps whose end it has recorded.
        use: Attributes = {
            "cpu_used_seconds": None if run.cpu_time is None else round(run.cpu_time),
            "memory_peak_bytes": run.peak_memory,
            "gpu_utilization_peak": run.gpu_utilization_peak,
            "gpu_memory_peak_bytes": run.gpu_memory_peak,
        }
        attributes = self._of_run(run) | {
            "state": run.state,
            "exit_code": run.exit_code,
            "signal": run.signal or None,
            "run_seconds": run.elapsed if run.start and run.end else None,
            "failed_node": run.failed_node,
            "cancelled_by": run.cancelled_by if self._names_users else None,
            **(use if run.steps_ended else {}),
            "energy_joules": run.energy,
            "tasks": run.tasks if run.tasks > 1 else None,
        }
        body = f"{_job(run)} {outcome}{_circumstances(run)}."
        return self._event(JOB_ENDED, f"{run.id}/{run.submit}", time, severity, body, attributes, run.account)

    def outage_start(self, outage: Outage, time: int) -> Event:
        reason = f": {printable(outage.reason)}" if outage.reason else "."
        body = f"Node {outage.node} is {outage.state}{reason}"
        subject = f"{outage.node}/{outage.start}"
        return self._event(OUTAGE_STARTED, subject, time, "WARN", body, self._of_outage(outage))

    def outage_end(self, outage: Outage, time: int) -> Event:
        seconds = max(0, time - outage.start)
        body = f"Node {outage.node} is back in service after {timedelta(seconds=seconds)}."
        attributes = self._of_outage(outage) | {"outage_seconds": seconds}
        return self._event(OUTAGE_ENDED, f"{outage.node}/{outage.start}", time, "INFO", body, attributes)

    def _of_run(self, run: Run) -> Attributes:
        held = run.resources
        return {
            "job_id": str(run.id),
            "array_job_id": None if run.array_id is None else str(run.array_id),
            "array_task_id": None if run.array_task is None else str(run.array_task),
            "job_name": self._job_names.get(run.id),
            "queue": self._site.queue_of(run) if self._names_queues else None,
            "pool": run.partition,
            "priority_class": run.qos,
            "user": run.user if self._names_users else None,
            "nodes": run.nodes,
            "restarts": run.restarts,
            "cpus": held.get("cpu"),
            "memory_bytes": held.get("memory"),
            "gpus": held.get("gpu"),
            "gpu_type": ",".join(sorted(run.gpus.keys() - {ANY})) if run.gpus else None,
            "time_limit_seconds": run.time_limit,
            "submit_time": run.submit + self._replay_shift if run.submit else None,
            "wait_seconds": max(0, run.start - run.eligible) if run.start and run.eligible else None,
        }

    def _of_outage(self, outage: Outage) -> Attributes:
        set_by = outage.set_by if self._names_users else None
        return {"node": outage.node, "state": outage.state, "reason": outage.reason, "set_by": set_by}

    def _event(
        self,
        declared: DeclaredEvent,
        subject: str,
        time: int,
        severity: Severity,
        body: str,
        attributes: Attributes,
        account: str | None = None,
    ) -> Event:
        """Makes an event with its id.

        `subject` names the run or the outage by what Slurm says of it, so that every agent agrees.
        """
        known = {name: value for name, value in attributes.items() if value is not None and value != ""}
        known.update(self._site.attributes, cluster=self._cluster)
        event_id = f"{self._cluster}/{subject}/{declared.name.removeprefix('slurm.')}"
        return Event(declared.name, event_id, time + self._replay_shift, severity, body, known, account)


def _job(run: Run) -> str:
    if run.array_id is not None and run.array_task is not None:
        return f"Job {run.array_id}_{run.array_task}"
    return f"Job {run.array_id or run.id}" + (f", with {run.tasks} tasks," if run.tasks > 1 else "")


def _circumstances(run: Run) -> str:
    """The end of a sentence about a run: where it ran, for how long, and its exit code or signal."""
    if not run.start:
        return " before it ran"
    words = f" on {run.nodes}"
    if run.end:
        words += f" after {timedelta(seconds=run.elapsed)}"
    if run.state == "out_of_memory":  # its signal, 125, is only Slurm's mark for that state
        return words
    if run.signal:
        return f"{words}, with signal {run.signal}"
    return f"{words}, with exit code {run.exit_code}" if run.exit_code else words
