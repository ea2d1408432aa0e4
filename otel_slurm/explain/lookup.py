"""The queries behind one answer. Each is made once, and one that fails costs only its own part."""

import contextlib
import logging
import time
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.schema import changed
from otel_slurm.explain.measured import GpuTime, Window
from otel_slurm.model.cluster import License, Partition, Reservation
from otel_slurm.model.job_records import JobId, JobRecord, PastRun, PendingJobs, RunningUse
from otel_slurm.model.scheduling import Bounds, JobOptions, PartitionRules, QosRules, SchedulerSettings
from otel_slurm.model.snapshot import Snapshot, SourceName
from otel_slurm.runtime.poller import Poller
from otel_slurm.slurm.backend import Parsed, PollContext, describe
from otel_slurm.slurm.clock import SlurmClock
from otel_slurm.slurm.connect import connect
from otel_slurm.slurm.formats.job_ids import is_meant
from otel_slurm.slurm.job_backend import OnAnotherCluster
from otel_slurm.support.errors import NotOffered, SourceError
from otel_slurm.view.cluster import ClusterView

if TYPE_CHECKING:
    from otel_slurm.explain.store import PrometheusStore

log = logging.getLogger(__name__)

Value = TypeVar("Value")

_SOURCES_OF_IDLE: tuple[SourceName, ...] = ("nodes", "partitions", "reservations", "config")


class Lookup:
    """A query gives None if it could not be answered, and `unknown` then says why."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        # A job in a partition that the metrics leave out is still somebody's job.
        self._config, self._cluster = config, changed(cluster, exclude_pools=[], include_pools=[])
        self._backend, recorded_at = connect(config, cluster, user_names=True)
        self._clock = SlurmClock(recorded_at)
        self._answers: dict[Hashable, Any] = {}
        self._asked_as: dict[int, int] = {}  # for each record's id, the id that found it
        self.has_store = config.prometheus is not None
        self.elsewhere: str | None = None  # where a federation has put a job that was asked for
        self.unknown: dict[str, str] = {}
        self.failed: set[str] = set()  # the parts that are unknown through a fault
        if not self._clock.is_known:
            # The statistics tell the controller's time. If it is down, the next query says so.
            with contextlib.suppress(SourceError, NotOffered, ValueError, LookupError):
                self._backend.read("diag", PollContext(config.timeout / 5, self._clock))
        self.now = self._clock.at(time.monotonic())  # on the controller's clock, or the recording's
        self.time = self.now + self._clock.replay_shift()

    def close(self) -> None:
        self._backend.close()

    def shown_time(self, timestamp: int | None) -> int | None:
        """The times of a recording are moved to now."""
        return None if timestamp is None else timestamp + int(self.time - self.now)

    def note_unknown(self, part: str, why: str) -> None:
        self.unknown.setdefault(part, why)

    def records(self, job: JobId) -> list[JobRecord] | None:
        found = self._ask("controller", job.number, lambda poll: self._read_records(job.number, poll))
        return found and [record for record in found if is_meant(record.identity, job)]

    def options(self, record: JobRecord) -> JobOptions | None:
        number = self._asked_as[record.job.id]

        def read(poll: PollContext) -> dict[int, JobOptions]:
            names = {one.job.id: one.identity.name or "" for one in self.records(JobId(number)) or ()}
            return self._backend.options(number, names, poll)

        return (self._ask("options", number, read, optional=True) or {}).get(record.job.id)

    def past_runs(self, job: JobId) -> list[PastRun] | None:
        return self._past_runs(JobId(job.number, job.task), job)

    def past_runs_of_unstarted_task(self, job: JobId) -> list[PastRun] | None:
        """Tasks that were cancelled before they started share a record, which only the array's id finds."""
        return self._past_runs(JobId(job.number), job)

    def pending_jobs(self) -> PendingJobs | None:
        return self._ask("queue", None, self._backend.pending_jobs)

    def bounds(self, record: JobRecord, pool: PartitionRules, with_use: bool) -> Bounds | None:
        """By REST the use of limits costs a list of all jobs, and is left out unless `with_use`."""
        spec = record.job.spec
        key = (spec.user, spec.account, spec.qos, pool.name, with_use)
        return self._ask("limits", key, lambda poll: self._backend.bounds(record, pool, with_use, poll))

    def partition_rules(self) -> dict[str, PartitionRules] | None:
        found = self._ask("partition_rules", None, self._backend.partition_rules, optional=True)
        return None if found is None else {rules.name: rules for rules in found}

    def qos_rules(self) -> dict[str, QosRules] | None:
        return self._ask("qos_rules", None, self._backend.qos_rules, optional=True)

    def scheduler_settings(self) -> SchedulerSettings | None:
        return self._ask("settings", None, self._backend.scheduler_settings, optional=True)

    def measured_gpus(self, window: Window) -> list[GpuTime]:
        found = self._ask_store(("gpus", window), lambda store: store.gpu_times([window]))
        if found is not None and window.job_id not in found:
            self.note_unknown("store", "the store has no series of this job's GPUs")
        return (found or {}).get(window.job_id, [])

    def measured_memory(self, window: Window) -> int | None:
        found = self._ask_store(("memory", window), lambda store: store.peak_memory([window]))
        return (found or {}).get(window.job_id)

    def running_use(self, job_id: int) -> RunningUse | None:
        use = self._ask("use", job_id, lambda poll: self._backend.running_use(job_id, poll))
        if use is None:
            self.note_unknown("use", "sstat measured no step; it answers only the job's owner and root")
        return use

    def nodes(self) -> ClusterView | None:
        reading = self._reading()
        return reading[1] if reading else None

    def partitions(self) -> Sequence[Partition] | None:
        snapshot = self._snapshot_with("partitions")
        return snapshot.partitions if snapshot else None

    def reservations(self) -> Sequence[Reservation] | None:
        snapshot = self._snapshot_with("reservations")
        return snapshot.reservations if snapshot else None

    def hides_reservations(self) -> bool:
        """Whether PrivateData is known to keep other users' reservations from this one."""
        if not (view := self.nodes()):
            return False
        site = view.config
        return "reservations" in ((site.private_data if site.hidden is None else site.hidden) or ())

    def licenses(self) -> list[License] | None:
        return self._ask("licenses", None, lambda poll: list(self._backend.read("licenses", poll).value))

    def _read_records(self, number: int, poll: PollContext) -> list[JobRecord]:
        try:
            records = self._readable("controller", self._backend.records(number, poll))
        except OnAnotherCluster as moved:
            self.elsewhere = str(moved)
            return []
        self._asked_as.update((record.job.id, number) for record in records)
        return records

    def _past_runs(self, asked: JobId, meant: JobId) -> list[PastRun] | None:
        found = self._ask(
            "accounting",
            asked,
            lambda poll: self._readable("accounting", self._backend.past_runs(asked, poll)),
        )
        return found and [past for past in found if is_meant(past.identity, meant)]

    def _readable(self, part: str, parsed: Parsed[Value]) -> Value:
        if problem := parsed.shortfalls.get("bad_rows"):
            self.note_unknown(part, f"the reply is partly unreadable: {problem}")
        return parsed.value

    def _reading(self) -> tuple[Snapshot, ClusterView] | None:
        return self._ask("nodes", None, lambda _: self._read_nodes())

    def _snapshot_with(self, source: SourceName) -> Snapshot | None:
        if not (reading := self._reading()):
            return None
        snapshot, _ = reading
        if (status := snapshot.status.get(source)) and status.error:
            self.note_unknown(source, status.error)
        return snapshot if snapshot.has(source) else None

    def _ask_store(self, key: Hashable, query: "Callable[[PrometheusStore], Value]") -> Value | None:
        if not (settings := self._config.prometheus):
            return None
        from otel_slurm.explain.store import PrometheusStore  # requests is slow to import

        cluster = self._cluster.name or self._backend.cluster_name()
        return self._ask("store", key, lambda _: query(PrometheusStore(settings, cluster)))

    def _read_nodes(self) -> tuple[Snapshot, ClusterView]:
        """As the metrics see them, so that idle means the same in both."""
        poller = Poller(self._backend, _SOURCES_OF_IDLE, self._config)
        poller.clock = self._clock
        snapshot = poller.read()
        if not snapshot.has("nodes"):
            status = snapshot.status.get("nodes")
            raise SourceError(status.error if status else "this source has none")
        return snapshot, ClusterView(snapshot, ClusterSettings(self._config, self._cluster))

    def _ask(
        self, part: str, key: Hashable, query: Callable[[PollContext], Value], optional: bool = False
    ) -> Value | None:
        """An `optional` part that the source does not offer only costs a claim, and is not listed."""
        if (part, key) not in self._answers:
            # After a fault it is not asked again: each try could take a whole timeout.
            self._answers[part, key] = None if part in self.failed else self._try(part, query, optional)
        answer: Value | None = self._answers[part, key]
        return answer

    def _try(self, part: str, query: Callable[[PollContext], Value], optional: bool) -> Value | None:
        try:
            return query(PollContext(self._config.timeout, self._clock))
        except NotOffered as error:
            if not optional:
                self.note_unknown(part, str(error))
        except SourceError as error:
            self.note_unknown(part, str(error))
            self.failed.add(part)
        except (ValueError, LookupError) as error:
            log.debug("%s failed", part, exc_info=True)
            self.note_unknown(part, f"the reply is unreadable ({describe(error)})")
            self.failed.add(part)
        return None
