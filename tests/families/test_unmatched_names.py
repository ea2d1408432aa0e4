"""An include_ list with a name that the cluster lacks must not pass for an empty cluster."""

import pytest

from tests.support.agent import RECORDINGS, cli
from tests.support.readings import replay

COMMANDS, REST = RECORDINGS / "26.05-commands.zip", RECORDINGS / "26.05-v0.0.45.zip"


def is_flagged(page):
    return bool(page.select("slurm_agent_source_incomplete", source="settings", reason="no_match"))


@pytest.mark.parametrize("recording", [COMMANDS, REST], ids=["commands", "rest"])
@pytest.mark.parametrize(
    ("settings", "wrong"),
    [
        ({"include_pools": ["bacth"]}, True),
        ({"include_pools": ["Batch"]}, True),
        ({"include_pools": ["debug,bacth*"]}, True),
        ({"exclude_pools": ["*"]}, True),
        ({"include_pools": ["debug"], "exclude_pools": ["d*"]}, True),
        ({"include_queues": ["physics", "fysics"]}, True),
        ({"exclude_queues": ["*"]}, True),
        ({"queue": "user", "include_queues": ["no-such-user"]}, True),
        ({"queue": "partition", "include_queues": ["batch"], "include_pools": ["debug"]}, True),
        ({"include_pools": ["batch", "d*"], "exclude_pools": ["not-yet"]}, False),
        ({"include_queues": ["PHYSICS"]}, False),
        ({"queue": "partition", "include_queues": ["batch"]}, False),
    ],
    ids=str,
)
def test_the_reading_is_flagged(recording, settings, wrong):
    assert is_flagged(replay(recording, **settings)) == wrong


def check(folder, text, recording=COMMANDS):
    (folder / "agent.toml").write_text(text.replace("RECORDING", str(recording)))
    return cli("check", "--config", folder / "agent.toml", "--listen", "127.0.0.1:0")


ONE = "\n[[clusters]]\nname = 'one'\nreplay = 'RECORDING'"


def test_check_fails_and_names_the_nearest(tmp_path):
    done = check(tmp_path, "include_pools = ['bacth']\nexclude_queues = ['fysics']" + ONE)
    assert done.returncode == 1
    assert (
        "FAIL  include_pools has 'bacth', which matches no partition (the nearest is 'batch')" in done.stdout
    )
    assert "warn  exclude_queues has 'fysics', which matches no account" in done.stdout


def test_a_shared_list_may_hold_another_clusters_names(tmp_path):
    done = check(tmp_path, "include_pools = ['batch', 'elsewhere']" + ONE + ONE.replace("one", "two"))
    assert done.returncode == 0
    assert done.stdout.count("warn  include_pools has 'elsewhere'") == 2


def test_without_accounting_an_account_may_just_be_idle(tmp_path):
    done = check(tmp_path, "include_queues = ['idle']" + ONE, RECORDINGS / "22.05-no-accounting-commands.zip")
    assert done.returncode == 0
    assert "note  the names in include_queues and exclude_queues cannot be checked" in done.stdout
