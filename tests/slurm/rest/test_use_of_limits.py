"""The use of users' limits, counted from the jobs."""

import json

from hypothesis import given
from hypothesis import strategies as st

from otel_slurm.slurm.rest.limit_use import parse_user_limits
from otel_slurm.slurm.rest.replies import open_reply
from otel_slurm.slurm.transport import Reply
from tests.support.readings import job

CPUS_AND_BILLING = [{"type": "cpu", "count": 64}, {"type": "billing", "count": 64}]
LIMITS = {"jobs": {"active": 9, "total": 99}, "tres": {"total": CPUS_AND_BILLING}}
REPLY = {"associations": [{"user": "ann", "account": "physics", "max": LIMITS}], "qos": [], "partitions": []}


def use(jobs):
    envelope = open_reply(Reply(("/slurmdb/v0.0.45/associations",), 200, json.dumps(REPLY).encode()))
    parsed = parse_user_limits(envelope, envelope, envelope, jobs)
    return {(own.name, own.resource): own.used for own in parsed.value}


@given(st.lists(st.integers(1, 8), max_size=5), st.lists(st.integers(1, 1000), max_size=5))
def test_only_the_associations_unfinished_jobs_count(running_cpus, array_sizes):
    jobs = [
        *(job(state="running", resources={"cpu": cpus}) for cpus in running_cpus),
        *(job(tasks=size) for size in array_sizes),
        job(state="completed"),
        job(state="completing"),
        job(state="running", user="bob"),
        job(state="running", account="arts"),
    ]
    assert use(jobs) == {
        ("MaxJobs", "job"): len(running_cpus),
        ("MaxSubmitJobs", "job"): len(running_cpus) + sum(array_sizes),
        ("GrpTRES", "cpu"): sum(running_cpus),
        ("GrpTRES", "billing"): None,
    }


def test_without_the_jobs_the_use_is_unknown_and_not_0():
    assert list(use(None).values()) == [None] * 4
