"""The server of /metrics and the status page. It has one thread, and never waits for Slurm."""

import asyncio
import contextlib
import errno
import gc
import itertools
import logging
import socket
import ssl
import threading
from collections.abc import Callable

from otel_slurm.config import Server
from otel_slurm.config.schema import split_address
from otel_slurm.export.authorization import authorization
from otel_slurm.export.prometheus.clients import Clients, Terms
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.prometheus.routes import RenderStatus, Routes
from otel_slurm.support.errors import ConfigError, SetupError
from otel_slurm.support.tls import load_certificate

log = logging.getLogger(__name__)

_HEADER_BYTES = 8 * 1024  # besides the credentials
_BACKLOG = 1024
_CONNECTIONS_PER_GC = 200
_STOP_SECONDS = 0.5


class PortInUse(SetupError):
    """Another program listens there, perhaps the agent itself."""


class MetricsServer:
    """Holds its port from when it is created until `stop`, or the end of its `with` block."""

    def __init__(
        self,
        settings: Server,
        page: Page,
        is_healthy: Callable[[], bool],
        render_status: RenderStatus = lambda cluster: None,
    ) -> None:
        self.page = page
        self._is_healthy = is_healthy
        self._render_status = render_status
        self._terms = self._checked_terms(settings)
        self._socket = _listen(settings.listen)
        self.server_address: tuple[str, int] = self._socket.getsockname()[:2]
        self._loop = asyncio.new_event_loop()
        self._stopping = self._loop.create_future()
        self._thread = threading.Thread(target=self._run, name="metrics-server", daemon=True)

    @property
    def url(self) -> str:
        return f"{self.root_url}metrics"

    @property
    def root_url(self) -> str:
        host, port = self.server_address
        scheme = "https" if self._terms.tls else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}/"

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            with contextlib.suppress(RuntimeError):  # the loop has just closed
                self._loop.call_soon_threadsafe(self._stopping.cancel)
            self._thread.join(_STOP_SECONDS)
        else:
            self._close()

    def reconfigure(self, settings: Server) -> None:
        """New credentials, certificates and limits, for the next connection. On ConfigError the old stay."""
        listen = self._terms.settings.listen
        if split_address(settings.listen) != split_address(listen):
            raise ConfigError(f"listen cannot change from {listen} to {settings.listen} without a restart")
        self._terms = self._checked_terms(settings)

    def __enter__(self) -> "MetricsServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _checked_terms(self, settings: Server) -> Terms:
        tls = None
        if settings.cert_file:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            load_certificate(tls, settings.cert_file, settings.key_file)
        credentials = authorization(settings) or ""  # raises if a secret is missing
        routes = Routes(settings, self.page, self._is_healthy, self._render_status)
        return Terms(settings, routes, tls, _HEADER_BYTES + len(credentials))

    def _run(self) -> None:
        clients = Clients()
        accepting = self._loop.create_task(self._accept(clients))
        self._stopping.add_done_callback(lambda _: accepting.cancel())
        try:
            self._loop.run_until_complete(asyncio.wait([accepting]))
            self._loop.run_until_complete(clients.close())
        finally:
            self._close()

    async def _accept(self, clients: Clients) -> None:
        for accepted in itertools.count(1):
            try:
                connection, _ = await self._loop.sock_accept(self._socket)
            except OSError as error:  # as when the process has no descriptor left
                log.debug("cannot accept a connection: %s", error)
                await asyncio.sleep(0.1)
                continue
            try:
                await clients.make_room(self._terms.settings.max_clients)
                clients.serve(connection, self._terms)
            except OSError:  # the client has left already
                connection.close()
            if accepted % _CONNECTIONS_PER_GC == 0:
                gc.collect()  # a failed connection leaves a cycle of few objects with large buffers
            await asyncio.sleep(0)  # a flood of connections must not starve those that are open

    def _close(self) -> None:
        self._socket.close()
        self._loop.close()


def _listen(address: str) -> socket.socket:
    host, port = split_address(address)
    try:
        with contextlib.ExitStack() as on_failure:
            listener = on_failure.enter_context(
                socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
            )
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
            listener.listen(_BACKLOG)
            listener.setblocking(False)
            on_failure.pop_all()
            return listener
    except (OSError, UnicodeError, TypeError) as error:
        reason = getattr(error, "strerror", None) or "that is no host name"
        failure = PortInUse if getattr(error, "errno", None) == errno.EADDRINUSE else SetupError
        raise failure(f"cannot listen on {address}: {reason}", "see --listen and --no-listen") from None
