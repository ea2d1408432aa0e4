"""A backend that also answers questions about a past period."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from otel_slurm.config import Cluster, Config
from otel_slurm.model.job_records import JobRecord
from otel_slurm.model.nodes import Outage
from otel_slurm.model.periods import Charge, ClusterSize, DatabaseFacts, ListedRun, RunKey, RunsQuery
from otel_slurm.model.scheduling import QosRules
from otel_slurm.slurm.backend import Backend, Parsed, PollContext, Unparsed
from otel_slurm.slurm.commands.backend import Caller
from otel_slurm.slurm.commands.periods import CommandPeriodBackend
from otel_slurm.slurm.connect import open_transport


class PeriodBackend(Backend, Protocol):
    """Each query raises SourceError or NotOffered."""

    runs_per_query: int  # as many as one answer should hold

    def facts(self, poll: PollContext) -> DatabaseFacts: ...

    def runs(self, query: RunsQuery, poll: PollContext) -> Unparsed[list[ListedRun]]:
        """Whole runs, which are not cut to the query's times."""

    def with_use(self, runs: list[ListedRun], poll: PollContext) -> Parsed[list[ListedRun]]:
        """The same ended runs, with what their steps used."""

    def suspended_before(
        self, runs: Sequence[ListedRun], moment: int, poll: PollContext
    ) -> Mapping[RunKey, int]:
        """For how many seconds each run was suspended before a moment, without a suspension that lasts."""

    def records(self, number: int, poll: PollContext) -> Parsed[list[JobRecord]]:
        """What the controller holds under this job id."""

    def qos_rules(self, poll: PollContext) -> dict[str, QosRules]: ...

    def outages(self, start: int, end: int, poll: PollContext) -> Parsed[list[Outage]]: ...

    def sizes(self, since: int, poll: PollContext) -> list[ClusterSize]: ...

    def account_parents(self, poll: PollContext) -> Mapping[str, str]:
        """The parent of each account, and an empty name for root."""

    def has_reservations(self, start: int, end: int, poll: PollContext) -> bool: ...

    def charges(self, start: int, end: int, poll: PollContext) -> list[Charge]:
        """What sreport charges in these whole hours."""


def connect_for_periods(config: Config, cluster: Cluster) -> PeriodBackend:
    transport = open_transport(config, cluster)
    if not cluster.rest:
        return CommandPeriodBackend(
            transport, Caller.current(cluster.slurm_conf), True, config.max_usage_jobs
        )
    from otel_slurm.slurm.rest.periods import RestPeriodBackend  # requests is slow to import

    return RestPeriodBackend(transport, cluster.rest)
