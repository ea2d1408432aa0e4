"""What a report asks for, and what its subjects share while it is read."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_slurm.config import Cluster, Config
from otel_slurm.config.cluster_settings import ClusterSettings
from otel_slurm.report.accounts import AccountTree
from otel_slurm.report.calendar import Calendar
from otel_slurm.report.gpus import GpuTracking
from otel_slurm.report.grouping import TIME_KEYS, Grouping
from otel_slurm.report.period import Period, PeriodFlags
from otel_slurm.report.selection import Filters, Selection
from otel_slurm.report.source import Source


class Request(NamedTuple):
    subject: str  # "overview" is the page for a manager
    period: PeriodFlags
    by: Sequence[str]
    filters: Filters
    money_places: int  # to which a cost is rounded


class ReportContext:
    def __init__(
        self, request: Request, period: Period, source: Source, config: Config, cluster: Cluster
    ) -> None:
        self.request = request
        self.period = period
        self.source = source
        self.config = config
        self._attributes = ClusterSettings(config, cluster).account_attributes
        self.accounts = AccountTree(source, self._attributes)
        self.selection = Selection(request.filters, self.accounts)
        self.gpus = GpuTracking(source, period)
        self.cluster_name = cluster.name or source.cluster_name

    def grouping(self, *keys: str) -> Grouping:
        return Grouping(keys, self.accounts, self._attributes)

    def calendar(self, keys: Sequence[str], more_cuts: Sequence[int] = ()) -> Calendar:
        """One that is cut as finely as these keys need."""
        midnights = self.period.midnights() if set(TIME_KEYS).intersection(keys) else ()
        return Calendar(self.source, self.period, [*midnights, *more_cuts])
