"""Brings the replies of an older recording into the form that the backends expect today."""

from otel_slurm.slurm.run_use import STEPS_REPLY
from otel_slurm.slurm.transport import Reply


def upgraded(replies: dict[str, Reply], failures: dict[str, str]) -> dict[str, Reply]:
    replies = dict(replies)
    # The steps used to come with the list of runs.
    if "accounting" in replies and STEPS_REPLY not in failures:
        replies.setdefault(STEPS_REPLY, replies["accounting"])
    return replies
