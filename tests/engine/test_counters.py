"""The counters' shares of the budget, and a histogram's buckets."""

import msgspec

from otel_slurm.engine.counters import CounterStore
from otel_slurm.engine.family import Family
from otel_slurm.state.tables import Tables

ENDINGS = Family("test", "").counter("endings", "", ("queue", "pool"), "")


def totals(store):
    return {key: value for _, key, value in store.points(ENDINGS)}


def test_a_value_on_a_bound_is_in_that_bounds_bucket():
    metric = Family("test", "").histogram("duration", (), (10, 60), "")
    store = CounterStore(max_series=1000, repeating=False, tables=Tables())
    for seconds in (10, 11, 60, 60, 61):
        store.observe(metric, (), seconds)
    [point] = store.points(metric)
    assert (point.counts, point.sum) == ((1, 3, 1), 202)


def test_detail_does_not_use_up_the_room_of_an_account_that_comes_late():
    store = CounterStore(max_series=100, repeating=False, tables=Tables())
    for pool in range(500):
        store.add(ENDINGS, ("early", f"p{pool}"), 1)
    store.add(ENDINGS, ("late", "p0"), 7)
    with_pool = {("early", f"p{pool}"): 1 for pool in range(10)}
    assert totals(store) == with_pool | {("early", "(other)"): 490, ("late", "(other)"): 7}


def test_when_every_share_is_spent_the_total_is_still_exact():
    store = CounterStore(max_series=100, repeating=False, tables=Tables())
    for number in range(100):
        store.add(ENDINGS, (f"q{number}", f"p{number}"), 1)
    found = totals(store)
    assert [found.get(key) for key in (("q9", "p9"), ("q29", "(other)"), ("(other)", "p49"))] == [1, 1, 1]
    assert found["(other)", "(other)"] == 50
    assert len(found) == 51


def test_saved_totals_and_spent_shares_are_read_back():
    class StoredFile:
        def records(self, cluster, table):
            saved = {"started": 1, "totals": {"endings": [[["a", "p"], [5, 5]]]}, "spent": {"test/queue": 20}}
            return [(b'"all"', msgspec.json.encode(saved))]

    store = CounterStore(max_series=100, repeating=False, tables=Tables(StoredFile()))
    for pool in range(11):
        store.add(ENDINGS, ("b", f"p{pool}"), 1)
    found = totals(store)
    assert (found["a", "p"], found["b", "p9"], found["(other)", "p10"]) == (5, 1, 1)
