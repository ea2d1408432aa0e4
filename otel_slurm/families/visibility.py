"""Whom an agent that is limited to some accounts may name, where Slurm's data has no account to go by."""

import re
from collections.abc import Callable

from otel_slurm.engine.context import FamilyContext

# Slurm calls a reservation that was given no name after its first account or user.
_NAMED_BY_SLURM = re.compile(r"(.+)_\d+")


class _OwnUsers(set[str]):
    """Those who have had a job or an association in the agent's accounts."""


def user_filter(context: FamilyContext) -> Callable[[str], bool]:
    """A user whose accounts are not known is hidden."""
    settings = context.settings
    if not settings.hides_users:
        return lambda _: True
    if settings.queue_field == "user":
        return lambda user: not settings.excludes_queue(user)
    own = context.remembered(_OwnUsers)
    own.update(cohort.spec.user for cohort in context.cohorts)
    own.update(each.run.user for each in context.changes.consumed if settings.queue_of(each.run))
    for share in context.snapshot.shares:
        if share.user and not settings.excludes_association(share.user, share.account, share.partition):
            own.add(share.user)
    return own.__contains__


def reservation_filter(context: FamilyContext) -> Callable[[str], bool]:
    """Hides the reservations whose name may be that of another account or of its user."""
    settings, snapshot = context.settings, context.snapshot
    if not settings.hides_users:
        return lambda _: True
    shows_user = user_filter(context)
    users = {*snapshot.diag.user_rpcs, *(share.user for share in snapshot.shares)}

    def shows(reservation: str) -> bool:
        named = _NAMED_BY_SLURM.fullmatch(reservation)
        if not named or named[1] == "root" or shows_user(named[1]):
            return True
        return not (named[1] in users or settings.excludes_queue(named[1]))

    return shows
