"""The server's connections. Tornado speaks HTTP and TLS; this decides how long each may stay."""

import asyncio
import logging
import socket
import ssl
import time
from dataclasses import dataclass
from http import HTTPStatus

from tornado import httputil
from tornado.http1connection import HTTP1Connection, HTTP1ConnectionParameters
from tornado.iostream import IOStream, SSLIOStream

from otel_slurm.config import Server
from otel_slurm.export.prometheus.routes import Answer, Routes
from otel_slurm.support.units import MIB

log = logging.getLogger(__name__)
# Tornado quotes malformed requests, which can hold a secret, and warns of every failed handshake.
logging.getLogger("tornado.general").disabled = True

_MOST_HEADERS = 100
_LARGEST_BODY = 64 * 1024  # of a request; it is read and dropped
_SHORTEST_STAY = 0.1  # seconds, so that a flood cannot push a client out before it is served
_OLD_PAGES_BYTES = 16 * MIB


@dataclass(frozen=True)
class Terms:
    """All that a reload replaces. A connection keeps those under which it came."""

    settings: Server
    routes: Routes
    tls: ssl.SSLContext | None
    max_header_bytes: int


class Clients:
    """The open connections. Use it only in the server's event loop."""

    def __init__(self) -> None:
        self._clients: dict[_Client, asyncio.Task[None]] = {}  # oldest first

    async def make_room(self, max_clients: int) -> None:
        while len(clients := self._connected()) >= max_clients:
            # Neither those that never ask nor those that never read can crowd out the other kind.
            asking = [client for client in clients if client.body is None]
            receiving = [client for client in clients if client.body is not None]
            oldest = max(asking, receiving, key=len)[0]
            if time.monotonic() - oldest.since >= _SHORTEST_STAY:
                oldest.hang_up()
            else:
                await asyncio.sleep(0.005)

    def serve(self, connection: socket.socket, terms: Terms) -> None:
        client = _Client(connection, terms, self)
        task = self._clients[client] = asyncio.create_task(client.exchange())
        task.add_done_callback(lambda _: self._clients.pop(client))

    def release_old_pages(self) -> None:
        """Hangs up on the clients that still hold an old page.

        A client that does not read keeps its page in memory, long after the next is published.
        """
        clients = self._connected()
        bodies = {id(client.body): client.body for client in reversed(clients) if client.body}
        pages = [body for body in bodies.values() if len(body) > _LARGEST_BODY]
        held = 0
        for age, page in enumerate(pages):
            held += len(page)
            if held > _OLD_PAGES_BYTES and age >= 2:  # two scrapers are served, however large the page
                for client in clients:
                    if client.body is page:
                        client.hang_up()

    async def close(self) -> None:
        for client in self._connected():
            client.hang_up()
        await asyncio.gather(*self._clients.values())

    def _connected(self) -> list["_Client"]:
        return [client for client in self._clients if not client.stream.closed()]


class _Client(httputil.HTTPMessageDelegate):
    """One request and its answer."""

    def __init__(self, connection: socket.socket, terms: Terms, clients: Clients) -> None:
        self.since = time.monotonic()
        self.body: bytes | None = None  # of the answer, while that is sent
        self._terms = terms
        self._clients = clients
        if terms.tls:
            connection = terms.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        stream_type = SSLIOStream if terms.tls else IOStream
        self.stream = stream_type(connection, max_buffer_size=_LARGEST_BODY + terms.max_header_bytes)
        self.stream.set_nodelay(True)
        limits = HTTP1ConnectionParameters(
            no_keep_alive=True, max_header_size=terms.max_header_bytes, max_body_size=_LARGEST_BODY
        )
        self._http = HTTP1Connection(self.stream, is_client=False, params=limits)

    async def exchange(self) -> None:
        # A deadline for the whole exchange: one for each read would let a client drip a byte at a time.
        deadline = asyncio.get_running_loop().call_later(self._terms.settings.client_timeout, self.hang_up)
        try:
            await self._http.read_response(self)
        except Exception as error:
            log.debug("a client's connection failed: %s", type(error).__name__)
        finally:
            deadline.cancel()
            self.hang_up()

    def hang_up(self) -> None:
        self.body = None
        self.stream.close()

    def headers_received(
        self,
        start_line: httputil.RequestStartLine | httputil.ResponseStartLine,
        headers: httputil.HTTPHeaders,
    ) -> None:
        assert isinstance(start_line, httputil.RequestStartLine)
        if len(list(headers.get_all())) > _MOST_HEADERS:
            headers.clear()  # parsed, they take fifty times their size
            raise httputil.HTTPInputError("too many headers")
        self._request, self._headers = start_line, headers

    def finish(self) -> None:
        """The request has arrived whole."""
        answer = self._terms.routes.answer(self._request.method, self._request.path, self._headers)
        status = httputil.ResponseStartLine("HTTP/1.1", answer.status, HTTPStatus(answer.status).phrase)
        self._http.write_headers(status, _headers_of(answer))
        if self._request.method != "HEAD":
            self.body = answer.body
            self._http.write(answer.body)  # apart from the headers, so that it is not copied
        self._http.finish()
        self._clients.release_old_pages()


def _headers_of(answer: Answer) -> httputil.HTTPHeaders:
    usual = {
        "Server": "otel-slurm",
        "Date": httputil.format_timestamp(time.time()),
        "Content-Type": "text/plain; charset=utf-8",
        "Content-Length": str(len(answer.body)),
        "Vary": "Accept-Encoding",
    }
    return httputil.HTTPHeaders(usual | answer.headers)
