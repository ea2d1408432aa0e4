"""Whether accounting hides jobs, where slurmdbd does not say."""

import time

import pytest

from otel_slurm.model.scheduler import Diag
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.hidden_records import HiddenRecords
from tests.support.readings import job


@pytest.mark.parametrize(
    ("recorded", "age", "queued", "hidden"),
    [
        pytest.param([], 600, 0, True, id="no job is shown"),
        pytest.param([1], 600, 0, True, id="only one user's job is shown"),
        pytest.param([1, 2], 600, 0, False, id="one record was lost"),
        pytest.param([], 600, 7, False, id="the controller still holds the records"),
        pytest.param([], 0, 0, False, id="the jobs have only just started"),
    ],
)
def test_only_a_lack_of_reported_jobs_counts_as_hiding(recorded, age, queued, hidden):
    start = int(time.time()) - age
    jobs = [job(id, "running", user=f"user{id}", start=start, nodes="n1") for id in (1, 2, 3)]
    sources = {"jobs": jobs, "diag": Diag(stats={"dbd_agent_queue_size": queued})}
    poll = PollContext(30, wait_for=lambda name, _: sources[name])
    assert list(HiddenRecords().shortfalls([], lambda _: recorded, poll)) == ["private_data"] * hidden
