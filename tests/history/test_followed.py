"""Runs that come back from the state file."""

import msgspec

from otel_slurm.history.followed import FollowedRun, run_of, share_equal_parts
from tests.history.test_runs import running
from tests.support.readings import NOW


def test_restored_runs_share_what_is_equal_and_stay_as_they_were():
    saved = {
        id: FollowedRun(run=run_of(running(NOW + 9, id, cpus=cpus), NOW), clock_start=NOW + id, held_since=id)
        for id, cpus in ((1, 4), (2, 4), (3, 8))
    }
    restored = msgspec.json.decode(msgspec.json.encode(saved), type=dict[int, FollowedRun])
    first_seen = {}
    for id, followed in restored.items():
        share_equal_parts(first_seen, id, followed)
    assert restored == saved
    assert restored[1].run.resources is restored[2].run.resources
    assert restored[1].run.account is restored[3].run.account
