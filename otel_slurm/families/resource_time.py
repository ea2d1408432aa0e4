"""Adds up resource-seconds, for the families that count them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.engine.counters import CounterStore
from otel_slurm.engine.series import DeclaredMetric, Key
from otel_slurm.history.changes import Consumption
from otel_slurm.model.runs import Run

ResourceTime = Mapping[Key, Mapping[str, int]]  # by attributes, and then by resource


def count_resource_time(
    counters: CounterStore,
    metric: DeclaredMetric,
    consumed: Iterable[Consumption],
    settings: ClusterSettings,
    key_of: Callable[[Run, str], Key],
) -> None:
    """Adds the runs' resource-seconds to a counter.

    `key_of` gets a run and its queue, and gives the metric's attributes but the last, resource_type.
    """
    add_resource_time(counters, metric, resource_time(consumed, settings, key_of))


def resource_time(
    consumed: Iterable[Consumption], settings: ClusterSettings, key_of: Callable[[Run, str], Key]
) -> ResourceTime:
    """Sums the runs' resource-seconds under `key_of`, so that one pass can serve several metrics."""
    sums: dict[Key, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for consumption in consumed:
        run, seconds = consumption.run, consumption.seconds
        if queue := settings.queue_of(run):
            amounts = sums[key_of(run, queue)]
            for resource, amount in run.resources.items():
                amounts[resource] += amount * seconds
            if run.billing:
                amounts["billing"] += run.billing * seconds
    return sums


def add_resource_time(
    counters: CounterStore,
    metric: DeclaredMetric,
    sums: ResourceTime,
    attributes: Callable[[Key], Key] = tuple,
) -> None:
    """Adds sums of resource-seconds to a counter.

    `attributes` picks the metric's attributes out of a key of `sums`. The last one, resource_type, is added
    here.
    """
    totals: dict[Key, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for key, amounts in sums.items():
        total = totals[attributes(key)]
        for resource, amount in amounts.items():
            total[resource] += amount
    for key, amounts in totals.items():
        for resource, amount in amounts.items():
            counters.add(metric, (*key, resource), amount)
