"""A histogram's buckets include their upper bound, as `le` says."""

from otel_slurm.engine.counters import CounterStore
from otel_slurm.engine.family import Family


def test_a_value_on_a_bound_is_in_that_bounds_bucket():
    metric = Family("test", "").histogram("duration", (), (10, 60), "")
    store = CounterStore(max_series=1000, repeating=False)
    for seconds in (10, 11, 60, 60, 61):
        store.observe(metric, (), seconds)
    [point] = store.points(metric)
    assert (point.counts, point.sum) == ((1, 3, 1), 202)
