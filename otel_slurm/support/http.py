"""What the agent's two HTTP clients, for slurmrestd and for OTLP, do alike."""

import contextlib
import io
import os
import socket
import ssl
import threading
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from otel_slurm.support.text import one_line
from otel_slurm.version import __version__

USER_AGENT = f"otel-slurm/{__version__}"


class SystemTrustAdapter(HTTPAdapter):
    """Without a CA file, trusts the system's store, where requests would use a bundle of its own."""

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        if verify is True:
            conn.ca_certs = None


class DeadlineAdapter(SystemTrustAdapter):
    """One connection, which is hung up after `seconds` unless the clock is stopped.

    The timeout of requests is for each read, so a server that sends a byte now and then never meets it.
    """

    def __init__(self, seconds: float, unix_socket: str | None = None) -> None:
        super().__init__()
        self.hung_up = False
        self._seconds = seconds
        self._unix_socket = unix_socket
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._pool: Any = None
        self.start_clock()

    def start_clock(self) -> None:
        """Gives a further request the whole time. The connection is used again if it is still open."""
        self.hung_up = False
        self._timer = threading.Timer(self._seconds, self.hang_up)
        self._timer.daemon = True
        self._timer.start()

    def stop_clock(self) -> None:
        self._timer.cancel()
        self._timer.join()  # if it is just firing, it must not hit the next request

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        if pool is not self._pool:
            pool.ConnectionCls = self._watched(pool.ConnectionCls)
            self._pool = pool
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
        if self._pool:
            # urllib3 would leave this to the garbage collector, and slurmrestd has few connections.
            self._pool.close()
        super().close()

    def _watched(self, usual_connection: Any) -> Any:
        """Makes a kind of urllib3 connection whose socket this adapter can hang up."""
        adapter = self

        class WatchedConnection(usual_connection):  # type: ignore[misc]
            def connect(self) -> None:
                if adapter._unix_socket:
                    self.sock = adapter._open_unix(adapter._unix_socket)
                else:
                    super().connect()

            # After connect() would be too late: a proxy's answer and the TLS handshake can hang too.
            def __setattr__(self, name: str, value: Any) -> None:
                super().__setattr__(name, value)
                if name == "sock" and value is not None:
                    adapter._watch(value.fileno())

        return WatchedConnection

    def _watch(self, descriptor: int) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
            self._socket = socket.socket(fileno=os.dup(descriptor))  # TLS takes the original over
        if self.hung_up:
            self.hang_up()

    def _open_unix(self, path: str) -> socket.socket:
        opened = socket.socket(socket.AF_UNIX)
        try:
            opened.settimeout(self._seconds)
            opened.connect(path)
        except OSError:
            opened.close()
            raise
        return opened


class _SessionWithoutRedirects(requests.Session):
    """A session that never follows a redirect.

    Even with allow_redirects=False, requests would read a redirect's body, however long it is.
    """

    def get_redirect_target(self, resp: requests.Response) -> None:
        return None


def new_session(ca_file: str | None) -> requests.Session:
    session = _SessionWithoutRedirects()
    # Otherwise ~/.netrc would add credentials, and REQUESTS_CA_BUNDLE would beat ca_file.
    session.trust_env = False
    session.verify = ca_file or os.environ.get("REQUESTS_CA_BUNDLE") or True
    session.mount("https://", SystemTrustAdapter())
    session.headers["User-Agent"] = USER_AGENT
    return session


def read_body(response: requests.Response, limit: int) -> bytes:
    """Reads a response's body, and stops soon after `limit` bytes."""
    body = io.BytesIO()
    for chunk in response.iter_content(65536):
        body.write(chunk)
        if body.tell() > limit:
            break
    return body.getvalue()


def root_error(error: BaseException) -> BaseException:
    """The innermost cause of an error, which requests wraps in three layers."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


def root_cause(error: BaseException) -> str:
    """The innermost cause of an error, as one line for the user."""
    error = root_error(error)
    text = one_line(getattr(error, "strerror", None) or str(error) or type(error).__name__)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"{text}; if a private CA signed it, set ca_file"
    return text
