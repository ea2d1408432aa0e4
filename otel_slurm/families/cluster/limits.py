"""The limits of accounts and QOS, and how near each is."""

from collections.abc import Iterable, Iterator, Sequence

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Point
from otel_slurm.model.accounts import Limit
from otel_slurm.support.grouping import group_by

family = Family(
    "limits",
    "Limits that are set, in bytes and seconds. Here `queue` is always the account.",
    per_account=True,
)

LIMIT_KEY = ("limit", "resource_type", "gpu_type")

QUEUE_LIMIT = family.gauge("slurm.queue.limit", "", ("queue", *LIMIT_KEY), "A limit of the account.")
QUEUE_USAGE = family.gauge(
    "slurm.queue.limit.usage", "", ("queue", *LIMIT_KEY), "What counts against a Grp limit now."
)
CLASS_LIMIT = family.gauge(
    "slurm.priority_class.limit", "", ("priority_class", *LIMIT_KEY), "A limit of the QOS."
)
CLASS_USAGE = family.gauge(
    "slurm.priority_class.limit.usage",
    "",
    ("priority_class", *LIMIT_KEY),
    "Current use of the limit. For a per-user or per-account limit, the highest use.",
)

_METRICS = {"account": (QUEUE_LIMIT, QUEUE_USAGE), "qos": (CLASS_LIMIT, CLASS_USAGE)}


@family.reads("limits")
def describe_limits(context: FamilyContext) -> Iterator[Item]:
    for scoped in (context.view.qos_limits, context.view.account_limits):
        yield Foldable(group_by(scoped, lambda limit: limit.owner), _points, fullness)


def _points(owner: str, limits: Sequence[Limit]) -> Iterator[Point]:
    for limit in limits:
        value_metric, usage_metric = _METRICS[limit.scope]
        key = (owner, limit.name, limit.resource, limit.gpu_type)
        yield value_metric, key, limit.value
        if limit.used is not None:
            yield usage_metric, key, limit.used


def fullness(limits: Iterable[Limit]) -> float:
    """The largest share of any of these limits that is in use. The fullest owners keep their series."""
    return max((limit.used or 0) / (limit.value or 1) for limit in limits)
