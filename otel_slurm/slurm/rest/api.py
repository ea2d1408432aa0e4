"""Finds the API version that slurmrestd speaks, and finds it again after an upgrade."""

import contextlib
import logging
import threading
from concurrent.futures import Future

from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.rest.replies import Envelope, NoSuchPath, Release, TokenOrDaemon, open_reply
from otel_slurm.slurm.rest.scheduler import controller_time
from otel_slurm.slurm.transport import Reply, Transport
from otel_slurm.support.errors import NotOffered, SourceError

log = logging.getLogger(__name__)

OLDEST, NEWEST = 38, 45
# An unknown version is tried only when no known one answers, the nearest first.
_CANDIDATES: tuple[int, ...] = (*range(NEWEST, OLDEST - 1, -1), *range(NEWEST + 1, NEWEST + 11))
_PING = "/slurm/{}/ping"


class _SharedReplies:
    """Several sources need the ping and diag. One request for each serves a whole reading."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._lock = threading.Lock()
        self._reading: float | None = None
        self._replies: dict[tuple[str, ...], Future[Reply]] = {}

    def ask(self, name: str, request: tuple[str, ...], poll: PollContext) -> Reply:
        own: Future[Reply] = Future()
        with self._lock:
            if self._reading != poll.began:
                self._reading, self._replies = poll.began, {}
            reply = self._replies.setdefault(request, own)
        if reply is own:
            try:
                own.set_result(self._transport.ask(name, request, poll))
            except Exception as error:
                own.set_exception(error)
        return reply.result()


class Api:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._shared = _SharedReplies(transport)
        self._lock = threading.Lock()
        self._version: int | None = None
        self._may_serve_44 = True
        self.release = Release()

    def version(self, poll: PollContext) -> int:
        with self._lock:
            if self._version is None:
                self._version = self._discover(poll)
            return self._version

    def get(
        self,
        name: str,
        path: str,
        poll: PollContext,
        since: int = OLDEST,
        optional: bool = False,
        shared: bool = False,
    ) -> Envelope:
        """Asks slurmrestd for a path.

        `path` has {} for the version. It is not offered before `since`, nor if `optional` and unknown.
        """

        def get_from(version: int) -> Envelope:
            if version < since:
                raise NotOffered(f"the API v0.0.{version} has no {name}")
            ask = self._shared.ask if shared else self._transport.ask
            try:
                return self._open(ask(name, (path.format(f"v0.0.{version}"),), poll), version)
            except NoSuchPath:
                if optional and self._serves(version, poll):
                    raise NotOffered(f"slurmrestd does not serve {name}") from None
                raise

        version = self.version(poll)
        try:
            return get_from(version)
        except NoSuchPath:
            if self._serves(version, poll):
                raise
        self._forget(version)
        return get_from(self.version(poll))

    def jobs(self, poll: PollContext, route: str = "jobs") -> Envelope:
        """The job list, or job/ID. v0.0.45 does not say which are exclusive, so v0.0.44 is tried first."""
        if self.version(poll) == 45 and self._may_serve_44:
            try:
                return self._open(self._transport.ask("jobs", (f"/slurm/v0.0.44/{route}",), poll), 45)
            except NoSuchPath:
                self._may_serve_44 = self._serves(44, poll)  # a job that is not there is a 404 too
        return self.get("jobs", f"/slurm/{{}}/{route}", poll)

    def ping(self, poll: PollContext, shared: bool = True) -> Envelope:
        return self.get("ping", _PING, poll, shared=shared)

    def diag(self, poll: PollContext, shared: bool = True) -> Envelope:
        envelope = self.get("diag", "/slurm/{}/diag", poll, shared=shared)
        poll.note_time(controller_time(envelope))
        return envelope

    def _open(self, reply: Reply, version: int) -> Envelope:
        envelope = open_reply(reply)
        if envelope.release.release:
            known, self.release = self.release.release, envelope.release
            if known not in (None, envelope.release.release):
                self._forget(version)  # the old version still answers, but a better one may too
        return envelope

    def _forget(self, version: int) -> None:
        with self._lock:
            if self._version == version:
                self._version, self._may_serve_44 = None, True

    def _probe(self, version: int, poll: PollContext) -> Reply:
        return self._shared.ask("ping", (_PING.format(f"v0.0.{version}"),), poll)

    def _serves(self, version: int, poll: PollContext) -> bool:
        return self._probe(version, poll).status != 404

    def _discover(self, poll: PollContext) -> int:
        for version in _CANDIDATES:
            if not self._serves(version, poll):
                continue
            # Old releases fail the ping while slurmctld is down, although accounting still answers.
            with contextlib.suppress(TokenOrDaemon):
                self.release = open_reply(self._probe(version, poll)).release
            if version > NEWEST:
                log.warning(
                    "slurmrestd offers only the API v0.0.%d, newer than any known; trying it", version
                )
            return version
        raise SourceError(
            f"slurmrestd serves no API from v0.0.{OLDEST} to v0.0.{_CANDIDATES[-1]}; check the URL"
        )
