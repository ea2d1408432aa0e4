"""Each account's fair share, and how much of it is used, and its place in the tree."""

from collections.abc import Iterator

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Point
from otel_slurm.model.accounts import Share, lineage

family = Family("shares", "Fair share by account. Here `queue` is always the account.", per_account=True)

SHARE = family.gauge("slurm.queue.share.ratio", "1", ("queue", "parent"), "The account's NormShares.")
USAGE = family.gauge("slurm.queue.usage.ratio", "1", ("queue", "parent"), "The account's EffectvUsage.")
LEVEL = family.gauge(
    "slurm.queue.fairshare.level",
    "",
    ("queue", "parent"),
    "The account's LevelFS, where finite: below 1 it has used more than its share.",
)
ANCESTOR = family.gauge(
    "slurm.queue.ancestor",
    "",
    ("queue", "ancestor"),
    "1 for the account itself and for each account above it, except root. Join on it to sum a branch.",
)


def weight(share: Share) -> float:
    """The size of an association in the series budget: its share plus its usage."""
    return (share.share or 0) + (share.usage or 0)


@family.reads("shares")
def describe_shares(context: FamilyContext) -> Iterator[Item]:
    def points(account: str, share: Share) -> Iterator[Point]:
        for metric, value in ((SHARE, share.share), (USAGE, share.usage), (LEVEL, share.level)):
            if value is not None:
                yield metric, (account, share.parent), value

    yield Foldable(context.view.account_shares, points, weight, of_accounts=True)


@family.reads("shares", gives=[ANCESTOR])
def describe_tree(context: FamilyContext) -> Iterator[Item]:
    parent_of = context.view.account_parents

    def points(account: str, share: Share) -> Iterator[Point]:
        for ancestor in lineage(account, parent_of):
            if ancestor == account or ancestor != "root":
                yield ANCESTOR, (account, ancestor), 1

    yield Foldable(context.view.account_shares, points, weight, of_accounts=True)
