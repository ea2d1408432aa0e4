"""Jobs, fair share and RPCs for each user."""

from collections.abc import Iterator, Sequence

from otel_slurm.metrics.cohorts import Cohort, cohorts_by, group_by
from otel_slurm.metrics.family import Family
from otel_slurm.metrics.points import Breakdown, Item, Point
from otel_slurm.metrics.scheduler import LastDiag, in_unit, rpc_counts
from otel_slurm.metrics.shares import weight
from otel_slurm.metrics.view import Labels, View
from otel_slurm.model import NONE, Share

family = Family("users", "Jobs, fair share and RPCs for each user.", "optional", user_names=True)

JOBS = family.amount("slurm.user.job.count", "{job}", ("user", "state"), "The user's jobs.")
RESOURCES = family.amount(
    "slurm.user.resource.amount",
    "",
    ("user", "state", "resource_type"),
    "Resources of the user's unfinished jobs. Memory is in bytes.",
)
_ASSOCIATION = ("user", "queue", "pool")
FACTOR = family.gauge(
    "slurm.user.fairshare.ratio",
    "1",
    _ASSOCIATION,
    "The FairShare factor of an association. `queue` is its account; `pool` is none unless it names one.",
)
SHARE = family.gauge("slurm.user.share.ratio", "1", _ASSOCIATION, "The association's NormShares.")
USAGE = family.gauge("slurm.user.usage.ratio", "1", _ASSOCIATION, "The association's EffectvUsage.")
RPC_CALLS = family.counter("slurm.user.rpc.calls", "{call}", ("user",), "The user's calls to slurmctld.")
RPC_TIME = family.counter(
    "slurm.user.rpc.time", "s", ("user",), "Time that slurmctld spent on the user's calls."
)


class _LastUserDiag(LastDiag):
    pass


@family.reads("jobs")
def count_jobs(view: View) -> Iterator[Item]:
    def points(user: str, cohorts: Sequence[Cohort]) -> Iterator[Point]:
        for cohort in cohorts:
            spec = cohort.spec
            yield JOBS, (user, spec.state), cohort.tasks
            for resource, amount in () if spec.finished else spec.resources.items():
                yield RESOURCES, (user, spec.state, resource), amount * cohort.tasks

    yield cohorts_by(lambda cohort: cohort.spec.user, view.cohorts, points)


@family.reads("shares")
def describe_shares(view: View) -> Iterator[Item]:
    def points(user: str, associations: Sequence[Share]) -> Iterator[Point]:
        for share in associations:
            for metric, value in ((FACTOR, share.factor), (SHARE, share.share), (USAGE, share.usage)):
                if value is not None:
                    yield metric, (user, share.account, share.partition or NONE), value

    of_users = (s for s in view.snapshot.shares if s.user and not _is_excluded(s, view.labels))
    yield Breakdown(
        group_by(of_users, lambda s: str(s.user)), points, lambda shares: max(map(weight, shares))
    )


def _is_excluded(share: Share, labels: Labels) -> bool:
    if share.partition and labels.excludes_pool(share.partition):
        return True
    return labels.excludes_queue(labels.queue(share.account, share.partition or NONE, share.user or NONE))


@family.reads("diag")
def count_rpcs(view: View) -> Iterator[Item]:
    counts = rpc_counts(view.snapshot.diag.user_rpcs, RPC_CALLS, RPC_TIME)
    growth = view.remembered(_LastUserDiag).growth(view, {}, counts)
    for (metric, key), grown in growth.items():
        view.totals.add(metric, view.totals.place(key, RPC_CALLS, RPC_TIME), in_unit(metric, grown))
    yield from view.totals.points(RPC_CALLS, RPC_TIME)
