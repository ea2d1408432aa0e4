"""Finds the API version that slurmrestd speaks, and finds it again after an upgrade."""

import logging
import threading

from otel_slurm.errors import NotOffered, SourceError
from otel_slurm.slurm.rest.replies import Envelope, NoSuchPath, Release, open_reply
from otel_slurm.slurm.source import Query, Transport

log = logging.getLogger(__name__)

OLDEST, NEWEST = 38, 45
# An unknown version is tried only when no known one answers, the nearest first.
_CANDIDATES: tuple[int, ...] = (*range(NEWEST, OLDEST - 1, -1), *range(NEWEST + 1, NEWEST + 11))


class Api:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._lock = threading.Lock()
        self._version: int | None = None
        self._failed: tuple[float, SourceError] | None = None
        self.release = Release()

    def version(self, query: Query) -> int:
        with self._lock:
            if self._version is None:
                # The sources of one reading share one attempt.
                if self._failed and self._failed[0] == query.began:
                    raise SourceError(str(self._failed[1]))
                try:
                    self._version = self._discover(query)
                except SourceError as error:
                    self._failed = query.began, error
                    raise
            return self._version

    def get(
        self, name: str, path: str, query: Query, since: int = OLDEST, optional: bool = False
    ) -> Envelope:
        """`path` has {} for the version. It is not offered before `since`, nor if `optional` and unknown."""
        version = self.version(query)
        try:
            return self._get(name, path, version, since, query)
        except NoSuchPath:
            if self._answers(version, query):
                if optional:
                    raise NotOffered(f"slurmrestd does not serve {name}") from None
                raise
        self._forget(version)
        return self.get(name, path, query, since, optional)

    def _get(self, name: str, path: str, version: int, since: int, query: Query) -> Envelope:
        if version < since:
            raise NotOffered(f"the API v0.0.{version} has no {name}")
        envelope = open_reply(self._transport.ask(name, (path.format(f"v0.0.{version}"),), query))
        if envelope.release.release:
            if self.release.release not in (None, envelope.release.release):
                self._forget(version)  # the old version still answers, but a better one may too
            self.release = envelope.release
        return envelope

    def _forget(self, version: int) -> None:
        with self._lock:
            if self._version == version:
                self._version = None

    def _answers(self, version: int, query: Query) -> bool:
        return self._transport.ask("ping", (f"/slurm/v0.0.{version}/ping",), query).status != 404

    def _discover(self, query: Query) -> int:
        for version in _CANDIDATES:
            reply = self._transport.ask("ping", (f"/slurm/v0.0.{version}/ping",), query)
            if reply.status == 404:
                continue
            self.release = open_reply(reply).release
            if version > NEWEST:
                log.warning(
                    "slurmrestd offers only the API v0.0.%d, newer than any known; trying it", version
                )
            return version
        raise SourceError(
            f"slurmrestd serves no API from v0.0.{OLDEST} to v0.0.{_CANDIDATES[-1]}; check the URL"
        )
