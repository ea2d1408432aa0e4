"""The queries behind one answer. Each is made once, and one that fails costs only its own part."""

import contextlib
import logging
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.config.schema import changed
from otel_slurm.model.accounts import Limit
from otel_slurm.model.cluster import License, Partition, Reservation
from otel_slurm.model.job_records import JobId, JobRecord, PastRun, Queue, RunningUse
from otel_slurm.model.snapshot import SourceName
from otel_slurm.runtime.poller import Poller
from otel_slurm.slurm.backend import PollContext, describe
from otel_slurm.slurm.clock import SlurmClock
from otel_slurm.slurm.connect import connect
from otel_slurm.slurm.formats.job_ids import is_meant
from otel_slurm.support.errors import NotOffered, SourceError
from otel_slurm.view.cluster import ClusterView

log = logging.getLogger(__name__)

Value = TypeVar("Value")

_SOURCES_OF_IDLE: tuple[SourceName, ...] = ("nodes", "partitions", "reservations", "config")


class Lookup:
    """A query gives None if it could not be answered, and `unknown` then says why."""

    def __init__(self, config: Config, cluster: Cluster) -> None:
        # A job in a partition that the metrics leave out is still somebody's job.
        self._config, self._cluster = config, changed(cluster, exclude_pools=[])
        self._backend, recorded_at = connect(config, cluster, user_names=True)
        self._clock = SlurmClock(recorded_at)
        self._answers: dict[Hashable, Any] = {}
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
        found = self._ask("controller", job.number, lambda poll: self._backend.records(job.number, poll))
        return found and [record for record in found if is_meant(record.identity, job)]

    def past_runs(self, job: JobId) -> list[PastRun] | None:
        return self._past_runs(JobId(job.number, job.task), job)

    def past_runs_of_unstarted_task(self, job: JobId) -> list[PastRun] | None:
        """Tasks that were cancelled before they started share a record, which only the array's id finds."""
        return self._past_runs(JobId(job.number), job)

    def queue(self, partitions: Sequence[str]) -> Queue | None:
        return self._ask("queue", tuple(partitions), lambda poll: self._backend.queue(partitions, poll))

    def limits(self, record: JobRecord) -> list[Limit] | None:
        spec = record.job.spec
        key = (spec.user, spec.account, spec.qos, spec.partitions)
        return self._ask("limits", key, lambda poll: self._backend.binding_limits(record, poll))

    def running_use(self, job_id: int) -> RunningUse | None:
        use = self._ask("use", job_id, lambda poll: self._backend.running_use(job_id, poll))
        if use is None:
            self.note_unknown("use", "sstat measured no step; it answers only the job's owner and root")
        return use

    def nodes(self) -> ClusterView | None:
        return self._ask("nodes", None, lambda _: self._read_nodes())

    def partitions(self) -> list[Partition] | None:
        return self._source("partitions")

    def reservations(self) -> list[Reservation] | None:
        return self._source("reservations")

    def licenses(self) -> list[License] | None:
        return self._source("licenses")

    def _past_runs(self, asked: JobId, meant: JobId) -> list[PastRun] | None:
        found = self._ask("accounting", asked, lambda poll: self._backend.past_runs(asked, poll))
        return found and [past for past in found if is_meant(past.identity, meant)]

    def _source(self, name: SourceName) -> list[Any] | None:
        return self._ask(name, None, lambda poll: list(self._backend.read(name, poll).value))

    def _read_nodes(self) -> ClusterView:
        """As the metrics see them, so that idle means the same in both."""
        poller = Poller(self._backend, _SOURCES_OF_IDLE, self._config)
        poller.clock = self._clock
        snapshot = poller.read()
        if not snapshot.has("nodes"):
            status = snapshot.status.get("nodes")
            raise SourceError(status.error if status else "this source has none")
        return ClusterView(snapshot, ClusterSettings(self._config, self._cluster))

    def _ask(self, part: str, key: Hashable, query: Callable[[PollContext], Value]) -> Value | None:
        if (part, key) not in self._answers:
            # After a fault it is not asked again: each try could take a whole timeout.
            self._answers[part, key] = None if part in self.failed else self._try(part, query)
        answer: Value | None = self._answers[part, key]
        return answer

    def _try(self, part: str, query: Callable[[PollContext], Value]) -> Value | None:
        try:
            return query(PollContext(self._config.timeout, self._clock))
        except NotOffered as error:
            self.note_unknown(part, str(error))
        except SourceError as error:
            self.note_unknown(part, str(error))
            self.failed.add(part)
        except (ValueError, LookupError) as error:
            log.debug("%s failed", part, exc_info=True)
            self.note_unknown(part, f"the reply is unreadable ({describe(error)})")
            self.failed.add(part)
        return None
