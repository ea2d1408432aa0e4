"""Names the ways in which accounting may lack something of the period, so that no total is silently short."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta

from otel_slurm.model import words
from otel_slurm.model.periods import ListedRun, RecordKind, Retention
from otel_slurm.report.period import DAY, Period
from otel_slurm.report.source import Source

_PURGED: dict[RecordKind, tuple[str, str]] = {
    "Job": ("purged_jobs", "jobs"),
    "Step": ("purged_steps", "the use of jobs"),
    "Event": ("purged_events", "node events"),
}


class Doubts:
    def __init__(self, source: Source, period: Period, is_all_users: bool) -> None:
        """`is_all_users` says that accounting is asked for everybody's runs."""
        self._source = source
        self._period = period
        self._is_all_users = is_all_users
        self._users: set[str] = set()
        self._first_end: int | None = None

    def add(self, runs: Sequence[ListedRun]) -> None:
        """Takes the runs before any filter."""
        if len(self._users) < 2:
            self._users.update(run.user for run in runs)
        self._first_end = self._first_end or min((run.end for run in runs if run.end), default=None)

    def found(self, kinds: Collection[RecordKind]) -> Iterator[tuple[str, str]]:
        """A subject and a sentence for each doubt about these kinds of records."""
        source, facts = self._source, self._source.facts
        if hidden := self._hidden_jobs():
            yield "private_data", f"{hidden} Operators (AdminLevel in sacctmgr) see all."
        for kind in kinds:
            if horizon := purged_before(source, kind, self._period):
                subject, what = _PURGED[kind]
                yield (
                    subject,
                    f"slurmdbd purges {what} from before {words.moment(horizon)} (Purge{kind}After), "
                    "so the period may be incomplete.",
                )
        quiet = self._period.overlap(self._period.start, self._first_end)
        if facts.retention is None and self._is_all_users and quiet > DAY:
            yield (
                "purged_jobs",
                f"Accounting shows no run that ended in the period's first {words.duration(quiet)}, "
                "and does not tell whether it has purged any.",
            )
        if source.backlog and self._period.end > source.now - DAY:
            yield (
                "backlog",
                f"The controller has yet to hand {words.counted(source.backlog, 'message')} to slurmdbd, "
                "so the latest starts and ends may be missing.",
            )

    def _hidden_jobs(self) -> str | None:
        facts = self._source.facts
        shown = "your own jobs" + (
            ", and those of accounts that you coordinate" if facts.is_coordinator else ""
        )
        if facts.is_privileged:
            return None
        if facts.private_data is not None:
            return f"PrivateData shows you only {shown}." if "jobs" in facts.private_data else None
        if len(self._users) > 1 and not facts.is_coordinator:
            return None
        return f"slurmdbd does not tell whether it has PrivateData set. If it has, you see only {shown}."


def purged_before(source: Source, kind: RecordKind, period: Period) -> int | None:
    """The time up to which slurmdbd purges such records, if the period reaches back to it."""
    retention = (source.facts.retention or {}).get(kind)
    horizon = _horizon(retention, source.now) if retention else 0
    return horizon if period.start <= horizon else None


def _horizon(retention: Retention, now: int) -> int:
    """slurmdbd counts back from the start of the present hour, day or month."""
    hour = datetime.fromtimestamp(now).replace(minute=0, second=0)
    if retention.unit == "hours":
        return int((hour - timedelta(hours=retention.number)).timestamp())
    if retention.unit == "days":
        return int((hour.replace(hour=0) - timedelta(days=retention.number)).timestamp())
    year, month = divmod(max(hour.year * 12 + hour.month - 1 - retention.number, 1971 * 12), 12)
    return int(datetime(year, month + 1, 1).timestamp())
