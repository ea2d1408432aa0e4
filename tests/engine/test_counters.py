"""The counters' shares of the budget, and a histogram's buckets."""

import msgspec

from otel_slurm.engine.counters import CounterRules, CounterStore
from otel_slurm.engine.family import Family
from otel_slurm.state.tables import Tables
from tests.support.readings import NOW, Families, job

ENDINGS = Family("test", "").counter("endings", "", ("queue", "pool"), "")


def totals(store):
    return {key: value for _, key, value in store.points(ENDINGS)}


def test_a_value_on_a_bound_is_in_that_bounds_bucket():
    metric = Family("test", "").histogram("duration", (), (10, 60), "")
    store = CounterStore(CounterRules(max_series=1000), repeating=False, tables=Tables())
    for seconds in (10, 11, 60, 60, 61):
        store.observe(metric, (), seconds)
    [point] = store.points(metric)
    assert (point.counts, point.sum) == ((1, 3, 1), 202)


def test_detail_does_not_use_up_the_room_of_an_account_that_comes_late():
    store = CounterStore(CounterRules(max_series=100), repeating=False, tables=Tables())
    for pool in range(500):
        store.add(ENDINGS, ("early", f"p{pool}"), 1)
    store.add(ENDINGS, ("late", "p0"), 7)
    with_pool = {("early", f"p{pool}"): 1 for pool in range(10)}
    assert totals(store) == with_pool | {("early", "(other)"): 490, ("late", "(other)"): 7}


def test_when_every_share_is_spent_the_total_is_still_exact():
    store = CounterStore(CounterRules(max_series=100), repeating=False, tables=Tables())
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

    store = CounterStore(CounterRules(max_series=100), repeating=False, tables=Tables(StoredFile()))
    for pool in range(11):
        store.add(ENDINGS, ("b", f"p{pool}"), 1)
    found = totals(store)
    assert (found["a", "p"], found["b", "p9"], found["(other)", "p10"]) == (5, 1, 1)


def counted(tables, queue, **rules):
    """As by an agent that starts with these rules, counts once, and stops."""
    store = CounterStore(CounterRules(**{"max_series": 100} | rules), repeating=False, tables=tables)
    store.add(ENDINGS, (queue, "p"), 1)
    store.prepare_to_save()
    return totals(store)


def test_each_meaning_of_queue_has_its_own_totals():
    tables = Tables()
    assert counted(tables, "ann", queue_field="user") == {("ann", "p"): 1}
    assert counted(tables, "physics") == {("physics", "p"): 1}
    assert counted(tables, "ann", queue_field="user") == {("ann", "p"): 2}


def test_a_lowered_budget_loses_no_total_and_is_explained(caplog):
    tables = Tables()
    for number in range(10):
        counted(tables, f"q{number}")
    assert caplog.text == ""
    assert sum(counted(tables, "q0", max_series=50).values()) == 11
    assert "10 series of the family test were counted under a higher max_series" in caplog.text


def test_counters_of_detail_give_way_before_an_account_does():
    accounts = [f"a{number}" for number in range(70)]
    running = [job(number, "running", account=name) for number, name in enumerate(accounts)]
    families = Families(disable=["native"], enable=["accounts", "outcomes"], max_series=500)
    waiting = [job(100 + number, account=name) for number, name in enumerate(accounts[:20])]
    families(NOW, jobs=running + waiting)
    ended = [
        job(1000 + 100 * turn + number, state, account=name, start=NOW + 1, end=NOW + 2)
        for turn, state in enumerate(("completed", "failed", "timeout"))
        for number, name in enumerate(accounts)
    ]
    for time in (NOW + 10, NOW + 20):
        page = families(time, jobs=running + waiting + ended)
    assert set(page.by("slurm_queue_job_count", "queue")) == set(accounts)
    assert page.total("slurm_job_endings_total") == 210
