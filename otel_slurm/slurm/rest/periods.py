"""Asks slurmrestd about a past period."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, get_args
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Struct

from otel_slurm.config import Rest
from otel_slurm.model.jobs import FINISHED_STATES
from otel_slurm.model.periods import DatabaseFacts, ListedRun, RecordKind, Retention, RunKey, RunsQuery
from otel_slurm.slurm.backend import Parsed, PollContext, Unparsed
from otel_slurm.slurm.formats.runs import MOST_NODES
from otel_slurm.slurm.rest import accounting, fields, job_runs, limits
from otel_slurm.slurm.rest.client import RestClient
from otel_slurm.slurm.rest.fields import Words, decode_object
from otel_slurm.slurm.rest.one_job import RestJobBackend
from otel_slurm.slurm.rest.replies import rows
from otel_slurm.slurm.run_use import accounting_id
from otel_slurm.slurm.transport import Transport
from otel_slurm.support.errors import NotOffered, SourceError


class _Cluster(Struct):
    name: str


class _User(Struct):
    administrator_level: Words = None
    coordinators: list[msgspec.Raw] | None = None


class RestPeriodBackend(RestJobBackend):
    runs_per_query = 2000  # slurmrestd needs tens of KiB for each

    def __init__(self, transport: Transport, settings: Rest) -> None:
        super().__init__(transport, settings.max_jobs)

    def facts(self, poll: PollContext) -> DatabaseFacts:
        tres = rows(self._from_database("tres", "/slurmdb/{}/tres", poll).tres, "TRES")
        self._own_name(poll)
        user = self._user(poll)
        return DatabaseFacts(
            is_privileged=bool(
                user and {"Operator", "Administrator"} & {*fields.words(user.administrator_level)}
            ),
            is_coordinator=bool(user.coordinators) if user else True,
            private_data=None,
            retention=self._retention(poll),
            tracks_gpus=any(decode_object(row, accounting.Tres, "TRES").key == "gres/gpu" for row in tres),
        )

    def runs(self, query: RunsQuery, poll: PollContext) -> Unparsed[list[ListedRun]]:
        version, cluster = self._api.version(poll), self._own_name(poll)
        if version < 40 and "requeued" in query.states:
            # An old API refuses the states requeued and resizing. Those runs are among the ones that ran.
            query = query._replace(states=(*FINISHED_STATES, "running"), start=query.start - 1)
        path = accounting.states_path(version, cluster, query.states, query.start, query.end)
        if query.only_started:
            path += f"&nodes_min=1&nodes_max={MOST_NODES}"
        return partial(job_runs.parse_listed_runs, self._from_database("accounting", path, poll), cluster)

    def with_use(self, runs: list[ListedRun], poll: PollContext) -> Parsed[list[ListedRun]]:
        return self._with_use(Parsed(runs), poll)

    def suspended_before(
        self, runs: Sequence[ListedRun], moment: int, poll: PollContext
    ) -> Mapping[RunKey, int]:
        if self._api.version(poll) < 40:
            raise NotOffered("slurmrestd tells that only from the API v0.0.40 on")
        search = {
            "step": [accounting_id(run) for run in runs],
            "start_time": f"uts{min(run.start or run.submit for run in runs)}",
            "end_time": f"uts{moment}",
            "show_duplicates": "true",  # given alone, it has the runs cut to these times
        }
        cluster = self._own_name(poll)
        envelope = self._from_database("suspensions", accounting.search_path(search, cluster), poll)
        return {run.key: run.suspended for run in job_runs.parse_listed_runs(envelope, cluster).value}

    def account_parents(self, poll: PollContext) -> Mapping[str, str]:
        """It lacks deleted accounts: slurmrestd 26.05 accepts the parameter for them, and sends none."""
        path = "/slurmdb/{}/associations?" + urlencode({"cluster": self._own_name(poll)})
        accounts = limits.parse_associations(self._from_database("associations", path, poll), users=False)
        return {account.account: account.parent for account in accounts.value}

    def outages(self, *_: object) -> NoReturn:
        raise NotOffered("slurmrestd has no node events; run this report where sacctmgr works")

    def sizes(self, *_: object) -> NoReturn:
        raise NotOffered("slurmrestd does not have the cluster's earlier sizes")

    def has_reservations(self, *_: object) -> NoReturn:
        raise NotOffered("slurmrestd does not have past reservations")

    def charges(self, *_: object) -> NoReturn:
        raise NotOffered("slurmrestd does not have what sreport charges")

    def _own_name(self, poll: PollContext) -> str:
        """The database may hold other clusters' jobs too, and an old API names its own only in a job."""
        self._api.version(poll)
        if not self.cluster_name():
            clusters = rows(
                self._from_database("clusters", "/slurmdb/{}/clusters", poll).clusters, "clusters"
            )
            if len(clusters) == 1:
                self._cluster_of_jobs = decode_object(clusters[0], _Cluster, "cluster").name
            else:
                self.read("jobs", poll)
        if not (name := self.cluster_name()):
            raise SourceError(
                "the database holds several clusters, and this API names its own only once it has a job"
            )
        return name

    def _user(self, poll: PollContext) -> _User | None:
        """The token's user, if accounting knows and shows them."""
        assert isinstance(self._transport, RestClient)
        if name := self._transport.user_name(poll):
            with contextlib.suppress(SourceError, NotOffered):
                found = self._from_database("user", "/slurmdb/{}/user/" + quote(name, safe=""), poll).users
                return decode_object(found[0], _User, "user") if found else None
        return None

    def _retention(self, poll: PollContext) -> dict[RecordKind, Retention] | None:
        try:
            reply = self._api.get("database_config", "/slurmdb/{}/conf", poll, since=45, optional=True)
            settings = decode_object(reply.slurmdbd_conf, dict[str, Any], "configuration")
        except (SourceError, NotOffered):
            return None
        return {
            kind: Retention(number, unit)
            for kind in get_args(RecordKind)
            for unit in ("hours", "days", "months")
            if (number := settings.get(f"Purge{kind}After", {}).get(unit))
        }
