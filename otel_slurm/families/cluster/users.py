"""Jobs, fair share, limits and RPCs for each user."""

from collections.abc import Iterator, Sequence

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import OTHER, DeclaredMetric, Foldable, Item, Key, Point
from otel_slurm.families.cluster.limits import LIMIT_KEY, fullness
from otel_slurm.families.cluster.scheduler import growth, in_unit, rpc_counts
from otel_slurm.families.cluster.shares import weight
from otel_slurm.families.points import cohorts_by
from otel_slurm.families.resource_time import count_resource_time
from otel_slurm.model.accounts import Limit, Share
from otel_slurm.model.names import NONE
from otel_slurm.support.grouping import group_by
from otel_slurm.view.cohorts import Cohort

family = Family(
    "users", "Jobs, fair share, limits and RPCs for each user.", "optional", user_names=True, history=True
)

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
LIMIT = family.gauge(
    "slurm.user.limit",
    "",
    (*_ASSOCIATION, *LIMIT_KEY),
    "A limit of the association: its own, or a Max limit that it inherits. In bytes and seconds.",
)
LIMIT_USAGE = family.gauge(
    "slurm.user.limit.usage", "", (*_ASSOCIATION, *LIMIT_KEY), "What counts against the limit now."
)
CLASS_LIMIT = family.gauge(
    "slurm.user.priority_class.limit",
    "",
    ("user", "priority_class", *LIMIT_KEY),
    "A QOS's limit per user, for each user who has jobs that count against the QOS.",
)
CLASS_USAGE = family.gauge(
    "slurm.user.priority_class.limit.usage",
    "",
    ("user", "priority_class", *LIMIT_KEY),
    "This user's current use of the limit.",
)
RESOURCE_TIME = family.counter(
    "slurm.user.resource.time",
    "s",
    ("user", "resource_type"),
    "Resource-seconds that the user's jobs have held.",
    needs_two_readings=True,
)
RPC_CALLS = family.counter("slurm.user.rpc.calls", "{call}", ("user",), "The user's calls to slurmctld.")
RPC_TIME = family.counter(
    "slurm.user.rpc.time", "s", ("user",), "Time that slurmctld spent on the user's calls.", is_float=True
)


@family.reads("jobs", gives=[JOBS, RESOURCES])
def count_jobs(context: FamilyContext) -> Iterator[Item]:
    def points(user: str, cohorts: Sequence[Cohort]) -> Iterator[Point]:
        for cohort in cohorts:
            spec = cohort.spec
            yield JOBS, (user, spec.state), cohort.tasks
            if not spec.finished:
                for resource, amount in spec.resources.items():
                    yield RESOURCES, (user, spec.state, resource), amount * cohort.tasks

    yield cohorts_by(lambda cohort: cohort.spec.user, context.view.cohorts, points)


@family.reads(also=("jobs", "accounting", "diag"), gives=[RESOURCE_TIME])
def count_consumption(context: FamilyContext) -> Iterator[Item]:
    counters, changes = context.counters, context.changes
    count_resource_time(
        counters, RESOURCE_TIME, changes.consumed, context.settings, lambda run, _: (run.user,)
    )
    if changes.known:
        yield from _counters_of_shown_users(context, RESOURCE_TIME)


@family.reads("shares", gives=[FACTOR, SHARE, USAGE])
def describe_shares(context: FamilyContext) -> Iterator[Item]:
    def points(user: str, associations: Sequence[Share]) -> Iterator[Point]:
        for share in associations:
            for metric, value in ((FACTOR, share.factor), (SHARE, share.share), (USAGE, share.usage)):
                if value is not None:
                    yield metric, (user, share.account, share.partition or NONE), value

    of_users = context.view.user_shares
    yield Foldable(group_by(of_users, lambda s: str(s.user)), points, lambda shares: max(map(weight, shares)))


# With slurmrestd, what counts against a limit is worked out from the jobs.
@family.reads("user_limits", also=("jobs",), gives=[LIMIT, LIMIT_USAGE, CLASS_LIMIT, CLASS_USAGE])
def describe_limits(context: FamilyContext) -> Iterator[Item]:
    by_user = group_by(context.view.user_limits, lambda own: own.user)
    yield Foldable(by_user, _limit_points, fullness)


def _limit_points(user: str, limits: Sequence[Limit]) -> Iterator[Point]:
    for limit in limits:
        is_of_qos = limit.scope == "qos"
        value_metric, usage_metric = (CLASS_LIMIT, CLASS_USAGE) if is_of_qos else (LIMIT, LIMIT_USAGE)
        place = (limit.owner,) if is_of_qos else (limit.owner, limit.partition or NONE)
        key = (user, *place, limit.name, limit.resource, limit.gpu_type)
        yield value_metric, key, limit.value
        if limit.used is not None:
            yield usage_metric, key, limit.used


@family.reads("diag")
def count_rpcs(context: FamilyContext) -> Iterator[Item]:
    # Hidden users have a baseline too, so that one who comes to be shown counts only from then on.
    counts = rpc_counts(context.view.rpcs_with_hidden_users, RPC_CALLS, RPC_TIME)
    for (metric, key), grown in growth(context, family, {}, counts).items():
        if context.view.shows_user(key[0]):
            context.counters.add(metric, key, in_unit(metric, grown))
    yield from _counters_of_shown_users(context, RPC_CALLS, RPC_TIME)


def _counters_of_shown_users(context: FamilyContext, *metrics: DeclaredMetric) -> Iterator[Item]:
    """Offers the counters of the users who may be named.

    The store may hold users who were counted before the settings came to hide them.
    """

    def shows(key: Key) -> bool:
        return key[0] == OTHER or context.view.shows_user(key[0])

    if context.view.has("shares"):  # until then it is not known whose users they are
        for metric in metrics:
            context.counters.forget(metric, lambda key: not shows(key))
    yield from context.counters.offer(*metrics, shows=shows)
