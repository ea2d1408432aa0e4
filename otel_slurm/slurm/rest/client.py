"""The transport of the REST backend: one GET with the token, within a deadline and a size limit."""

import contextlib
import threading

import requests

from otel_slurm.config import Rest
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.failures import RestUnreachable
from otel_slurm.slurm.rest.replies import AuthError
from otel_slurm.slurm.rest.token import Token, claims, expires_before
from otel_slurm.slurm.transport import Reply, TimedOut, TooLarge, Transport
from otel_slurm.support.errors import SourceError
from otel_slurm.support.http import DeadlineAdapter, new_session, read_body, root_cause, root_error
from otel_slurm.support.tls import check_tls_files

_MAY_BE_THE_TOKEN = (401, 403, 500, 511)
_AT_ONCE = 1.0  # seconds; after that, slurmrestd may be at work on the request


class _Dropped(RestUnreachable):
    """A new connection was closed at once, without a reply. A healthy slurmrestd does so now and then."""


class RestClient(Transport):
    def __init__(self, settings: Rest, max_bytes: int) -> None:
        check_tls_files(settings.ca_file)
        self._settings = settings
        self._max_bytes = max_bytes
        self._token = Token(settings)
        self._socket_path = settings.url.removeprefix("unix:") if settings.url.startswith("unix:") else None
        self._base = "http://localhost" if self._socket_path else settings.url.rstrip("/")
        self._lock = threading.Lock()
        self._connections: set[DeadlineAdapter] = set()
        self._closed = False

    def ask(self, name: str, request: tuple[str, ...], poll: PollContext) -> Reply:
        token = self._token.get(poll)
        reply = self._get(request[0], token, poll)
        if reply.status in _MAY_BE_THE_TOKEN:
            self._token.distrust(token)
            if (renewed := self._token.get(poll)) != token:
                token, reply = renewed, self._get(request[0], renewed, poll)
        if reply.status in _MAY_BE_THE_TOKEN and expires_before(token, poll.now):
            raise AuthError(f"its expiry time has passed, and slurmrestd answered {reply.status}")
        return reply

    def user_name(self, poll: PollContext) -> str | None:
        return self._user_of(self._token.get(poll))

    def close(self) -> None:
        self._token.close()
        with self._lock:
            self._closed = True
            for connection in self._connections:
                connection.hang_up()

    def _user_of(self, token: str) -> str | None:
        user = self._settings.user or claims(token).get("sun")
        return user if isinstance(user, str) and user.isascii() and user.isprintable() else None

    def _get(self, path: str, token: str, poll: PollContext) -> Reply:
        with contextlib.suppress(_Dropped):
            return self._get_once(path, token, poll)
        return self._get_once(path, token, poll)

    def _get_once(self, path: str, token: str, poll: PollContext) -> Reply:
        what = f"slurmrestd ({path.partition('?')[0]})"
        if (timeout := poll.remaining()) <= 0:
            raise TimedOut(what, poll)
        with self._lock:
            if self._closed:
                raise SourceError("the agent is stopping")
            self._connections.add(connection := DeadlineAdapter(timeout, self._socket_path))
        response = None
        try:
            with self._send(connection, path, token, timeout) as response:
                reply = Reply((path,), response.status_code, self._body(response, what))
            if not connection.hung_up:  # a body without a length ends quietly when we hang up
                return reply
        except (requests.RequestException, OSError) as error:
            if not connection.hung_up and poll.remaining() > 0.05:
                if response is not None:
                    raise RestUnreachable(f"the reply of {what} broke off: {root_cause(error)}") from None
                raise self._no_reply(error, waited=timeout - poll.remaining()) from None
        finally:
            with self._lock:
                self._connections.discard(connection)
            connection.close()
        raise SourceError("the agent is stopping") if self._closed else TimedOut(what, poll)

    def _no_reply(self, error: Exception, waited: float) -> RestUnreachable:
        problem = f"cannot reach slurmrestd at {self._settings.url}: {root_cause(error)}"
        was_closed = isinstance(root_error(error), ConnectionResetError | BrokenPipeError)
        return _Dropped(problem) if was_closed and waited < _AT_ONCE else RestUnreachable(problem)

    def _send(self, connection: DeadlineAdapter, path: str, token: str, timeout: float) -> requests.Response:
        headers = {"X-SLURM-USER-TOKEN": token, "Accept": "application/json"}
        if user := self._user_of(token):  # 22.05 insists on a name
            headers["X-SLURM-USER-NAME"] = user
        with new_session(self._settings.ca_file) as session:
            request = session.prepare_request(requests.Request("GET", self._base + path, headers))
            # An adapter, unlike a session, follows no redirect, which would carry the token to another host.
            return connection.send(request, stream=True, timeout=timeout, verify=session.verify or True)

    def _body(self, response: requests.Response, what: str) -> bytes:
        length = response.headers.get("Content-Length", "")
        if length.isdecimal() and float(length) > self._max_bytes:
            raise TooLarge(what, self._max_bytes)
        body = read_body(response, self._max_bytes)
        if len(body) > self._max_bytes:
            raise TooLarge(what, self._max_bytes)
        return body
