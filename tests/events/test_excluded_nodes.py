"""No event names a node of an excluded pool, even once Slurm has deleted it and cannot tell its pool."""

import contextlib

import pytest

from otel_slurm.model.nodes import Outage
from otel_slurm.state.file import StateFile
from tests.support.events import Events
from tests.support.readings import NOW, node

DAY = 86400


def named(events):
    return [(event.name.rpartition(".")[2], event.attributes["node"]) for event in events]


def both_nodes(state):
    return [node("n1", state), node("d1", state, partitions=("debug",))]


@pytest.mark.parametrize("stopped_for", [60, 3 * DAY])
@pytest.mark.parametrize(
    ("last_seen", "expected"),
    [("down", [("ended", "n1")]), ("idle", [("started", "n1"), ("ended", "n1")])],
)
def test_a_node_is_deleted_while_the_agent_is_stopped(tmp_path, stopped_for, last_seen, expected):
    outages = [Outage(name, NOW + 60, NOW + 70, "down", "fan") for name in ("n1", "d1")]
    with contextlib.closing(StateFile(tmp_path)) as state:
        before = Events(state, exclude_pools=["debug"])
        before(jobs=[], nodes=both_nodes("idle"), outages=[])
        before(NOW + 60, jobs=[], nodes=both_nodes(last_seen), outages=[])
        after = Events(state, exclude_pools=["debug"])
        assert named(after(NOW + 60 + stopped_for, jobs=[], nodes=[], outages=outages)) == expected


def test_a_node_that_leaves_the_excluded_pool_has_events_again():
    events = Events(exclude_pools=["debug"])
    events(jobs=[], nodes=[node("d1", partitions=("debug",))])
    assert named(events(NOW + 60, jobs=[], nodes=[node("d1", "down")])) == [("started", "d1")]


def test_the_name_of_a_deleted_node_is_forgotten():
    events = Events(exclude_pools=["debug"])
    events(jobs=[], nodes=both_nodes("idle"))
    remembered = events.monitor.tables.open("excluded_nodes", str, int).rows
    events(NOW + 60, jobs=[], nodes=[])
    assert set(remembered) == {"d1"}
    events(NOW + 120 + DAY, jobs=[], nodes=[])
    assert remembered == {}
