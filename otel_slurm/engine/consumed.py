"""Adds up resource-seconds, for the families that count them."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.counters import CounterStore
from otel_slurm.engine.spec import Key, MetricSpec
from otel_slurm.history.changes import Consumption
from otel_slurm.model.runs import Run


def count_resource_time(
    counters: CounterStore,
    metric: MetricSpec,
    consumed: Iterable[Consumption],
    settings: ClusterSettings,
    key_of: Callable[[Run, str], Key],
) -> None:
    """`key_of` gets a run and its queue, and gives the metric's attributes but the last, resource_type."""
    sums: dict[Key, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for run, seconds in consumed:
        if queue := settings.queue_of(run):
            amounts = sums[key_of(run, queue)]
            for resource, amount in run.held():
                amounts[resource] += amount * seconds
    for key, amounts in sums.items():
        for resource, amount in amounts.items():
            counters.add(metric, (*key, resource), amount)
