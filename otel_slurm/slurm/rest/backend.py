"""Which path answers for which source."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlencode

from otel_slurm.model.accounts import Limit
from otel_slurm.model.cluster import Partition, SlurmSettings
from otel_slurm.model.jobs import Job
from otel_slurm.model.runs import AccountedRuns, AnyRun, Run
from otel_slurm.model.scheduler import Controller
from otel_slurm.model.snapshot import SourceName
from otel_slurm.slurm.backend import Parsed, PollContext, joined
from otel_slurm.slurm.hidden_records import PROBE_REPLY, HiddenRecords
from otel_slurm.slurm.rest import accounting, cluster, jobs, limit_use, limits, nodes, scheduler
from otel_slurm.slurm.rest.api import Api
from otel_slurm.slurm.rest.guard import JobGuard
from otel_slurm.slurm.rest.ping_watch import PingWatch
from otel_slurm.slurm.rest.replies import AuthError, Envelope, TokenOrDaemon, rows
from otel_slurm.slurm.run_use import StepsQuery, UseFetcher, accounting_id
from otel_slurm.slurm.transport import Transport
from otel_slurm.support.errors import NotOffered, SourceError

_JOBS_PER_QUERY = 400  # that are asked for by id; proxies refuse a URL of over 8 KiB
_EARLIER_RUNS_SECONDS = 600  # how far back a query by id looks; history forgets what is older


class RestBackend:
    def __init__(self, transport: Transport, max_jobs: int) -> None:
        self._transport = transport
        self._api = Api(transport)
        self._guard = JobGuard(self._api, max_jobs)
        self._watch = PingWatch(transport, self._api)
        self._hidden_records = HiddenRecords()
        self._use = UseFetcher(_JOBS_PER_QUERY)
        self._cluster_of_jobs: str | None = None

    def read(self, name: SourceName, poll: PollContext) -> Parsed[Any]:
        def get(since: int = 0) -> Envelope:
            return self._api.get(name, f"/slurm/{{}}/{name}", poll, since)

        readers: dict[SourceName, Callable[[], Parsed[Any]]] = {
            "jobs": lambda: self._jobs(poll),
            "job_names": lambda: jobs.parse_job_names(rows(self._guard.ask_for_jobs(poll).jobs, "jobs")),
            "nodes": lambda: nodes.parse_nodes(rows(get().nodes, "nodes")),
            "diag": lambda: scheduler.parse_diag(self._api.diag(poll)),
            "ping": lambda: self._watch.ping(poll, self._ping),
            "config": lambda: self._settings(poll),
            "partitions": lambda: self._partitions(poll),
            "reservations": lambda: cluster.parse_reservations(get()),
            "licenses": lambda: cluster.parse_licenses(get()),
            "shares": lambda: cluster.parse_shares(get(since=40)),
            "limits": lambda: self._limits(poll),
            "user_limits": lambda: self._user_limits(poll),
            "accounting": lambda: self._runs(poll),
        }
        if name not in readers:
            raise NotOffered(f"slurmrestd has no {name}")
        return readers[name]()

    def cluster_name(self) -> str | None:
        return self._api.release.cluster or self._cluster_of_jobs

    def close(self) -> None:
        self._transport.close()

    def _jobs(self, poll: PollContext) -> Parsed[list[Job]]:
        records = rows(self._guard.ask_for_jobs(poll).jobs, "jobs")
        self._cluster_of_jobs = jobs.cluster_of(records) or self._cluster_of_jobs
        return jobs.parse_jobs(records, poll.now)

    def _ping(self, poll: PollContext) -> Parsed[list[Controller]]:
        """A bad token makes the ping say DOWN too, and nobody should be paged for a controller then."""
        parsed = None
        with contextlib.suppress(scheduler.PingRefused):
            parsed = scheduler.parse_ping(self._api.ping(poll))
            if any(controller.up for controller in parsed.value):
                return parsed
        try:
            self._api.diag(poll, shared=False)
        except SourceError as error:
            if parsed and not isinstance(error, AuthError | TokenOrDaemon):
                return parsed
            raise
        # The controller is there after all: the token has been renewed since, or it has just come back.
        return scheduler.parse_ping(self._api.ping(poll, shared=False))

    def _settings(self, poll: PollContext) -> Parsed[SlurmSettings]:
        release = self._api.ping(poll).release
        site = SlurmSettings(name=release.cluster or None, version=release.release)
        with contextlib.suppress(NotOffered):
            site = cluster.with_conf(
                site, self._api.get("config", "/slurm/{}/conf", poll, since=45, optional=True)
            )
        return Parsed(site)

    def _partitions(self, poll: PollContext) -> Parsed[list[Partition]]:
        return cluster.parse_partitions(self._get_partitions(poll))

    def _get_partitions(self, poll: PollContext) -> Envelope:
        hidden_too = "?flags=ALL" if self._api.version(poll) >= 40 else ""
        return self._api.get("partitions", "/slurm/{}/partitions" + hidden_too, poll)

    def _own_name(self, poll: PollContext) -> str | None:
        """The database may hold other clusters too."""
        self._api.version(poll)
        if not self.cluster_name():
            poll.wait_for("jobs")
        return self.cluster_name()

    def _from_database(self, name: str, path: str, poll: PollContext) -> Envelope:
        try:
            return self._api.get(name, path, poll, optional=True)
        except SourceError as error:
            # With a bad token, slurmrestd says only that it cannot connect to the database.
            try:
                self._api.diag(poll)
            except SourceError as cause:
                raise (cause if isinstance(cause, AuthError) else error) from None
            raise

    def _limits(self, poll: PollContext) -> Parsed[list[Limit]]:
        return limits.parse_limits(*self._associations_and_qos(poll))

    def _user_limits(self, poll: PollContext) -> Parsed[list[Limit]]:
        replies = (*self._associations_and_qos(poll), self._get_partitions(poll))
        return limit_use.parse_user_limits(*replies, poll.wait_for("jobs"))

    def _associations_and_qos(self, poll: PollContext) -> tuple[Envelope, Envelope]:
        qos = self._from_database("qos", "/slurmdb/{}/qos", poll)
        if not (name := self._own_name(poll)):
            raise NotOffered("the API v0.0.38 and v0.0.39 name their cluster only once it has a job")
        path = "/slurmdb/{}/associations?" + urlencode({"cluster": name})
        return self._from_database("associations", path, poll), qos

    def _runs(self, poll: PollContext) -> Parsed[AccountedRuns]:
        own_name = self._own_name(poll)
        path = accounting.window_path(self._api.version(poll), own_name, poll.accounting)
        found = accounting.parse_runs(self._from_database("accounting", path, poll), own_name)
        for job_id in poll.accounting.job_ids:
            with contextlib.suppress(NotOffered):  # some releases answer 404 for a job that they lack
                envelope = self._from_database("accounting_jobs", accounting.job_path(job_id), poll)
                by_id = accounting.parse_runs(envelope, own_name)
                found = joined(found, by_id)
        has_earlier_runs = self._api.version(poll) >= 40
        if not has_earlier_runs:
            found = joined(found, self._earlier_runs(found.value, poll))
        if poll.accounting.steps:
            found = self._with_use(found, poll)
        hidden = self._hidden_records.shortfalls(found.value, lambda jobs: self._recorded(jobs, poll), poll)
        accounted = AccountedRuns(poll.accounting, found.value, has_earlier_runs=has_earlier_runs)
        return Parsed(accounted, found.shortfalls | hidden)

    def _earlier_runs(self, listed: Sequence[Run], poll: PollContext) -> Parsed[list[Run]]:
        """The runs of these jobs that a requeue or a resize ended, which an old API cannot list by window."""
        jobs = list(dict.fromkeys(map(accounting_id, listed)))
        found: Parsed[list[Run]] = Parsed([])
        since = poll.accounting.start - _EARLIER_RUNS_SECONDS
        with contextlib.suppress(NotOffered):  # by a recording
            for number, first in enumerate(range(0, len(jobs), _JOBS_PER_QUERY)):
                batch = jobs[first : first + _JOBS_PER_QUERY]
                envelope = self._by_id(f"accounting_earlier.{number}", batch, since, poll)
                found = joined(found, accounting.parse_runs(envelope, self.cluster_name()))
        known = {(run.id, run.submit) for run in listed}
        earlier = {(run.id, run.submit): run for run in found.value if run.state in ("requeued", "resizing")}
        return Parsed([run for key, run in earlier.items() if key not in known], found.shortfalls)

    def _with_use(self, listed: Parsed[list[AnyRun]], poll: PollContext) -> Parsed[list[AnyRun]]:
        def ask(query: StepsQuery) -> Parsed[list[Run]]:
            envelope = self._by_id(query.name, query.jobs, query.since, poll)
            return accounting.parse_runs(envelope, self.cluster_name(), with_steps=True)

        return self._use.add_use(listed, ask)

    def _recorded(self, jobs: Sequence[Job], poll: PollContext) -> list[int]:
        # As late as shows them all, to get few of their steps.
        since = min(job.end or int(poll.now) for job in jobs) - _EARLIER_RUNS_SECONDS
        return accounting.parse_ids(self._by_id(PROBE_REPLY, list(map(accounting_id, jobs)), since, poll))

    def _by_id(self, name: str, jobs: Sequence[str], since: int, poll: PollContext) -> Envelope:
        path = accounting.jobs_path(self._api.version(poll), self.cluster_name(), jobs, since)
        return self._from_database(name, path, poll)
