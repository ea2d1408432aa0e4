"""The ways in which history can be short. Each is flagged for a while, so that a scrape cannot miss it."""

from otel_slurm.model.snapshot import Shortfall
from otel_slurm.state.tables import Tables

_FLAGGED_SECONDS = 600

MISSED_ENDINGS = Shortfall(
    "jobs",
    "missed_endings",
    "some jobs ended and were purged between two readings; keep the interval well below MinJobAge, "
    "or let the agent read accounting",
)
PARTIAL_RUNS = Shortfall(
    "jobs",
    "partial_runs",
    "jobs were requeued or resized, and no record tells when their earlier runs ended and why; "
    "their time is counted up to the last reading that saw them",
)
MISSED_OUTAGES = Shortfall(
    "nodes",
    "missed_outages",
    "a node may have failed and recovered between two readings; only sacctmgr would tell",
)
MISSING_RECORDS = Shortfall(
    "accounting",
    "missing_records",
    "jobs ended without a readable record in accounting, so short ones may be missing; "
    "check PrivateData in slurmdbd.conf, and slurmctld's log for discarded messages",
)
SKIPPED_TIME = Shortfall(
    "accounting",
    "skipped_time",
    "accounting could not be read for longer than max_catch_up, or for more runs than the agent can "
    "remember, so the oldest part is skipped",
)
UNSEEN_RUNS = Shortfall(
    "accounting",
    "unseen_runs",
    "jobs ran and were purged between two readings, and slurmrestd before v0.0.40 lists only the last run "
    "of each; if they were requeued or resized, the earlier runs are missing",
)
UNTRACKED_RESOURCES = Shortfall(
    "accounting",
    "untracked_resources",
    "jobs ran and were purged between two readings, and accounting does not record their GPUs or licences; "
    "add those to AccountingStorageTRES",
)
CLOCK_SET_BACK = Shortfall(
    "accounting",
    "clock_set_back",
    "history had reached a time that is now in the future, and goes on from the present; short jobs that "
    "ended while a clock was wrong may be missing",
)
GUESSED_SCRONTAB = Shortfall(
    "jobs",
    "guessed_scrontab",
    "a requeued job waits for a whole minute, so it is taken for a scrontab entry and counts as no requeue; "
    "squeue tells the two apart from Slurm 25.05, and slurmrestd always",
)
NO_ACCOUNTING = Shortfall(
    "accounting",
    "not_offered",
    'history is set to "accounting", but this cluster has none; set it to "auto"',
)
_ALL = (
    MISSED_ENDINGS,
    PARTIAL_RUNS,
    MISSED_OUTAGES,
    MISSING_RECORDS,
    SKIPPED_TIME,
    UNSEEN_RUNS,
    UNTRACKED_RESOURCES,
    CLOCK_SET_BACK,
    GUESSED_SCRONTAB,
    NO_ACCOUNTING,
)


class Gaps:
    """When each gap was last noticed."""

    def __init__(self, tables: Tables) -> None:
        self._noticed = tables.open("gaps", str, int)  # by reason

    def flag(self, gap: Shortfall, now: int) -> None:
        self._noticed.put(gap.reason, now)

    def current(self, now: int) -> list[Shortfall]:
        noticed = self._noticed.rows
        for reason in [reason for reason, time in noticed.items() if time > now]:  # a clock was set back
            self._noticed.put(reason, now)
        return [gap for gap in _ALL if gap.reason in noticed and now - noticed[gap.reason] < _FLAGGED_SECONDS]
