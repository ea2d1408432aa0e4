"""Keeps a cluster within max_series. docs/scale.md has the rules.

Series that belong to no Foldable always count first. What is left goes to the Foldables in their order:
each takes what it needs, and the first that does not fit takes the rest. Later ones stay folded.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from otel_slurm.engine.folding import Fold, LastSent, needing_final_zero, with_final_zeros
from otel_slurm.engine.spec import Foldable, HistogramPoint, Item, MetricSpec, Series, SeriesId, summed

# Shares of the budget.
_BULKY = 0.25  # a Foldable that is larger even when folded is dropped, if an earlier one needs the room
_HEADROOM = 0.05  # stays free when members are admitted, so that small changes evict nobody


@dataclass
class Output:
    """What one function of a family gave."""

    id: Hashable
    family: str
    series: Series
    histograms: list[HistogramPoint]
    foldables: list[Foldable[Any]]

    @classmethod
    def of(cls, id: Hashable, family: str, items: Iterable[Item]) -> "Output":
        items = list(items)
        return cls(
            id,
            family,
            summed(item for item in items if isinstance(item, tuple)),
            [item for item in items if isinstance(item, HistogramPoint)],
            [item for item in items if isinstance(item, Foldable)],
        )


@dataclass
class Fitted:
    """What fits into the budget, and what had to give way."""

    series: Series = field(default_factory=dict)
    histograms: list[HistogramPoint] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # members, by family
    limited_by: dict[str, str] = field(default_factory=dict)  # family to the setting that would lift it
    dropped: list[MetricSpec] = field(default_factory=list)

    def series_by_metric(self) -> Counter[MetricSpec]:
        counts = Counter(metric for metric, _ in self.series)
        for point in self.histograms:
            counts[point.metric] += point.metric.width
        return counts


class Budget:
    def __init__(self, max_series: int, reserved: int) -> None:
        """`reserved` series are kept free for the caller."""
        self._limit = max_series - reserved
        self._bulky = max_series * _BULKY
        self._headroom = int(max_series * _HEADROOM)
        self._last_plain: dict[Hashable, list[SeriesId]] = {}
        self._last_folds: dict[Hashable, LastSent] = {}
        self._last_costs: dict[Hashable, int] = {}

    def fit(self, outputs: Sequence[Output]) -> Fitted:
        """Later outputs give way first."""
        fitted = Fitted()
        costs = {output.id: self._add_plain_series(output, fitted) for output in outputs}
        folds = {
            (output.id, index): Fold(output.family, foldable, self._last_folds.get((output.id, index), {}))
            for output in outputs
            for index, foldable in enumerate(output.foldables)
        }

        spent = sum(costs.values()) + sum(fold.cost() for fold in folds.values())
        # A failed source keeps its room, or others would move in and be thrown out when it recovers.
        held = sum(cost for id, cost in self._last_costs.items() if id not in costs and id not in folds)
        fitted.dropped += self._share_out(list(folds.values()), self._limit - spent - held)

        for id, fold in folds.items():
            fitted.series |= fold.series()
            if fold.left_out:
                fitted.left_out[fold.family] += fold.left_out
                if setting := fold.limiting_setting():
                    fitted.limited_by[fold.family] = setting
            self._last_folds[id], costs[id] = fold.sent(), fold.cost()
        self._last_costs |= costs
        if sum(costs.values()) > self._limit:
            _drop_whole_metrics(fitted, [output.family for output in outputs], self._limit)
        return fitted

    def _add_plain_series(self, output: Output, fitted: Fitted) -> int:
        """Adds what belongs to no Foldable, and returns its cost."""
        series = with_final_zeros(output.series, self._last_plain.get(output.id, ()))
        self._last_plain[output.id] = needing_final_zero(series)
        fitted.series |= series
        fitted.histograms += output.histograms
        return len(series) + sum(point.metric.width for point in output.histograms)

    def _share_out(self, folds: list[Fold], spare: int) -> list[MetricSpec]:
        """Unfolds as much as `spare` allows. Returns the metrics that were dropped to make room."""
        dropped: list[MetricSpec] = []
        full = False
        while folds:
            fold = folds.pop(0)
            allowance = spare + fold.cost()
            fold.add_zeros_of_vanished_members(spare)
            if not full:
                fold.unfold(allowance, self._headroom)
            while not full and fold.short_of_room:
                bulky = [later for later in folds if later.cost() > self._bulky]
                if bulky:
                    folds.remove(bulky[-1])
                    allowance += bulky[-1].cost()
                    dropped += bulky[-1].drop()
                    fold.unfold(allowance, self._headroom)
                else:
                    full = True
            spare = allowance - fold.cost()
        return dropped


def _drop_whole_metrics(fitted: Fitted, families: Sequence[str], limit: int) -> None:
    """The last resort. A metric that is absent misleads nobody, but a part of one would."""
    counts = fitted.series_by_metric()
    excess = counts.total() - limit
    by_rank = sorted(counts, key=lambda metric: (families.index(metric.family), counts[metric]), reverse=True)
    for metric in by_rank:
        if excess > 0:
            fitted.dropped.append(metric)
            excess -= counts[metric]
    fitted.series = {key: value for key, value in fitted.series.items() if key[0] not in fitted.dropped}
    fitted.histograms = [point for point in fitted.histograms if point.metric not in fitted.dropped]
