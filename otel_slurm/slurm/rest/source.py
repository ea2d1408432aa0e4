"""Which path answers for which source."""

import contextlib
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from otel_slurm.errors import NotOffered, SourceError
from otel_slurm.model import Controller, Job, Limit, Partition, Run, Site, SourceName
from otel_slurm.slurm.rest import accounting, cluster, jobs, limits, nodes, scheduler
from otel_slurm.slurm.rest.api import Api
from otel_slurm.slurm.rest.guard import JobGuard
from otel_slurm.slurm.rest.replies import AuthError, Envelope, TokenOrDaemon, rows
from otel_slurm.slurm.source import Parsed, Query, Transport


class RestSource:
    def __init__(self, transport: Transport, max_jobs: int) -> None:
        self._transport = transport
        self._api = Api(transport)
        self._guard = JobGuard(self._api, max_jobs)
        self._cluster_of_jobs: str | None = None

    def read(self, name: SourceName, query: Query) -> Parsed[Any]:
        def get(since: int = 0) -> Envelope:
            return self._api.get(name, f"/slurm/{{}}/{name}", query, since)

        readers: dict[SourceName, Callable[[], Parsed[Any]]] = {
            "jobs": lambda: self._jobs(query),
            "job_names": lambda: jobs.parse_job_names(rows(self._guard.ask_for_jobs(query).jobs, "jobs")),
            "nodes": lambda: nodes.parse_nodes(rows(get().nodes, "nodes")),
            "diag": lambda: scheduler.parse_diag(self._api.diag(query)),
            "ping": lambda: self._ping(query),
            "config": lambda: self._site(query),
            "partitions": lambda: self._partitions(query),
            "reservations": lambda: cluster.parse_reservations(get()),
            "licenses": lambda: cluster.parse_licenses(get()),
            "shares": lambda: cluster.parse_shares(get(since=40)),
            "limits": lambda: self._limits(query),
            "accounting": lambda: self._runs(query),
        }
        if name not in readers:
            raise NotOffered(f"slurmrestd has no {name}")
        return readers[name]()

    def cluster_name(self) -> str | None:
        return self._api.release.cluster or self._cluster_of_jobs

    def close(self) -> None:
        self._transport.close()

    def _jobs(self, query: Query) -> Parsed[list[Job]]:
        records = rows(self._guard.ask_for_jobs(query).jobs, "jobs")
        self._cluster_of_jobs = jobs.cluster_of(records) or self._cluster_of_jobs
        return jobs.parse_jobs(records, query.now)

    def _ping(self, query: Query) -> Parsed[list[Controller]]:
        """A bad token makes the ping say DOWN too, and nobody should be paged for a controller then."""
        parsed = None
        with contextlib.suppress(scheduler.PingRefused):
            parsed = scheduler.parse_ping(self._api.ping(query))
            if any(controller.up for controller in parsed.value):
                return parsed
        try:
            self._api.diag(query, shared=False)
        except SourceError as error:
            if parsed and not isinstance(error, AuthError | TokenOrDaemon):
                return parsed
            raise
        # The controller is there after all: the token has been renewed since, or it has just come back.
        return scheduler.parse_ping(self._api.ping(query, shared=False))

    def _site(self, query: Query) -> Parsed[Site]:
        release = self._api.ping(query).release
        site = Site(name=release.cluster or None, version=release.release)
        with contextlib.suppress(NotOffered):
            site = cluster.with_conf(
                site, self._api.get("config", "/slurm/{}/conf", query, since=45, optional=True)
            )
        return Parsed(site)

    def _partitions(self, query: Query) -> Parsed[list[Partition]]:
        hidden_too = "?flags=ALL" if self._api.version(query) >= 40 else ""
        return cluster.parse_partitions(
            self._api.get("partitions", "/slurm/{}/partitions" + hidden_too, query)
        )

    def _own_name(self, query: Query) -> str | None:
        """The database may hold other clusters too."""
        self._api.version(query)
        if not self.cluster_name():
            query.wait_for("jobs")
        return self.cluster_name()

    def _from_database(self, name: str, path: str, query: Query) -> Envelope:
        try:
            return self._api.get(name, path, query, optional=True)
        except SourceError as error:
            # With a bad token, slurmrestd says only that it cannot connect to the database.
            try:
                self._api.diag(query)
            except SourceError as cause:
                raise (cause if isinstance(cause, AuthError) else error) from None
            raise

    def _limits(self, query: Query) -> Parsed[list[Limit]]:
        qos = self._from_database("qos", "/slurmdb/{}/qos", query)
        if not (name := self._own_name(query)):
            raise NotOffered("the API v0.0.38 and v0.0.39 name their cluster only once it has a job")
        path = "/slurmdb/{}/associations?" + urlencode({"cluster": name})
        return limits.parse_limits(self._from_database("associations", path, query), qos)

    def _runs(self, query: Query) -> Parsed[list[Run]]:
        path = accounting.runs_path(self._api.version(query), self._own_name(query), *query.window)
        return accounting.parse_runs(self._from_database("accounting", path, query))
