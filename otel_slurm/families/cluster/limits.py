"""The limits of accounts and QOS, and how near each is."""

from collections.abc import Iterator, Sequence

from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Foldable, Item, Point
from otel_slurm.model.accounts import Limit
from otel_slurm.support.grouping import group_by

family = Family("limits", "Limits that are set, in bytes and seconds. Here `queue` is always the account.")

_LIMIT = ("limit", "resource_type", "gpu_type")

QUEUE_LIMIT = family.gauge("slurm.queue.limit", "", ("queue", *_LIMIT), "A limit of the account.")
QUEUE_USAGE = family.gauge(
    "slurm.queue.limit.usage", "", ("queue", *_LIMIT), "What counts against a Grp limit now."
)
CLASS_LIMIT = family.gauge(
    "slurm.priority_class.limit", "", ("priority_class", *_LIMIT), "A limit of the QOS."
)
CLASS_USAGE = family.gauge(
    "slurm.priority_class.limit.usage",
    "",
    ("priority_class", *_LIMIT),
    "What counts against the limit now; for one per user or per account, the largest one's.",
)

_METRICS = {"account": (QUEUE_LIMIT, QUEUE_USAGE), "qos": (CLASS_LIMIT, CLASS_USAGE)}


@family.reads("limits")
def describe_limits(context: FamilyContext) -> Iterator[Item]:
    limits = context.snapshot.limits
    of_classes = (limit for limit in limits if limit.scope == "qos")
    of_accounts = (
        x for x in limits if x.scope == "account" and not context.settings.excludes_account(x.owner)
    )
    for scoped in (of_classes, of_accounts):
        yield Foldable(group_by(scoped, lambda limit: limit.owner), _points, _fullness)


def _points(owner: str, limits: Sequence[Limit]) -> Iterator[Point]:
    for limit in limits:
        value_metric, usage_metric = _METRICS[limit.scope]
        key = (owner, limit.name, limit.resource, limit.gpu_type)
        yield value_metric, key, limit.value
        if limit.used is not None:
            yield usage_metric, key, limit.used


def _fullness(limits: Sequence[Limit]) -> float:
    return max((limit.used or 0) / (limit.value or 1) for limit in limits)
