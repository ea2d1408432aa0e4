"""Which command answers for which source, and when its answer counts as a failure."""

import os
import pwd
import re
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from otel_slurm.model.accounts import Share
from otel_slurm.model.cluster import SlurmSettings
from otel_slurm.model.jobs import Job
from otel_slurm.model.nodes import Node
from otel_slurm.model.runs import StepUsage
from otel_slurm.model.scheduler import Controller, Diag
from otel_slurm.model.snapshot import SourceName
from otel_slurm.slurm.backend import Parsed, PollContext
from otel_slurm.slurm.clock import host_lead
from otel_slurm.slurm.commands import (
    assoc_mgr,
    cluster,
    job_list,
    nodes,
    running_use,
    sdiag,
    squeue,
    sshare,
    sstat,
    stderr,
    time_used,
)
from otel_slurm.slurm.commands.database import Database
from otel_slurm.slurm.conf_file import conf_places, read_cluster_name
from otel_slurm.slurm.failures import UnknownUser, cause_of
from otel_slurm.slurm.formats import scheduling, values
from otel_slurm.slurm.privacy import private_words
from otel_slurm.slurm.run_use import accounting_id
from otel_slurm.slurm.silence import all_down, controller_answered
from otel_slurm.slurm.transport import Output, Reply, Stream, TimedOut, Transport
from otel_slurm.support.errors import NotOffered, SourceError
from otel_slurm.support.text import one_line

Value = TypeVar("Value")

_CONFIG_TIME = re.compile(r"Configuration data as of (\d{1,11})\n", re.ASCII)  # when the controller answered
_WAIT_FOR_SDIAG = 0.5  # seconds; it tells whether the host has slept since the last reading
_NO_ACCOUNTING = re.compile(r"accounting storage is disabled|not running a supported \w+ plugin")


@dataclass(frozen=True)
class Caller:
    """Who runs the commands, and with which slurm.conf."""

    uid: int
    conf_files: Sequence[str] = ()

    @classmethod
    def current(cls, slurm_conf: str | None) -> "Caller":
        return cls(os.geteuid(), conf_places(slurm_conf))

    @property
    def name(self) -> str:
        try:
            return pwd.getpwuid(self.uid).pw_name
        except KeyError:
            return str(self.uid)


class CommandBackend:
    def __init__(self, transport: Transport, caller: Caller, user_names: bool, max_usage_jobs: int) -> None:
        self._transport = transport
        self._caller = caller
        self._user_names = user_names
        self._max_usage_jobs = max_usage_jobs
        self._is_slurm_user = caller.uid == 0
        self._federated = False  # until a job list says otherwise
        self._version: str | None = None
        self._is_first_list = True
        self._job_parser, self._node_parser = job_list.JobListParser(), nodes.NodeListParser()
        self._database = Database(self._ask, self._pull, caller.uid, caller.name)
        self._controllers: Sequence[Controller] = ()  # of the last ping
        self._unknown_errors: dict[str, str] = {}  # by source, from its command until its reply is parsed

    def read(self, name: SourceName, poll: PollContext) -> Parsed[Any]:
        def plain(request: tuple[str, ...], parse: Callable[[Reply], Parsed[Any]]) -> Parsed[Any]:
            return parse(self._ask(name, request, poll))

        readers: dict[SourceName, Callable[[], Parsed[Any]]] = {
            "jobs": lambda: self._jobs(poll),
            "job_names": lambda: plain(squeue.names_command(), squeue.parse_job_names),
            "nodes": lambda: self._nodes(poll),
            "diag": lambda: self._diag(poll),
            "ping": lambda: self._ping(poll),
            "config": lambda: self._settings(poll),
            "partitions": lambda: plain(cluster.PARTITIONS, cluster.parse_partitions),
            "reservations": lambda: plain(cluster.RESERVATIONS, cluster.parse_reservations),
            "licenses": lambda: plain(cluster.LICENSES, cluster.parse_licenses),
            "shares": lambda: self._shares(poll),
            "limits": lambda: plain(assoc_mgr.LIMITS, assoc_mgr.parse_limits),
            "user_limits": lambda: plain(assoc_mgr.USER_LIMITS, assoc_mgr.parse_user_limits),
            "accounting": lambda: self._database.runs(poll),
            "outages": lambda: self._database.outages(poll),
            "usage": lambda: self._usage(poll),
        }
        return self._flag_unknown_error(name, readers[name]())

    def cluster_name(self) -> str | None:
        return next(filter(None, (read_cluster_name(Path(path)) for path in self._caller.conf_files)), None)

    def close(self) -> None:
        self._transport.close()

    def _ask(self, name: str, request: tuple[str, ...], poll: PollContext) -> Reply:
        return self._checked(name, self._transport.ask(name, request, poll))

    def _pull(
        self, name: str, request: tuple[str, ...], poll: PollContext, parse: Callable[[Output], Parsed[Value]]
    ) -> Parsed[Value]:
        """Parses a long output while it arrives. If the command fails, that is raised at its end."""
        stream = self._transport.stream(name, request, poll)

        def pieces() -> Generator[bytes, None, Reply]:
            return self._checked(name, (yield from stream.pieces))

        with closing(pieces()) as checked:
            try:
                return parse(Stream(stream.request, checked))
            except SourceError:
                deque(checked, maxlen=0)  # the command's own failure says more than the parser's
                raise

    def _checked(self, name: str, reply: Reply) -> Reply:
        """Raises what a reply says has gone wrong."""
        if _NO_ACCOUNTING.search(reply.stderr):
            raise NotOffered(one_line(reply.stderr))
        complaints = stderr.complaints(reply.stderr)
        if reply.status != 0 or _is_broken(reply, complaints):
            raise _failure(reply, complaints)
        self._unknown_errors[name] = complaints[0] if complaints else ""
        return reply

    def _flag_unknown_error(self, name: str, parsed: Parsed[Any]) -> Parsed[Any]:
        said = self._unknown_errors.pop(name, "")
        if said and "usage_partial" not in parsed.shortfalls:
            parsed.shortfalls["command_error"] = f"rows may be missing, as the command said: {one_line(said)}"
        return parsed

    def _jobs(self, poll: PollContext) -> Parsed[list[Job]]:
        if self._is_first_list:  # the version decides the columns, and a change of those costs a whole parse
            self._is_first_list = False
            poll.wait_for("config", poll.timeout / 5)
        parser, lead_before = self._job_parser, host_lead()
        command = squeue.jobs_command(self._user_names, self._federated, self._version, parser.separator)
        parsed = self._pull("jobs", command, poll, partial(parser.parse, now=poll.now))
        asked_for_siblings, self._federated = self._federated, parser.is_federated
        if self._federated and not asked_for_siblings:
            return self._jobs(poll)
        poll.wait_for_clock(_WAIT_FOR_SDIAG)
        return Parsed(time_used.with_true_elapsed(parsed.value, poll, lead_before), parsed.shortfalls)

    def _diag(self, poll: PollContext) -> Parsed[Diag]:
        reply = self._ask("diag", sdiag.COMMAND, poll)
        poll.note_time(sdiag.controller_time(reply))
        return sdiag.parse_diag(reply)

    def _nodes(self, poll: PollContext) -> Parsed[list[Node]]:
        return self._pull("nodes", nodes.COMMAND, poll, self._node_parser.parse)

    def _ping(self, poll: PollContext) -> Parsed[list[Controller]]:
        began = time.monotonic()
        try:
            reply = self._transport.ask("ping", cluster.PING, poll)  # it exits 1 to say DOWN
        except TimedOut:
            if controller_answered(poll):
                raise
            return Parsed(all_down(self._controllers))
        controllers = cluster.parse_ping(reply, time.monotonic() - began)
        if not controllers:
            raise _failure(reply)
        self._controllers = controllers
        return Parsed(controllers)

    def _settings(self, poll: PollContext) -> Parsed[SlurmSettings]:
        reply = self._ask("config", cluster.CONFIG, poll)
        if written := _CONFIG_TIME.match(reply.text):
            poll.note_time(int(written[1]))
        settings = cluster.parse_settings(reply)
        uid, self._version = self._caller.uid, settings["SLURM_VERSION"]
        self._is_slurm_user = uid == 0 or settings.get("SlurmUser", "").endswith(f"({uid})")
        hidden = private_data = private_words(settings.get("PrivateData", ""))
        if hidden and (self._is_slurm_user or self._is_operator(poll)):
            hidden = frozenset()
        return Parsed(
            SlurmSettings(
                name=values.name(settings.get("ClusterName")) or None,
                version=settings["SLURM_VERSION"],
                max_jobs=values.optional_count(settings.get("MaxJobCount")),
                min_job_age=values.optional_count(settings.get("MinJobAge", "").removesuffix(" sec")),
                tracks_gpus="gres/gpu" in values.names(settings.get("AccountingStorageTRES")),
                has_scrontab="enable" in scron.lower()
                if (scron := settings.get("ScronParameters"))
                else None,
                hidden=hidden,
                private_data=private_data,
                whole_nodes=scheduling.gives_whole_nodes(settings.get("SelectType")),
                counts_memory=scheduling.counts_memory(values.names(settings.get("SelectTypeParameters"))),
                default_memory=cluster.default_memory(settings),
                shows_cloud_nodes=cluster.shows_cloud_nodes(settings),
            )
        )

    def _is_operator(self, poll: PollContext) -> bool:
        try:
            reply = self._ask("admin_level", assoc_mgr.user_command(self._caller.name), poll)
        except UnknownUser:
            return False
        return assoc_mgr.is_operator(reply)

    def _shares(self, poll: PollContext) -> Parsed[list[Share]]:
        return sshare.parse_shares(self._ask("shares", sshare.shares_command(self._user_names), poll))

    def _usage(self, poll: PollContext) -> Parsed[list[StepUsage]]:
        jobs: Sequence[Job] | None = poll.wait_for("jobs")
        if jobs is None or (not self._is_slurm_user and poll.wait_for("config") is None):
            raise SourceError("sstat was not run, because Slurm's jobs or configuration could not be read")
        # To others, sstat says that no steps are running, and exits 0.
        if not self._is_slurm_user:
            raise SourceError(
                "sstat shows other users' jobs only to root and SlurmUser; run the agent as one"
            )
        running = [job for job in jobs if job.spec.state == "running"]
        chosen = sstat.largest(running, self._max_usage_jobs)
        if not chosen:
            return Parsed([])
        parsed = running_use.measure(self._ask, {job.id: accounting_id(job) for job in chosen}, poll)
        if len(running) > len(chosen):
            remedy = f"only the {len(chosen)} largest running jobs are measured; raise max_usage_jobs"
            parsed.shortfalls["usage_capped"] = remedy
        return parsed


def _is_broken(reply: Reply, complaints: Sequence[str]) -> bool:
    """Half a reply must not pass for a whole one, nor no reply for an empty cluster."""
    if not complaints:
        return False
    if reply.request[0] == "sstat":  # it asks node after node, and what the others answered still holds
        return any("fatal:" in line for line in complaints)
    header_lines = 1 if reply.request[0] in ("sacct", "sshare") else 0
    has_rows = reply.body.count(b"\n") > header_lines
    return not has_rows or any(map(stderr.BROKEN.search, complaints))


def _failure(reply: Reply, complaints: Sequence[str] = ()) -> SourceError:
    # Harmless lines come first, and could push the cause out of the message.
    told = reply.stderr if reply.status else "\n".join(complaints) or reply.stderr
    # Some commands print their error as output. A list that broke off is not quoted: it names jobs and users.
    is_message = reply.request[0] in ("scontrol", "sdiag") and reply.body.strip().count(b"\n") < 3
    said = one_line(told or (reply.body if is_message else "")) or "no message"
    return cause_of(said)(f"{reply.request[0]} failed with status {reply.status}: {said}")
