"""The transport of the REST source: one GET with the token, within a deadline and a size limit."""

import contextlib
import io
import socket
import threading
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from otel_slurm.config import Rest
from otel_slurm.errors import SourceError
from otel_slurm.http import check_tls_files, new_session, root_cause
from otel_slurm.slurm.rest.replies import AuthError
from otel_slurm.slurm.rest.token import Token, claims, expires_within
from otel_slurm.slurm.source import Query, Reply, TimedOut, TooLarge

_MAY_BE_THE_TOKEN = (401, 403, 500, 511)


class RestClient:
    def __init__(self, settings: Rest, max_bytes: int) -> None:
        check_tls_files(settings.ca_file)
        self._settings = settings
        self._max_bytes = max_bytes
        self._token = Token(settings)
        self._socket_path = settings.url.removeprefix("unix:") if settings.url.startswith("unix:") else None
        self._base = "http://localhost" if self._socket_path else settings.url.rstrip("/")
        self._lock = threading.Lock()
        self._lines: set[_Line] = set()
        self._closed = False

    def ask(self, name: str, request: tuple[str, ...], query: Query) -> Reply:
        token = self._token.get(query)
        reply = self._get(request[0], token, query)
        if reply.status in _MAY_BE_THE_TOKEN:
            self._token.distrust(token)
            if (renewed := self._token.get(query)) != token:
                token, reply = renewed, self._get(request[0], renewed, query)
        if reply.status in _MAY_BE_THE_TOKEN and expires_within(token, 0):
            raise AuthError(f"its expiry time has passed, and slurmrestd answered {reply.status}")
        return reply

    def close(self) -> None:
        self._token.close()
        with self._lock:
            self._closed = True
            for line in self._lines:
                line.hang_up()

    def _get(self, path: str, token: str, query: Query) -> Reply:
        what = f"slurmrestd ({path.partition('?')[0]})"
        if (timeout := query.remaining()) <= 0:
            raise TimedOut(what, query)
        with self._lock:
            if self._closed:
                raise SourceError("the agent is stopping")
            self._lines.add(line := _Line(self._socket_path, timeout))
        problem = f"cannot reach slurmrestd at {self._settings.url}"
        try:
            with self._send(line, path, token, timeout) as response:
                problem = f"the reply of {what} broke off"
                reply = Reply((path,), response.status_code, self._body(response, what))
            if not line.hung_up:  # a body without a length ends quietly when we hang up
                return reply
        except (requests.RequestException, OSError) as error:
            if not line.hung_up and query.remaining() > 0.05:
                raise SourceError(f"{problem}: {root_cause(error)}") from None
        finally:
            with self._lock:
                self._lines.discard(line)
            line.close()
        raise SourceError("the agent is stopping") if self._closed else TimedOut(what, query)

    def _send(self, line: "_Line", path: str, token: str, timeout: float) -> requests.Response:
        headers = {"X-SLURM-USER-TOKEN": token, "Accept": "application/json"}
        user = self._settings.user or claims(token).get("sun")  # 22.05 insists on a name
        if isinstance(user, str) and user.isascii() and user.isprintable():
            headers["X-SLURM-USER-NAME"] = user
        with new_session(self._settings.ca_file) as session:
            request = session.prepare_request(requests.Request("GET", self._base + path, headers))
            # An adapter, unlike a session, follows no redirect, which would carry the token to another host.
            return line.send(request, stream=True, timeout=timeout, verify=session.verify or True)

    def _body(self, response: requests.Response, what: str) -> bytes:
        length = response.headers.get("Content-Length", "")
        if length.isdecimal() and float(length) > self._max_bytes:
            raise TooLarge(what, self._max_bytes)
        body = io.BytesIO()
        for chunk in response.iter_content(65536):
            body.write(chunk)
            if body.tell() > self._max_bytes:
                raise TooLarge(what, self._max_bytes)
        return body.getvalue()


class _Line(HTTPAdapter):
    """The connection for one request, hung up at the deadline.

    The timeout of requests is for each read, so a server that sends a byte now and then never meets it.
    """

    def __init__(self, socket_path: str | None, seconds: float) -> None:
        super().__init__()
        self.hung_up = False
        self._socket_path = socket_path
        self._seconds = seconds
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._timer = threading.Timer(seconds, self.hang_up)
        self._timer.daemon = True
        self._timer.start()

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        open_tcp = pool.ConnectionCls._new_conn

        def open_socket(connection: Any) -> socket.socket:
            opened = self._open_unix(self._socket_path) if self._socket_path else open_tcp(connection)
            with self._lock:
                self._socket = opened.dup()  # TLS takes the original over
            if self.hung_up:
                self.hang_up()
            return opened

        pool.ConnectionCls = type("Connection", (pool.ConnectionCls,), {"_new_conn": open_socket})
        return pool

    def hang_up(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self.hung_up = True
            if self._socket:
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._timer.cancel()
        with self._lock:
            if self._socket:
                self._socket.close()
        super().close()

    def _open_unix(self, path: str) -> socket.socket:
        opened = socket.socket(socket.AF_UNIX)
        try:
            opened.settimeout(self._seconds)
            opened.connect(path)
        except OSError:
            opened.close()
            raise
        return opened
