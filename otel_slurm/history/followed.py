"""A run that the job list has shown, and how much of it has been counted as consumed."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from otel_slurm.history.changes import Consumption
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import Run

_OFTEN_EQUAL = (
    *("account", "partition", "qos", "user", "nodes", "resources", "gpus"),
    *("billing", "time_limit", "submit", "eligible", "start"),
)


class FollowedRun(Struct, kw_only=True, gc=False, omit_defaults=True):
    run: Run
    # While it runs, its run time is the time since `clock_start`, so nothing needs saving at each reading.
    clock_start: int | None = None
    seconds: int = 0  # its run time, as far as it has been counted
    before_origin: int = 0  # run time from before history began, which is never counted
    held_since: int = 0  # the run time from which `run` has been counted with its present resources
    earlier: tuple[Consumption, ...] = ()  # what was counted before it was resized
    recorded: int = 0  # the run time that the records of its earlier sizes cover
    recorded_until: int = 0  # when the last of those ended
    last_listed: int = 0  # the last job list that showed it, once it is over
    over_by: int = 0  # the first job list that showed it to be over
    ended_reported: bool = False
    finish_reported: bool = False

    def count_until(self, seconds: int) -> Consumption:
        """Advances the run time that has been counted to `seconds`, and returns the difference."""
        if seconds < self.held_since:
            seconds = self.held_since
        more, self.seconds = seconds - self.seconds, seconds
        return Consumption(self.run, more)

    def counted(self) -> tuple[Consumption, ...]:
        """All that has been counted of the run, with one entry for each size that it had."""
        return (*self.earlier, Consumption(self.run, self.seconds - self.held_since))

    def go_on_after_record(self, seconds: int, end: int) -> Consumption:
        """Counts again the time since a resize, after the earlier size's record has added `seconds`."""
        self.recorded = max(self.recorded, self.before_origin) + seconds
        self.earlier, self.held_since, self.recorded_until = (), self.recorded, end
        self.seconds = max(self.seconds, self.recorded)
        return Consumption(self.run, self.seconds - self.held_since)

    def resize(self, run: Run) -> None:
        """Goes on with the run's new resources. What was counted with the old ones is kept in `earlier`."""
        self.earlier, self.held_since, self.run = self.counted(), self.seconds, run


def share_equal_parts(first_seen: dict[Any, Any], job_id: int, followed: FollowedRun) -> None:
    """Makes the runs that are loaded from the state file share their equal values.

    Each would otherwise have its own copy of every value, which makes it four times as large.
    """

    def shared(part: Any) -> Any:
        return first_seen.setdefault(tuple(part.items()) if isinstance(part, dict) else part, part)

    parts = {name: shared(getattr(followed.run, name)) for name in _OFTEN_EQUAL}
    followed.run = replace(followed.run, id=job_id, **parts)
    times = followed.clock_start, followed.before_origin, followed.held_since
    followed.clock_start, followed.before_origin, followed.held_since = map(shared, times)


def run_of(job: Job, now: int) -> Run:
    """Makes a Run of what the job list tells of a job."""
    spec = job.spec
    # Some releases forget the nodes of a job that was cancelled. A requeued job may keep an old signal.
    ran = bool(job.nodes) or (spec.finished and bool(job.elapsed or (spec.signal and not spec.restarts)))
    ran_to_its_end = ran and spec.finished
    return Run(
        id=job.id,
        submit=job.submit or 0,
        account=spec.account,
        partition=spec.partitions[0],
        qos=spec.qos[0],
        user=spec.user,
        state=spec.state if spec.finished else None,
        array_id=job.array_id,
        array_task=job.array_task,
        tasks=job.tasks,
        nodes=job.nodes,
        eligible=job.eligible,
        start=job.start if ran else None,
        end=(job.end or now) if spec.finished else None,
        elapsed=(job.elapsed or 0) if ran_to_its_end else 0,
        resources=spec.resources if ran else {},
        gpus=spec.gpus if ran else {},
        billing=spec.billing if ran else 0,
        time_limit=spec.time_limit,
        restarts=spec.restarts,
        cron=bool(spec.cron),
        exit_code=spec.exit_code if ran_to_its_end else None,
        signal=spec.signal if ran_to_its_end else None,
    )
