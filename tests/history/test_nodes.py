"""Outages, failure streaks and lost work."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_slurm.model.nodes import Outage
from otel_slurm.model.scheduler import Diag
from otel_slurm.slurm.commands.outages import parse_outages
from otel_slurm.slurm.transport import Reply
from tests.history.test_runs import record
from tests.support.events import Events
from tests.support.readings import NOW, Families, node

DOWN, DRAINED, POWERED_DOWN, POWERING_DOWN_ASAP = 1, 2 | 1 << 9, 2 | 1 << 12, 2 | 1 << 9 | 1 << 25
DRAINING = 3 | 1 << 9
NODES = [node("n1"), node("n2")]


def events(*rows):
    """Each row is a node, its start and end after NOW, Slurm's state bits, and a reason."""
    lines = [
        f"{name}|{NOW + start}|{'Unknown' if end is None else NOW + end}|{bits}|root(0)|{reason}\n"
        for name, start, end, bits, reason in rows
    ]
    return parse_outages(Reply(("sacctmgr",), 0, "".join(lines).encode()))


def outages_after(*rows, nodes=NODES):
    families = Families()
    families(nodes=NODES, outages=[])
    pages = [families(NOW + later, nodes=nodes, outages=events(*rows).value) for later in (100, 160)]
    return pages[-1].total("slurm_pool_outages_total"), pages[-1].by("slurm_node_outage_count", "node")


def test_a_new_reason_or_state_continues_an_outage():
    rows = ("n1", 1, 5, DRAINED, "fan"), ("n1", 5, 9, DRAINED, "fan, ticket 7"), ("n1", 9, 20, DOWN, "fan")
    assert outages_after(*rows) == (1, {"n1": 1})


def test_going_down_again_within_a_second_is_a_new_outage():
    assert outages_after(("n1", 1, 5, DOWN, "flap"), ("n1", 5, 9, DOWN, "flap")) == (2, {"n1": 2})


def test_power_saving_and_a_cold_start_are_no_outages():
    rows = (
        ("n1", 1, 5, POWERED_DOWN, "Powered down"),
        ("n1", 7, 9, POWERING_DOWN_ASAP, ""),
        ("n2", 1, 9, 0, "cold"),
    )
    assert outages_after(*rows) == (0, {})


def test_an_outage_that_both_the_node_list_and_accounting_show_counts_once():
    nodes = [node("n1", "down", reason="later", reason_time=NOW + 5), node("n2")]
    assert outages_after(("n1", 1, 5, DOWN, "first"), ("n1", 5, None, DOWN, "later"), nodes=nodes) == (
        1,
        {"n1": 1},
    )


def test_an_outage_from_before_the_agent_is_in_the_last_day_but_not_in_the_counter():
    assert outages_after(("n1", -500, -400, DOWN, "x"), ("n2", -90_000, -80_000, DOWN, "x")) == (0, {"n1": 1})


def test_without_accounting_each_outage_that_a_reading_sees_counts():
    families, down = Families(), [node("n1", "down", reason_time=NOW + 1)]
    for turn, nodes in enumerate([NODES, down, down, NODES, down, NODES]):
        page = families(NOW + 60 * turn, nodes=nodes)
    assert (page.total("slurm_pool_outages_total"), page.total("slurm_node_outage_count")) == (2, 2)


@given(st.text().filter(lambda text: "|" not in text.partition("\n")[2]))
def test_any_reason_stays_the_reason_of_its_row(reason):
    reason = reason.encode(errors="replace").decode()
    found = events(("n1", 1, 2, DOWN, reason), ("n2", 1, None, DOWN, "a|b"))
    assert [(outage.node, outage.reason) for outage in found.value] == [
        ("n1", " ".join(reason.split())),
        ("n2", "a|b"),
    ]
    assert not found.shortfalls


def after_runs(*runs, outages=(), later=200):
    families = Families()
    families(NOW - 1, jobs=[], nodes=NODES, accounting=[], diag=Diag())
    for time in (NOW + 200, NOW + later):
        page = families(
            time, jobs=[], nodes=NODES, accounting=runs, outages=events(*outages).value, diag=Diag()
        )
    return page


def test_a_streak_goes_back_to_the_last_success():
    states = [
        ("failed", "ann"),
        ("completed", "ann"),
        ("failed", "bo"),
        ("cancelled", "cy"),
        ("failed", "di"),
        ("failed", "bo"),
    ]
    page = after_runs(
        *(record(state, n, end=NOW + n, user=user) for n, (state, user) in enumerate(states, 1))
    )
    assert page.by("slurm_node_failure_streak", "node") == {"n1": 3}
    assert page.by("slurm_node_failure_user_count", "node") == {"n1": 2}


def test_lost_work_goes_to_the_node_that_failed_for_a_day():
    wide = replace(record("node_fail", nodes="n[1-2]"), resources={"cpu": 8, "node": 2})
    outage = [("n2", 100, 150, DOWN, "power")]
    lost = "slurm_node_lost_time_seconds"
    assert after_runs(wide, outages=outage).by(lost, "node", resource_type="cpu") == {"n2": 800}
    assert after_runs(replace(wide, failed_node="n1")).by(lost, "node", resource_type="cpu") == {"n1": 800}
    assert not after_runs(wide, outages=outage, later=87_000).total(lost)


def test_one_user_s_failures_weigh_little_however_many_they_are():
    def weight(*users):
        page = after_runs(*(record("failed", n, end=NOW + n, user=user) for n, user in enumerate(users, 1)))
        assert page.total("slurm_node_failure_streak") == len(users)
        return page.total("slurm_node_failure_weight")

    assert weight(*["ann"] * 8, "bo", "cy") == weight("bo", *["ann"] * 80, "cy") == 3 + 1 + 1
    assert weight(*["ann", "bo"] * 20, "cy") == 3 + 3 + 1
    assert weight(*["ann", "bo", "cy"] * 4) == 3 + 3 + 3


WIDE = replace(record("node_fail", nodes="n[1-2]"), resources={"cpu": 8, "node": 2})  # 800 CPU-seconds


def test_nodes_that_fail_together_share_the_lost_time():
    page = after_runs(WIDE, outages=[(name, 100, 150, DOWN, "switch") for name in ("n1", "n2")])
    assert page.by("slurm_node_lost_time_seconds", "node", resource_type="cpu") == {"n1": 400, "n2": 400}


N1_DRAINS = ("n1", 20, None, DRAINING, "fan")
N1_DRAINED = node("n1", "idle+drain", reason_time=NOW + 20)
N2_DOWN = node("n2", "down", reason_time=NOW + 100)


@pytest.mark.parametrize(
    ("rows", "nodes", "blamed"),
    [
        pytest.param([N1_DRAINS, ("n2", 100, None, DOWN, "x")], [N1_DRAINED, N2_DOWN], "n2", id="commands"),
        pytest.param(None, [N1_DRAINED, N2_DOWN], "n2", id="REST, which has no events"),
        pytest.param(
            [N1_DRAINS, ("n2", 30, 100, DRAINING, "x"), ("n2", 100, 150, DOWN, "x")],
            [N1_DRAINED, node("n2")],
            "n2",
            id="both drained, and one went down and came back",
        ),
        pytest.param(
            None,
            [N1_DRAINED, node("n2", "down+drain", reason_time=NOW + 30)],
            "n2",
            id="both drained, by REST",
        ),
        pytest.param(
            [("n1", 20, 170, DRAINING, "fan"), ("n1", 170, None, DOWN, "fan"), ("n2", 100, None, DOWN, "x")],
            [node("n1", "down+drain", reason_time=NOW + 20), N2_DOWN],
            "n2",
            id="the drained one went down later",
        ),
        pytest.param(None, [N1_DRAINED, node("n2")], None, id="it came back unseen"),
    ],
)
def test_a_draining_node_is_not_blamed_for_the_one_that_went_down(rows, nodes, blamed):
    def readings(take):
        before = [
            node(each.name, "allocated+drain") if "drain" in each.flags else node(each.name) for each in nodes
        ]
        take(NOW - 1, jobs=[], nodes=NODES, accounting=[])
        take(NOW + 50, jobs=[], nodes=before, accounting=[])
        outages = {} if rows is None else {"outages": events(*rows).value}
        return take(NOW + 200, jobs=[], nodes=nodes, accounting=[WIDE], **outages)

    page = readings(Families())
    lost = page.by("slurm_node_lost_time_seconds", "node", resource_type="cpu")
    assert lost == ({blamed: 800} if blamed else {})
    assert page.by("slurm_node_failure_streak", "node").keys() == lost.keys()
    [ended] = [event for event in readings(Events()) if event.name == "slurm.job.ended"]
    assert ended.attributes.get("failed_node") == blamed


def outages_while_catching_up(families, first, outage):
    """The counter in each of 20 readings, in which accounting gives the outage whenever it is asked for."""
    counts = []
    for time in range(first, first + 1200, 60):
        asked = [outage] * (outage.end >= families.monitor._counting.history.next_query(time).outages_since)
        page = families(time, nodes=NODES, jobs=[], accounting=[], diag=Diag(), outages=asked)
        counts.append(page.total("slurm_pool_outages_total"))
    return counts


def test_an_outage_in_a_gap_of_days_counts_once():
    families = Families()
    families(nodes=NODES, jobs=[], accounting=[], outages=[])
    outage = Outage("n1", NOW + 120_000, NOW + 120_100, "down", "fan")
    assert outages_while_catching_up(families, NOW + 3 * 86400, outage) == [1] * 20


def test_an_outage_while_slurmdbd_was_down_for_days_counts_once():
    families, failed = Families(), ["accounting", "outages"]
    families(nodes=NODES, jobs=[], accounting=[], outages=[])
    families(NOW + 120, failed, jobs=[], nodes=[node("n1", "down", reason_time=NOW + 100), node("n2")])
    for later in (180, 2 * 86400):
        families(NOW + later, failed, jobs=[], nodes=NODES)
    outage = Outage("n1", NOW + 100, NOW + 150, "down", "fan")
    assert outages_while_catching_up(families, NOW + 2 * 86400 + 60, outage) == [1] * 20


def test_a_slow_first_answer_after_a_stop_is_no_gap():
    families = Families()
    families(nodes=NODES, outages=[])
    families(NOW + 600, nodes=NODES, pending=["outages"])
    assert families(NOW + 660, nodes=NODES, outages=[]).total("slurm_agent_source_incomplete") is None
