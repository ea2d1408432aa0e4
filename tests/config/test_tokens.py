"""Token files as people save them. Nothing is sent."""

import pytest

from otel_slurm.config import Destination, GrafanaCloud, Rest, Server
from otel_slurm.export.authorization import authorization
from otel_slurm.slurm.backend import PollContext
from otel_slurm.slurm.rest.token import Token
from otel_slurm.support.errors import AgentError

URL = "https://a.example"
READERS = {
    "destination": lambda file: authorization(Destination(endpoint=URL, token_file=file)),
    "server": lambda file: authorization(Server(token_file=file)),
    "grafana_cloud": lambda file: authorization(
        GrafanaCloud(endpoint=URL, instance_id=1, token_file=file).destination()
    ),
    "rest": lambda file: Token(Rest(url=URL, token_file=file)).get(PollContext(60)),
    "command": lambda file: Token(Rest(url=URL, token_command=["cat", file])).get(PollContext(60)),
}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "token").write_text(text + "\r\n")
        return str(tmp_path / "token")

    return save


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Bearer s3cr3t", "the word Bearer"),
        ("authorization: bearer s3cr3t", "the word Bearer"),
        ("Basic s3cr3t", "the word Basic"),
        ('"s3cr3t"', "quotes"),
        ("'s3cr3t'", "quotes"),
        ('export SLURM_JWT="s3cr3t"', "quotes"),
    ],
)
def test_more_than_the_token_gets_a_message_without_it(saved, reader, text, cause):
    with pytest.raises(AgentError, match=cause) as error:
        READERS[reader](saved(text))
    assert "s3cr3t" not in str(error.value)


@pytest.mark.parametrize("text", ["s3cr3t", "SLURM_JWT=s3cr3t", "export SLURM_JWT=s3cr3t"])
def test_what_scontrol_token_prints_serves(saved, text):
    assert READERS["rest"](saved(text)) == "s3cr3t"


def test_a_password_may_look_like_that(saved):
    server = Server(username="a", password_file=saved('"Bearer b"'))
    assert authorization(server) == "Basic YToiQmVhcmVyIGIi"
