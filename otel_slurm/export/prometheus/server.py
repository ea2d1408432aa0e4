"""The /metrics server. It serves bytes that are ready, and never waits for Slurm."""

import contextlib
import errno
import hmac
import logging
import re
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Any

from otel_slurm.config import Server
from otel_slurm.config.schema import split_address
from otel_slurm.export.authorization import authorization
from otel_slurm.export.prometheus.page import Page
from otel_slurm.support.errors import ConfigError, SetupError
from otel_slurm.support.tls import load_certificate

log = logging.getLogger(__name__)

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ACCEPTS_GZIP = re.compile(r"(?:^|,)\s*gzip\s*(?:,|$|;\s*q=(?!0(?:\.0*)?\s*(?:,|$)))", re.IGNORECASE)


class PortInUse(SetupError):
    """Another program listens there, perhaps the agent itself."""


@dataclass
class _Client:
    since: float
    has_asked: bool = False


class MetricsServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, settings: Server, page: Page, is_healthy: Callable[[], bool]) -> None:
        self.settings = settings
        self.page = page
        self.is_healthy = is_healthy
        self._clients: dict[Any, _Client] = {}
        self._lock = threading.Lock()
        self._tls: ssl.SSLContext | None = None
        if settings.cert_file:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            load_certificate(self._tls, settings.cert_file, settings.key_file)
        authorization(settings)  # a missing secret stops the start
        host, port = split_address(settings.listen)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, UnicodeError, TypeError) as error:
            reason = getattr(error, "strerror", None) or "that is no host name"
            failure = PortInUse if getattr(error, "errno", None) == errno.EADDRINUSE else SetupError
            raise failure(
                f"cannot listen on {settings.listen}: {reason}", "see --listen and --no-listen"
            ) from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"{'https' if self._tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/metrics"

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=(0.25,), name="metrics-server", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def get_request(self) -> tuple[Any, Any]:
        connection, address = super().get_request()
        if self._tls:  # the handshake happens at the first read, in the client's own thread
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, address

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._lock:
            if len(self._clients) >= self.settings.max_clients:
                # Clients that connect and say nothing must not be able to lock Prometheus out.
                silent = next(
                    (other for other, client in self._clients.items() if not client.has_asked), None
                )
                if silent is None:
                    return False
                self._hang_up(silent)
            self._clients[request] = _Client(time.monotonic())
        return True

    def mark_asked(self, request: Any) -> None:
        with self._lock:
            if client := self._clients.get(request):
                client.has_asked = True

    def service_actions(self) -> None:
        """A deadline for the whole exchange: a socket timeout would let a client drip a byte at a time."""
        oldest_allowed = time.monotonic() - self.settings.client_timeout
        with self._lock:
            for request in [
                request for request, client in self._clients.items() if client.since < oldest_allowed
            ]:
                self._hang_up(request)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._clients.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("the connection from %s failed", client_address[0])

    def _hang_up(self, request: Any) -> None:
        del self._clients[request]
        with contextlib.suppress(OSError):
            socket.socket.shutdown(request, socket.SHUT_RDWR)  # below TLS, whose state is another thread's


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    server_version = "otel-slurm"
    sys_version = ""

    def do_GET(self) -> None:
        self.server.mark_asked(self.request)
        path, content = self.path.partition("?")[0], self.server.page.content
        if path == "/healthz":
            self._reply(*((200, b"ok\n") if self.server.is_healthy() else (503, b"readings have stopped\n")))
        elif path not in ("/metrics", "/readyz"):
            self._reply(404, b"see /metrics, /healthz and /readyz\n")
        elif path == "/metrics" and not self._is_authorized():
            scheme = "Basic" if self.server.settings.username else "Bearer"
            self._reply(
                401, b"wrong or missing credentials\n", {"WWW-Authenticate": f'{scheme} realm="otel-slurm"'}
            )
        elif content is None:
            self._reply(503, b"there is no reading yet\n")
        elif path == "/readyz":
            self._reply(200, b"ok\n")
        elif _ACCEPTS_GZIP.search(self.headers.get("Accept-Encoding", "")):
            self._reply(200, content.gzipped, {"Content-Type": _METRICS_TYPE, "Content-Encoding": "gzip"})
        else:
            self._reply(200, content.plain, {"Content-Type": _METRICS_TYPE})

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing: a request line can hold a secret."""

    def _is_authorized(self) -> bool:
        try:
            expected = authorization(self.server.settings)
        except ConfigError as error:
            log.error("refusing a scrape: %s", error)
            return False
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        return expected is None or hmac.compare_digest(
            f"{scheme.title()} {given}".encode(), expected.encode()
        )

    def _reply(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        usual = {
            "Content-Type": "text/plain; charset=utf-8",
            "Content-Length": str(len(body)),
            "Vary": "Accept-Encoding",
        }
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
