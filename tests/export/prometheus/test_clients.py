"""No mix of clients makes the server grow, or keeps a scraper or a probe out."""

import contextlib
import itertools
import re
import socket
import ssl
import sys
from pathlib import Path

import pytest

from tests.support.agent import get
from tests.support.daemons import Daemon, free_port, is_listening
from tests.support.tls import certificates

# The server as `run` has it, with a page too large for the kernel's buffers, which is replaced all the time.
SERVER = """
import resource, sys, time
from otel_slurm.cli.allocator import tune_allocator
from otel_slurm.config import Server
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.prometheus.server import MetricsServer

resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
listen, cert, key = sys.argv[1:]
page, sections = Page(), {b"# TYPE a gauge\\n": b"a 1.0\\n" * 1_000_000}
page.publish(0, sections)
page.publish(0, sections)
tune_allocator()
settings = Server(listen=listen, cert_file=cert or None, key_file=key or None, client_timeout=600)
MetricsServer(settings, page, lambda: True).start()
while True:
    time.sleep(0.2)
    page.publish(0, sections)
"""
GET = b"GET /metrics HTTP/1.1\r\n"


def requests_of_every_kind(number):
    return [
        b"",
        GET + b"X: drip",
        GET + b"\r\n",  # and never reads
        GET + b"\r\n" + (GET + b"\r\n") * 3000,
        GET + (b"X: " + b"x" * 65_000 + b"\r\n") * 4,
        GET + b"".join(b"%x:\n" % name for name in range(1500)) + b"\r\n",
        GET + b"%d" % number + b"n" * 8000 + b": x\r\n\r\n",
        GET + b"Content-Length: 9999999999\r\n\r\n" + b"x" * 200_000,
        GET + b"Transfer-Encoding: chunked\r\n\r\n" + b"8000\r\n" + b"x" * 30_000,
        b"\x16\x03\x01\x3f\xff" + b"\x01" * 9000,
    ]


def peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_hundreds_of_bad_clients(tmp_path, scheme):
    files, port = certificates(tmp_path), free_port()
    tls = ssl.create_default_context(cafile=files.ca) if scheme == "https" else None
    command = [sys.executable, "-c", SERVER, f"127.0.0.1:{port}", *(files[1:] if tls else ("", ""))]

    def connect(request, handshake):
        connection = clients.enter_context(socket.create_connection(("127.0.0.1", port), 30))
        with contextlib.suppress(ConnectionError, ssl.SSLError):  # the server may hang up
            if tls and handshake:
                connection = clients.enter_context(tls.wrap_socket(connection, server_hostname="127.0.0.1"))
            connection.sendall(request)

    def assert_served():
        url = f"{scheme}://127.0.0.1:{port}"
        assert get(f"{url}/healthz", verify=files.ca).text == "ok\n"
        page = get(f"{url}/metrics", verify=files.ca, headers={"Accept-Encoding": "identity"})
        assert page.content.count(b"a 1.0\n") == 1_000_000

    with Daemon(command, tmp_path / "server.log") as server, contextlib.ExitStack() as clients:
        server.wait_until(lambda: is_listening(port), "the server")
        assert_served()
        idle = peak_mib(server.process)
        for request in requests_of_every_kind(0)[:3]:  # each can take every place
            for _ in range(70):
                connect(request, handshake=bool(request))
            assert_served()
        for number, handshake in itertools.product(range(25), (True, False)):
            for request in requests_of_every_kind(number):
                connect(request, handshake)
        assert_served()
        print(f"grew by {peak_mib(server.process) - idle:.0f} MiB")
        assert peak_mib(server.process) - idle < 50
        assert server.log == ""
