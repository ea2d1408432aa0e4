"""When the token is fetched anew."""

import pytest

from otel_slurm.slurm.recording.file import Recording
from tests.support.agent import cli
from tests.support.fake_restd import errors, made_up_token


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def reader(restd, runs):
    """Its token comes from a command, which notes each run."""
    command = ["/bin/sh", "-c", f"echo run >> {runs}; cat {restd.token_file}"]
    return restd.reader(rest={"token_file": None, "token_command": command})


def tokens_sent(restd):
    requests, restd.requests = restd.requests, []
    return {token for _, _, token in requests}


def test_a_good_token_is_kept(reader, runs):
    assert [errors(reader.read()), errors(reader.read())] == [{}, {}]
    assert runs.read_text().count("run") == 1


def test_a_token_about_to_expire_is_replaced_once_a_reading(restd, reader, runs):
    for number in (1, 2):
        token = made_up_token(50, number=number)
        restd.token_file.write_text(f"SLURM_JWT={token}\n")
        assert errors(reader.read()) == {}
        assert tokens_sent(restd) == {token}
        assert runs.read_text().count("run") == number


def test_a_refused_token_is_replaced_within_the_reading(restd, reader, runs):
    reader.read()
    token = made_up_token(number=2)
    restd.token_file.write_text(token)
    restd.answers["*"] = lambda r: r.as_recorded() if r.token == token else r.answer(511, b"")
    assert errors(reader.read()) == {}
    assert runs.read_text().count("run") == 2


def test_lasting_refusals_run_the_command_once_a_reading(restd, reader, runs):
    reader.read()
    restd.answers["*"] = 500, b"Unspecified error"
    assert errors(reader.read()).keys() == {"jobs", "nodes", "diag", "ping", "accounting"}
    assert runs.read_text().count("run") == 2


def test_a_token_stays_in_use_while_the_command_fails(restd, reader, caplog):
    restd.token_file.write_text(made_up_token(55))
    reader.read()
    restd.token_file.unlink()
    assert [errors(reader.read()), errors(reader.read())] == [{}, {}]
    assert caplog.text.count("cannot renew the token") == 1


def test_an_expired_token_is_dropped_when_the_command_fails(restd, reader):
    restd.token_file.write_text(made_up_token(-60))
    reader.read()
    restd.token_file.unlink()
    assert set(errors(reader.read()).values()) == {"the token_command /bin/sh failed with status 1"}


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo a-secret; echo a-secret >&2; exit 3", "failed with status 3"),
        ("true", "is empty"),
        ("echo a-secret; echo more", "one line"),
        ("sleep 60", "no answer within the timeout"),
    ],
)
def test_a_command_that_gives_no_token_is_an_error_that_does_not_quote_it(restd, script, said):
    rest = {"token_file": None, "token_command": ["/bin/sh", "-c", script]}
    error = errors(restd.reader(["jobs"], rest, timeout=1 if "sleep" in script else 30).read())["jobs"]
    assert said in error
    assert "a-secret" not in error
    assert restd.requests == []


@pytest.mark.parametrize("token", [made_up_token(86400), "not-a-jwt-at-all"], ids=["JWT", "opaque"])
def test_a_server_that_quotes_the_token_does_not_get_it_printed_or_recorded(restd, tmp_path, token):
    restd.answers["nodes"] = lambda request: request.answer(
        401, f"{'.' * 185} refused {request.token}".encode()
    )
    env = {"SLURM_JWT": token, "OTEL_SLURM_REST_URL": restd.url, "OTEL_SLURM_LOG_LEVEL": "debug"}
    done = cli("record", tmp_path / "r.zip", env=env)
    assert done.returncode == 1
    assert "refused [hidd" in done.stderr
    assert Recording.load(tmp_path / "r.zip").replies["nodes"].text.endswith("refused [hidden]")
    assert token[:5] not in done.stdout + done.stderr
