import contextlib
import socket

import pytest
import requests

from otel_slurm.config import Server
from otel_slurm.export.prometheus.page import Page
from otel_slurm.export.prometheus.server import MetricsServer, PortInUse
from otel_slurm.support.errors import ConfigError
from tests.support.agent import get
from tests.support.daemons import free_port, is_listening, wait_until
from tests.support.tls import certificates

SECTIONS = {b"# HELP a b\n# TYPE a gauge\n": b"a 1.0\n"}


@contextlib.contextmanager
def serving(sections=SECTIONS, healthy=True, port=0, **settings):
    page = Page()
    page.publish(0, sections)
    with MetricsServer(Server(listen=f"127.0.0.1:{port}", **settings), page, lambda: healthy) as server:
        server.start()
        yield server, server.url.removesuffix("/metrics")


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
        socket.create_connection(server.server_address, 30) as slow,
    ):
        slow.settimeout(0.05)
        slow.sendall(b"GET /metrics HTTP/1.1\r\nX: ")
        with pytest.raises(ConnectionError):
            for _ in range(600):
                slow.sendall(b"x")
                with contextlib.suppress(TimeoutError):
                    slow.recv(100)


def exchange(server, request):
    with (
        socket.create_connection(server.server_address, 30) as connection,
        connection.makefile("rb") as reply,
    ):
        connection.sendall(request)
        return reply.read()


def test_head_other_methods_and_the_plainest_clients():
    with serving() as (server, _):
        head = exchange(server, b"HEAD /metrics HTTP/1.1\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200") and head.endswith(b"\r\n\r\n")
        assert b"Content-Length: 32\r\n" in head
        assert b"Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n" in head
        assert exchange(server, b"GET /metrics?x=1 HTTP/1.0\n\n").endswith(b"a 1.0\n")
        assert exchange(server, b"POST /metrics HTTP/1.1\r\nContent-Length: 1\r\n\r\nx").startswith(
            b"HTTP/1.1 501"
        )


def test_a_client_that_has_closed_its_sending_side_gets_the_whole_page():
    with (
        serving({b"# TYPE a gauge\n": b"a 1.0\n" * 2_000_000}) as (server, _),
        socket.create_connection(server.server_address, 30) as connection,
        connection.makefile("rb") as reply,
    ):
        connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert reply.read().count(b"a 1.0\n") == 2_000_000


def test_a_malformed_request_is_not_quoted_in_the_log(caplog):
    caplog.set_level("DEBUG")
    with serving() as (server, _):
        assert exchange(server, b"GET / HTTP/1.1\r\nAuthorization hunter2: x\r\n\r\n").startswith(
            b"HTTP/1.1 400"
        )
    assert "hunter2" not in caplog.text


def test_a_token_may_be_longer_than_the_limit_on_headers(monkeypatch):
    monkeypatch.setenv("SCRAPE_TOKEN", "t" * 30_000)
    with serving(token_env="SCRAPE_TOKEN") as (server, _):
        assert get(server.url, headers={"Authorization": "Bearer " + "t" * 30_000}).status_code == 200


def test_the_port_is_held_until_the_server_stops():
    with (
        serving(port=free_port()) as (server, url),
        socket.create_connection(server.server_address, 30) as idle,
    ):
        same = Server(listen=url.removeprefix("http://"))
        with pytest.raises(PortInUse):
            MetricsServer(same, Page(), lambda: True)
        assert get(server.url).ok
        server.stop()
        assert idle.recv(1) == b""
        wait_until(lambda: not is_listening(server.server_address[1]), "the port to close")


def test_reconfigure_swaps_credentials_and_certificates_or_keeps_the_old(tmp_path, monkeypatch):
    (tmp_path / "new").mkdir()
    old, new = certificates(tmp_path), certificates(tmp_path / "new")
    monkeypatch.setenv("OLD_TOKEN", "old-token")
    monkeypatch.setenv("NEW_TOKEN", "new-token")
    good = {"listen": "127.0.0.1:0", "cert_file": new.cert, "key_file": new.key, "token_env": "NEW_TOKEN"}

    def status(files, token):
        return get(server.url, verify=files.ca, headers={"Authorization": f"Bearer {token}"}).status_code

    with serving(cert_file=old.cert, key_file=old.key, token_env="OLD_TOKEN") as (server, _):
        for bad in ({"key_file": old.key}, {"token_env": "UNSET_TOKEN"}, {"listen": "127.0.0.1:1"}):
            with pytest.raises(ConfigError):
                server.reconfigure(Server(**good | bad))
            assert (status(old, "old-token"), status(old, "new-token")) == (200, 401)
        server.reconfigure(Server(**good))
        assert (status(new, "old-token"), status(new, "new-token")) == (401, 200)
