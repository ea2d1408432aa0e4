"""The timeout is for the whole request, and for each request anew."""

import contextlib
import gzip
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from otel_slurm.config import Destination
from otel_slurm.export.otlp.destination import open_sender
from otel_slurm.export.otlp.metrics import METRICS
from otel_slurm.export.otlp.sender import Accepted, DestinationFault, Retryable
from tests.support.daemons import expire_requests
from tests.support.receiver import GrpcReceiver
from tests.support.tls import certificates

REQUEST = gzip.compress(b"1")
WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
TIMEOUT = 600


@contextlib.contextmanager
def trickling(*beginnings, files=None, seconds=TIMEOUT):
    """Answers each request with its beginning, then, unless that is WHOLE, with a byte now and then.

    For the sender's timeout, `seconds` pass after the first such byte.
    """
    answers, clients = iter(beginnings), []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            clients.append(self.client_address)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(beginning := next(answers))
            has_passed = False
            with contextlib.suppress(OSError):
                while beginning != WHOLE:
                    self.close_connection = True
                    time.sleep(0.05)
                    self.wfile.write(b" ")
                    if not has_passed:  # only once, or it could hit the next request
                        expire_requests(seconds)
                        has_passed = True

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if files:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(files.cert, files.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"{'https' if files else 'http'}://127.0.0.1:{server.server_port}", clients
        finally:
            server.shutdown()


def sender_for(url, timeout=TIMEOUT, **settings):
    return open_sender(Destination(endpoint=url, timeout=timeout, **settings), METRICS)


@pytest.mark.parametrize(
    ("beginning", "kind", "text"),
    [
        (b"HTTP/1.1 ", Retryable, "timed out"),
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", Retryable, "timed out"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n", Retryable, "timed out"),
        (b"HTTP/1.1 200 OK\r\n\r\n", Retryable, "timed out"),
        (b"HTTP/1.1 400 Bad\r\nContent-Length: 99999\r\n\r\n", DestinationFault, "HTTP 400"),
    ],
)
def test_a_trickling_answer_is_cut_off_and_the_next_request_works(beginning, kind, text):
    with trickling(beginning, WHOLE) as (url, _):
        sender = sender_for(url)
        outcome = sender.send(REQUEST)
        assert (type(outcome), text in outcome.reason) == (kind, True)
        assert sender.send(REQUEST) == Accepted()


def test_a_tls_connection_outlives_the_timeout_and_is_still_cut_off(tmp_path):
    files = certificates(tmp_path)
    with trickling(WHOLE, WHOLE, b"HTTP/1.1 ", files=files) as (url, clients):
        sender = sender_for(url, ca_file=files.ca)
        assert sender.send(REQUEST) == Accepted()
        expire_requests(TIMEOUT)
        assert sender.send(REQUEST) == Accepted()
        assert "timed out" in sender.send(REQUEST).reason
    assert len(set(clients)) == 1


@pytest.mark.parametrize("by_proxy", [False, True])
def test_a_trickling_server_or_proxy_is_cut_off_by_the_real_clock(by_proxy):
    with trickling(b"HTTP/1.1 ", seconds=0) as (slow, _), trickling() as (other, _):
        sender = sender_for(other, timeout=1, proxy=slow) if by_proxy else sender_for(slow, timeout=1)
        assert "timed out" in sender.send(REQUEST).reason


def test_grpc_gives_up_too():
    release = threading.Event()
    with GrpcReceiver(lambda *_: release.wait(60) and b"") as receiver:
        outcome = sender_for(receiver.url, timeout=1, protocol="grpc").send(REQUEST)
        release.set()
    assert isinstance(outcome, Retryable)
    assert "DEADLINE_EXCEEDED" in outcome.reason
