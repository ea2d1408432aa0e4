"""The scheduler's counters across Slurm's own resets."""

import pytest

from otel_slurm.model.scheduler import Diag, RpcTotal
from tests.support.readings import Families

DAY = 86400


def diag(since, daily, lasting):
    """Midnight resets the `daily` counters; the `lasting` ones survive it."""
    return Diag(
        since=since,
        stats={"jobs_submitted": daily, "schedule_cycle_total": daily, "bf_backfilled_jobs": lasting},
        exits={("main", "end_job_queue"): daily},
        rpcs={"REQUEST_PING": RpcTotal(lasting, lasting * 1_000_000)},
        user_rpcs={"ann": RpcTotal(lasting, lasting * 1_000_000)},
    )


@pytest.mark.parametrize(
    ("readings", "daily", "lasting"),
    [
        pytest.param([(DAY, 900, 50), (DAY, 905, 60)], 905, 60, id="no reset"),
        pytest.param([(DAY, 900, 50), (2 * DAY, 5, 60)], 905, 60, id="midnight"),
        pytest.param([(DAY, 3, 50), (2 * DAY, 5, 60)], 8, 60, id="midnight, and already past the old count"),
        pytest.param([(DAY, 900, 50), (DAY + 9, 5, 7)], 905, 57, id="restart"),
        pytest.param([(DAY, 900, 50), (0, 5, 7), (DAY + 9, 6, 8)], 906, 58, id="slurmctld's first second"),
        pytest.param([(None, 900, 50), (None, 5, 7)], 905, 57, id="no time of the reset"),
        pytest.param([(DAY, 900, 50), None, (DAY, 905, 60)], 905, 60, id="a failed reading"),
    ],
)
def test_counters_carry_on(readings, daily, lasting):
    families = Families(enable=["users"])
    families(diag=diag(readings[0][0], 0, 0))  # the agent starts with Slurm
    for reading in readings:
        page = families(diag=diag(*reading)) if reading else families(failed=["diag"])
    for name in ("submissions", "cycles", "exits"):
        assert page.total(f"slurm_scheduler_{name}_total") == daily
    for name in ("scheduler_backfills", "rpc_calls", "rpc_time_seconds", "user_rpc_calls"):
        assert page.total(f"slurm_{name}_total") == lasting
