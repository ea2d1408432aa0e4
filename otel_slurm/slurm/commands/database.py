"""The sources that ask slurmdbd and not the controller: ended runs, and node outages."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Sequence

from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.job_records import JobId
from otel_slurm.model.jobs import Job
from otel_slurm.model.nodes import Outage
from otel_slurm.model.runs import AccountedRuns, AnyRun, Run
from otel_slurm.slurm.backend import Parsed, PollContext, joined
from otel_slurm.slurm.commands import accounting, outages
from otel_slurm.slurm.commands.database_config import SHOWS_WRONG_PRIVATE_DATA, DatabaseConfig
from otel_slurm.slurm.failures import AccessDenied
from otel_slurm.slurm.hidden_records import PROBE_REPLY, HiddenRecords
from otel_slurm.slurm.run_use import UseFetcher, accounting_id
from otel_slurm.slurm.transport import Output, Reply
from otel_slurm.support.errors import NotOffered, SourceError

Ask = Callable[[str, tuple[str, ...], PollContext], Reply]
Pull = Callable[[str, tuple[str, ...], PollContext, Callable[[Output], Parsed[list[Run]]]], Parsed[list[Run]]]

OPERATOR = re.compile(r"^(Operator|Administrator)$", re.MULTILINE)
_WORDS_OF_HISTORY = {"jobs", "events", "usage"}  # the others hide nothing that the agent reads from slurmdbd
_PRIVACY_KEPT_SECONDS = 300
_JOBS_PER_QUERY = 1000  # whose steps are asked for
_PRIVATE_REMEDY = (
    "PrivateData in slurmdbd.conf hides this from the agent's user; "
    "grant it with `sacctmgr modify user NAME set AdminLevel=Operator`, or run as SlurmUser"
)


class Database:
    def __init__(self, ask: Ask, pull: Pull, uid: int, user: str) -> None:
        self._ask = ask
        self._pull = pull
        self._uid = uid
        self._user = user
        self._settings = SlurmSettings()  # the last that were read
        self._hidden_records = HiddenRecords()
        self._use = UseFetcher(_JOBS_PER_QUERY)
        self._lock = threading.Lock()
        self._private_data: frozenset[str] = frozenset()  # what slurmdbd hides from ordinary users
        self._hidden: frozenset[str] = frozenset()  # and from the agent's
        self._hidden_until = 0.0

    def runs(self, poll: PollContext) -> Parsed[AccountedRuns]:
        query, version = poll.accounting, self._slurm_settings(poll).version
        found = self._ask_sacct(
            "accounting", accounting.window_command(query.start, query.end, version), poll
        )
        if query.job_ids:
            command = accounting.jobs_command(query.job_ids, version)
            with contextlib.suppress(NotOffered):  # by a recording
                found = joined(found, self._ask_sacct("accounting_jobs", command, poll))
        if query.steps:
            found = self.with_use(found, version, poll)
        shortfalls = found.shortfalls | self._privacy("jobs", poll)
        if self._uid != 0 and (version or "") >= SHOWS_WRONG_PRIVATE_DATA:
            shortfalls |= self._hidden_records.shortfalls(
                found.value, lambda jobs: self._recorded(jobs, poll), poll
            )
        return Parsed(AccountedRuns(query, found.value, self._private_data - self._hidden), shortfalls)

    def runs_of_job(self, job: JobId, version: str | None, poll: PollContext) -> Parsed[list[Run]]:
        listed = self._ask_sacct("accounting", accounting.jobs_command([str(job)], version), poll)
        return self.with_use(listed, version, poll)

    def outages(self, poll: PollContext) -> Parsed[list[Outage]]:
        cluster = self._slurm_settings(poll).name
        if not cluster:
            raise SourceError("sacctmgr was not run, because the cluster's name could not be read")
        command = outages.outages_command(cluster, poll.accounting.outages_since)
        try:
            found = outages.parse_outages(self._ask("outages", command, poll))
        except AccessDenied:
            return Parsed([], {"private_data": _PRIVATE_REMEDY})
        found.shortfalls |= self._privacy("events", poll)
        return found

    def with_use(
        self, listed: Parsed[list[AnyRun]], version: str | None, poll: PollContext
    ) -> Parsed[list[AnyRun]]:
        return self._use.add_use(
            listed, lambda query: self._ask_sacct(query.name, accounting.steps_command(query, version), poll)
        )

    def _ask_sacct(self, name: str, command: tuple[str, ...], poll: PollContext) -> Parsed[list[Run]]:
        return self._pull(name, command, poll, accounting.parse_runs)

    def _recorded(self, jobs: Sequence[Job], poll: PollContext) -> list[int]:
        return accounting.parse_ids(
            self._ask(PROBE_REPLY, accounting.ids_command(map(accounting_id, jobs)), poll)
        )

    def _slurm_settings(self, poll: PollContext) -> SlurmSettings:
        self._settings = poll.wait_for("config") or self._settings
        return self._settings

    def _privacy(self, kind: str, poll: PollContext) -> dict[str, str]:
        if (self._settings.version or "") >= SHOWS_WRONG_PRIVATE_DATA:
            return {}
        with self._lock:
            if time.monotonic() >= self._hidden_until:
                with contextlib.suppress(NotOffered):  # by a recording
                    self._read_privacy(poll)
                self._hidden_until = time.monotonic() + _PRIVACY_KEPT_SECONDS
            return {"private_data": _PRIVATE_REMEDY} if kind in self._hidden else {}

    def _read_privacy(self, poll: PollContext) -> None:
        config = DatabaseConfig(self._ask("database_config", ("sacctmgr", "show", "config"), poll).text)
        if config.private_data is None:  # the controller did not tell its release
            return
        words = config.private_data & _WORDS_OF_HISTORY
        is_exempt = not words or config.is_root_or_slurm_user(self._uid) or self._is_operator(poll)
        self._private_data, self._hidden = words, frozenset() if is_exempt else words

    def _is_operator(self, poll: PollContext) -> bool:
        command = ("sacctmgr", "-nP", "show", "user", f"users={self._user}", "format=AdminLevel")
        return OPERATOR.search(self._ask("database_admin_level", command, poll).text) is not None
