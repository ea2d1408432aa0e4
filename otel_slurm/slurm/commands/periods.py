"""Asks sacct, sacctmgr and sreport about a past period."""

import pwd
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import get_args

from otel_slurm.model.nodes import Outage
from otel_slurm.model.periods import (
    Charge,
    ClusterSize,
    DatabaseFacts,
    ListedRun,
    RecordKind,
    Retention,
    RunKey,
    RunsQuery,
)
from otel_slurm.slurm.backend import Parsed, PollContext, Unparsed
from otel_slurm.slurm.commands import listed_runs, outages, stderr
from otel_slurm.slurm.commands.database import OPERATOR
from otel_slurm.slurm.commands.database_config import DatabaseConfig
from otel_slurm.slurm.commands.one_job import CommandJobBackend
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.runs import MOST_NODES
from otel_slurm.slurm.formats.tres import split_tres
from otel_slurm.slurm.run_use import accounting_id
from otel_slurm.support.errors import SourceError
from otel_slurm.support.text import one_line

_RETENTION = re.compile(r"(\d+) (hours|days|months)")
_SACCTMGR = ("sacctmgr", "--noheader", "--parsable2", "show")


class CommandPeriodBackend(CommandJobBackend):
    runs_per_query = 15_000
    _name: str | None = None  # the cluster's

    def facts(self, poll: PollContext) -> DatabaseFacts:
        self._version = self._sacct_version(poll)
        of_user = (f"users={self._caller.name}", "withcoord", "format=AdminLevel,Coord")
        with ThreadPoolExecutor() as threads:  # older releases take a fifth of a second for any answer
            user = threads.submit(self._show, poll, "user", *of_user)
            tres = threads.submit(self._show, poll, "tres", "format=Type,Name")
            config = DatabaseConfig(self._ask("database_config", (*_SACCTMGR, "config"), poll).text)
        settings = config.settings
        level, accounts = next(iter(user.result()), ("", ""))
        kept = {
            kind: _RETENTION.match(settings.get(f"Purge{kind}After", "")) for kind in get_args(RecordKind)
        }
        return DatabaseFacts(
            is_privileged=config.is_root_or_slurm_user(self._caller.uid) or bool(OPERATOR.match(level)),
            is_coordinator=bool(accounts),
            private_data=config.private_data,
            retention={kind: Retention(int(match[1]), match[2]) for kind, match in kept.items() if match},
            tracks_gpus=["gres", "gpu"] in tres.result(),
            longest_query=values.optional_duration(settings.get("MaxQueryTimeRange")),
        )

    def runs(self, query: RunsQuery, poll: PollContext) -> Unparsed[list[ListedRun]]:
        selection = (
            f"--starttime=uts{query.start}",
            f"--endtime=uts{query.end}",
            *([f"--state={','.join(query.states)}"] if query.states else []),
            *([f"--nnodes=1-{MOST_NODES}"] if query.only_started else []),
        )
        command = listed_runs.command((*_users(query.users), *selection), query.detail, self._version)
        reply = self._ask("accounting", command, poll)
        if said := stderr.complaints(reply.stderr):
            raise SourceError(f"rows may be missing, as sacct said: {one_line(said[0])}")
        return partial(listed_runs.parse, reply, query.detail)

    def with_use(self, runs: list[ListedRun], poll: PollContext) -> Parsed[list[ListedRun]]:
        return self._database.with_use(Parsed(runs), self._version, poll)

    def suspended_before(
        self, runs: Sequence[ListedRun], moment: int, poll: PollContext
    ) -> Mapping[RunKey, int]:
        selection = (
            f"--jobs={','.join(map(accounting_id, runs))}",
            f"--starttime=uts{min(run.start or run.submit for run in runs)}",
            f"--endtime=uts{moment}",
            "--truncate",
        )
        command = listed_runs.command(selection, "amounts", self._version)
        found = listed_runs.parse(self._ask("suspensions", command, poll), "amounts")
        return {run.key: run.suspended for run in found.value}

    def outages(self, start: int, end: int, poll: PollContext) -> Parsed[list[Outage]]:
        command = (*outages.outages_command(self._own_name(poll), start), f"end=uts{end}")
        return outages.parse_outages(self._ask("outages", command, poll))

    def sizes(self, since: int, poll: PollContext) -> list[ClusterSize]:
        selection = ("event=cluster", f"clusters={self._own_name(poll)}", f"start=uts{since}")
        sizes = []
        for start, end, state, text in self._show(
            poll, "event", *selection, "format=TimeStart,TimeEnd,StateRaw,TRES"
        ):
            if state == "0":  # the others say that the controller was down
                tres = split_tres(text)
                cpus, gpus = values.quantity(tres.get("cpu", "0")), tres.get("gres/gpu")
                gpu_count = None if gpus is None else values.quantity(gpus)
                sizes.append(ClusterSize(int(start), values.timestamp(end), cpus, gpu_count))
        return sizes

    def account_parents(self, poll: PollContext) -> Mapping[str, str]:
        selection = (f"clusters={self._own_name(poll)}", "withdeleted")
        rows = self._show(poll, "association", *selection, "format=ID,ParentID,User,Account")
        # A name may hold a bar, so it comes last, and a parent is told by its id.
        accounts = {row[0]: (row[1], "|".join(row[3:])) for row in rows if len(row) > 3 and not row[2]}
        return {name: accounts.get(parent, ("", ""))[1] for parent, name in accounts.values()}

    def has_reservations(self, start: int, end: int, poll: PollContext) -> bool:
        selection = (f"clusters={self._own_name(poll)}", f"start=uts{start}", f"end=uts{end}")
        return bool(self._show(poll, "reservation", *selection, "format=TimeStart"))

    def charges(self, start: int, end: int, poll: PollContext) -> list[Charge]:
        command = (
            *("sreport", "--noheader", "--parsable2", "--local", "-t", "seconds", "--tres=cpu,gres/gpu"),
            *("cluster", "AccountUtilizationByUser", f"start=uts{start}", f"end=uts{end}"),
            "format=Accounts,Login,TresName,Used",
        )
        rows = (line.rsplit("|", 3) for line in self._ask("charges", command, poll).text.splitlines())
        return [
            Charge(account, user, tres.removeprefix("gres/"), int(used)) for account, user, tres, used in rows
        ]

    def _show(self, poll: PollContext, entity: str, *words: str) -> list[list[str]]:
        reply = self._ask(f"database_{entity}", (*_SACCTMGR, entity, *words), poll)
        return [line.split("|") for line in reply.text.splitlines()]

    def _own_name(self, poll: PollContext) -> str:
        """slurm.conf has the name even while the controller is down, but not every host has that file."""
        self._name = self._name or self.cluster_name() or self.read("config", poll).value.name
        if not self._name:
            raise SourceError("sacctmgr was not run, because the cluster's name could not be read")
        return self._name


def _users(names: Sequence[str]) -> tuple[str, ...]:
    """sacct's option for these users. It would refuse a name that this host does not know, so then none."""
    try:
        return (f"--uid={','.join(str(pwd.getpwnam(name).pw_uid) for name in names)}",) if names else ()
    except (KeyError, ValueError):
        return ()
