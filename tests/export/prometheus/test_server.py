import contextlib
import socket

import pytest
import requests

from otel_slurm.config import Server
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.prometheus.server import MetricsServer
from tests.support.agent import get
from tests.support.tls import certificates

SECTIONS = {b"# HELP a b\n# TYPE a gauge\n": b"a 1.0\n"}


@contextlib.contextmanager
def serving(sections=SECTIONS, healthy=True, **settings):
    page = Page()
    page.publish(0, sections)
    with MetricsServer(Server(listen="127.0.0.1:0", **settings), page, lambda: healthy) as server:
        server.start()
        try:
            yield server, server.url.removesuffix("/metrics")
        finally:
            server.shutdown()


def statuses(url, **options):
    return [get(f"{url}/{path}", **options).status_code for path in ("metrics", "readyz", "healthz", "other")]


def test_before_the_first_reading_there_is_no_page_rather_than_an_empty_one():
    with serving({}) as (server, url):
        assert statuses(url) == [503, 503, 200, 404]
        server.page.publish(0, SECTIONS)
        assert statuses(url) == [200, 200, 200, 404]
    with serving(healthy=False) as (_, url):
        assert statuses(url)[2] == 503


@pytest.mark.parametrize(
    ("accepted", "encoding"),
    [
        ("gzip", "gzip"),
        ("br, gzip;q=0.5", "gzip"),
        ("identity", None),
        ("gzip;q=0", None),
        ("gzip; q=0.0, br", None),
    ],
)
def test_gzip_on_request(accepted, encoding):
    with serving() as (server, _):
        response = get(server.url, headers={"Accept-Encoding": accepted})
    assert (response.headers.get("Content-Encoding"), response.text[-6:]) == (encoding, "a 1.0\n")


def test_basic_authentication_over_tls_with_a_rotated_password(tmp_path):
    files, secret = certificates(tmp_path), tmp_path / "password"
    secret.write_text("first-one\n")
    with serving(cert_file=files.cert, key_file=files.key, username="me", password_file=str(secret)) as (
        _,
        url,
    ):
        assert statuses(url, verify=files.ca) == [401, 200, 200, 404]
        assert statuses(url, verify=files.ca, auth=("me", "first-one"))[0] == 200
        secret.write_text("second-one")
        assert statuses(url, verify=files.ca, auth=("me", "first-one"))[0] == 401
        secret.unlink()
        assert statuses(url, verify=files.ca)[0] == 401
        with pytest.raises(requests.ConnectionError):
            get(url.replace("https", "http"))


def test_bearer_authentication(monkeypatch):
    monkeypatch.setenv("SCRAPE_TOKEN", "the-token")
    with serving(token_env="SCRAPE_TOKEN") as (server, _):
        given = ("Bearer the-token", "bearer the-token", "Bearer thé", "the-token")
        assert [get(server.url, headers={"Authorization": g}).status_code for g in given] == [
            200,
            200,
            401,
            401,
        ]


def test_silent_clients_are_bounded_and_cannot_lock_a_scraper_out():
    with serving(max_clients=4, client_timeout=600) as (server, _), contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(server.server_address, 30)) for _ in range(10)]
        assert get(server.url).status_code == 200
        assert [connection.recv(1) for connection in silent[:7]] == [b""] * 7


def test_a_client_that_drips_its_request_is_cut_off():
    with (
        serving(client_timeout=0.5) as (server, _),
        socket.create_connection(server.server_address, 0.05) as slow,
    ):
        slow.sendall(b"GET /metrics HTTP/1.1\r\nX: ")
        with pytest.raises(ConnectionError):
            for _ in range(600):
                slow.sendall(b"x")
                with contextlib.suppress(TimeoutError):
                    slow.recv(100)
