"""No bad reply of slurmrestd passes for an empty cluster."""

import json
import re
import threading
import time

import pytest

from otel_slurm.slurm.rest import client
from tests.support.agent import RECORDINGS
from tests.support.fake_restd import FakeRestd, errors

REST = sorted(path.stem for path in RECORDINGS.glob("*-v0.*.zip"))
BAD_TOKEN = "the token is bad or expired"
MIB = 2**20


def problem(error, number=-1, **rest):
    return {"errors": [{"error": error, "error_number": number}], **rest}


@pytest.mark.parametrize("recording", REST)
def test_each_recorded_answer_to_a_bad_token_says_so(tmp_path, recording):
    with FakeRestd(tmp_path, recording) as restd:
        refusal = restd.replies["jobs_bad_token"]
        restd.answers["jobs"] = refusal.status, refusal.body
        snapshot = restd.reader(["jobs", "nodes"]).read()
    assert errors(snapshot).keys() == {"jobs"}
    assert errors(snapshot)["jobs"].startswith(BAD_TOKEN)
    assert f"answered {refusal.status}" in errors(snapshot)["jobs"]


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (401, b"Authentication failure", f"^{BAD_TOKEN}: .*401.*Authentication failure"),
        (403, b"", f"^{BAD_TOKEN}: .*403"),
        (500, b"Authentication does not apply to request", f"^{BAD_TOKEN}: "),
        (500, b"Unspecified error", f"^{BAD_TOKEN}, or a Slurm daemon is down: "),
        (500, problem("Unable to contact slurm controller (connect failure)"), "^slurmrestd answered 500"),
        (403, problem("Access/permission denied", 2002), "^slurmrestd answered 403.*denied"),
        (200, problem("Protocol authentication error", 1007, jobs=[], nodes=[]), f"^{BAD_TOKEN}: "),
        (200, problem("Unspecified error", jobs=[], nodes=[]), "answered 200.*Unspecified error"),
        (200, {"errors": [{}], "jobs": [], "nodes": []}, "answered 200"),
        (200, b"<html><h1>Welcome to \x1b[2Jnginx!</h1>", r"not with its JSON: <html><h1>Welcome to \\x1b"),
        (200, b"", "not with its JSON: no content"),
        (200, b"[]", "not with its JSON"),
        (200, b'{"jobs": [{"job_id": 1}, {"job', "not with its JSON"),
        (200, {}, "has no list of"),
        (204, b"", "answered 204.*no content"),
        (304, b"", "answered 304"),
        (404, b"Not here", "answered 404"),
        (502, b"<html>Bad Gateway</html>", "^slurmrestd answered 502.*Bad Gateway"),
    ],
)
def test_a_bad_reply_is_an_error(restd, status, body, said):
    restd.answers = dict.fromkeys(("jobs", "nodes"), (status, body))
    found = errors(restd.reader(["jobs", "nodes", "licenses"]).read())
    assert found.keys() == {"jobs", "nodes"}
    assert all(re.search(said, error) for error in found.values()), found


def test_no_content_is_an_empty_list_where_there_may_be_nothing(restd):
    restd.answers = dict.fromkeys(("reservations", "licenses", "accounting"), (204, b""))
    snapshot = restd.reader(list(restd.answers)).read()
    assert all(map(snapshot.has, restd.answers))
    assert snapshot.reservations == snapshot.licenses == snapshot.accounting.runs == []


def test_a_redirect_is_not_followed(restd, tmp_path):
    with FakeRestd(tmp_path) as other:
        restd.answers["nodes"] = lambda request: request.answer(
            302, b"", {"Location": other.url + request.path}
        )
        assert "a redirect, which is not followed" in errors(restd.reader(["nodes"]).read())["nodes"]
        assert other.requests == []


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (lambda request: request.answer(200, b'{"nodes": []}', {"Content-Length": 5000}), "broke off"),
        (lambda request: None, "cannot reach slurmrestd"),
        (lambda request: request.wfile.write(b"SSH-2.0-OpenSSH\r\n"), "cannot reach slurmrestd"),
    ],
    ids=["cut", "silent", "not HTTP"],
)
def test_a_broken_connection_is_an_error(restd, answer, said):
    restd.answers["nodes"] = answer
    assert said in errors(restd.reader(["nodes"]).read())["nodes"]


def allow_for_a_busy_machine(monkeypatch):
    monkeypatch.setattr(client, "_AT_ONCE", 30 * client._AT_ONCE)


def test_a_request_that_is_dropped_at_once_is_made_again(restd, monkeypatch):
    allow_for_a_busy_machine(monkeypatch)
    restd.answers["nodes"] = lambda request: restd.answers.clear()
    assert len(restd.reader(["nodes"]).read().nodes) == 7


@pytest.mark.parametrize(
    ("answer", "requests"),
    [
        (lambda request: None, 2),
        (lambda request: time.sleep(1.1), 1),
        (lambda request: request.answer(200, b"{", {"Content-Length": 5000}), 1),
    ],
    ids=["always dropped", "dropped after work", "cut"],
)
def test_requests_do_not_pile_up_on_a_broken_server(restd, monkeypatch, answer, requests):
    if requests > 1:
        allow_for_a_busy_machine(monkeypatch)
    restd.answers["nodes"] = answer
    assert "nodes" in errors(restd.reader(["nodes"]).read())
    assert restd.asked().count("nodes") == requests


@pytest.mark.parametrize(
    "start",
    [
        b"HTTP/1.1 200 OK\r\nX-Slow: ",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n",
        b'HTTP/1.0 200 OK\r\n\r\n{"nodes": []}',
    ],
    ids=["headers", "body", "body without a length"],
)
def test_the_timeout_holds_for_a_dripping_reply(restd, start):
    dripping, hung_up = threading.Event(), threading.Event()

    def drip(request):
        dripping.set()
        try:
            request.wfile.write(start)
            while not restd.released.wait(0.02):
                request.wfile.write(b" ")
        finally:
            hung_up.set()

    restd.answers["nodes"] = drip
    assert "no answer within the timeout of 1 s" in errors(restd.reader(["nodes"], timeout=1).read())["nodes"]
    assert not dripping.is_set() or hung_up.wait(30)  # on a busy machine, the time can be up before


def test_closing_ends_a_request_that_is_held(restd):
    restd.answers["nodes"] = restd.hold
    reader = restd.reader(["nodes"], timeout=60)

    def close_once_asked():
        restd.holding.wait(60)
        reader.close()

    threading.Thread(target=close_once_asked).start()
    assert errors(reader.read()) == {"nodes": "the agent is stopping"}


@pytest.mark.parametrize("headers", [{}, {"Content-Length": None}], ids=["announced", "unannounced"])
def test_a_reply_past_max_reply_mib_is_an_error(restd, headers):
    body = restd.replies["nodes"].body
    restd.answers["nodes"] = lambda request: request.answer(200, body, headers)
    reader = restd.reader(["nodes"], max_reply_mib=1)
    body = body.ljust(MIB)
    assert len(reader.read().nodes) == 7
    body += b" "
    assert "larger than max_reply_mib (1 MiB)" in errors(reader.read())["nodes"]


@pytest.mark.parametrize("word", ["inf", "Infinity", "-inf", "nan", "NaN"])
def test_a_bare_infinity_in_shares_costs_only_itself(restd, word):
    names = ["infra", "inf", 'a "nan": inf']
    shares = [
        {"name": name, "parent": "root", "shares_normalized": 0.25, "fairshare": {"level": "LEVEL"}}
        for name in names
    ]
    text = json.dumps({"shares": {"shares": shares}}).replace('"LEVEL"', word)
    restd.answers["shares"] = 200, f"\n{text}".encode()
    found = restd.reader(["shares"]).read().shares
    assert [(share.account, share.share, share.level) for share in found] == [(n, 0.25, None) for n in names]


@pytest.fixture
def ping_says_down(restd):
    """As 23.11 and 24.11 answer it, without a cause."""
    restd.install("24.11-v0.0.41")
    ping = restd.document("ping")
    ping["pings"][0]["pinged"] = "DOWN"
    restd.answers["ping"] = 200, ping


@pytest.mark.parametrize(
    "diag", [(511, problem("Protocol authentication error")), (500, problem("Unspecified error"))]
)
def test_a_ping_that_may_have_failed_on_the_token_is_no_controller_down(restd, ping_says_down, diag):
    restd.answers["diag"] = diag
    assert errors(restd.reader(["ping"]).read())["ping"].startswith(BAD_TOKEN)


def test_a_controller_that_cannot_be_contacted_is_down(restd, ping_says_down):
    restd.answers["diag"] = 502, problem("Unable to contact slurm controller (connect failure)")
    assert [controller.up for controller in restd.reader(["ping"]).read().ping] == [False]


def test_a_ping_that_failed_on_a_token_since_renewed_is_asked_again(restd, ping_says_down):
    down = restd.answers["ping"]

    def ping(request):
        if request.token == "renewed-token":
            return request.as_recorded()
        restd.token_file.write_text("renewed-token")
        return request.answer(*down)

    restd.answers["ping"] = ping
    assert [controller.up for controller in restd.reader(["ping"]).read().ping] == [True]
