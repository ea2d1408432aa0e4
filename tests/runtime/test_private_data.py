"""Who gets /metrics where the site sets PrivateData."""

import json
import re

import pytest

from otel_slurm.slurm.conf_file import read_cluster_name, read_private_data
from tests.support.agent import ROOT, RunningAgent, cli, get
from tests.support.fake_restd import FakeRestd
from tests.support.node_agent import RunningNodeAgent
from tests.support.node_tree import MadeUpTree
from tests.support.receiver import Receiver
from tests.support.stand_in import DEMO_RECORDING, StandIn

FAST = "interval = 1\nslow_interval = 1\n"
ANY_PORT = ("--listen", "127.0.0.1:0")
DOWN = "echo 'Unable to contact slurm controller (connect failure)' >&2; exit 1"


def set_private_data(slurm, words):
    config, changes = re.subn(
        r"(?m)^(PrivateData *= *).*", rf"\g<1>{words}", DEMO_RECORDING.replies["config"].text
    )
    assert changes
    slurm.answer("config", config)


def site(folder, words):
    folder.mkdir(exist_ok=True)
    slurm = StandIn(folder)
    set_private_data(slurm, words)
    return slurm


def scrape(agent, **options):
    """The first answer other than that there is no reading yet."""
    agent.wait_until(lambda: "serving" in agent.log, "the server")
    agent.wait_until(lambda: get(f"{agent.url}/readyz").ok, "a reading")
    return get(f"{agent.url}/metrics", **options)


def await_status(agent, status):
    agent.wait_until(lambda: scrape(agent).status_code == status, f"status {status}")


def test_the_page_is_refused_while_probes_and_pushes_go_on(tmp_path):
    slurm = site(tmp_path, "jobs,usage")
    with (
        Receiver() as receiver,
        RunningAgent(tmp_path, "--otlp-endpoint", receiver.url, config=FAST, env=slurm.env) as agent,
    ):
        answer = scrape(agent)
        assert answer.status_code == 403
        assert all(words in answer.text for words in ("jobs,usage", "password_file", "ignore_private_data"))
        assert get(f"{agent.url}/healthz").ok
        agent.wait_until(lambda: any(b"slurm.job.count" in each.body for each in receiver.requests), "a push")

        slurm.behave("config", DOWN)
        agent.wait_until(lambda: "Unable to contact" in agent.log, "the failure")
        pushes = len(receiver.requests)
        agent.wait_until(lambda: len(receiver.requests) > pushes + 1, "further readings")
        assert scrape(agent).status_code == 403
        assert agent.log.count("/metrics is refused") == 1


def test_a_reload_opens_and_closes_the_page(tmp_path):
    env = site(tmp_path, "jobs").env | {"TOKEN": "only-for-this-test"}
    with RunningAgent(tmp_path, config=FAST, env=env) as agent:
        assert scrape(agent).status_code == 403
        agent.reload(FAST + "[server]\nignore_private_data = true")
        assert "slurm_job_count" in scrape(agent).text
        agent.reload(FAST + "[server]\ntoken_env = 'TOKEN'")
        assert scrape(agent).status_code == 401
        assert "slurm_job_count" in scrape(agent, headers={"Authorization": f"Bearer {env['TOKEN']}"}).text
        agent.reload(FAST)
        assert scrape(agent).status_code == 403


def test_the_page_follows_the_site(tmp_path):
    slurm = site(tmp_path, "cloud")
    with RunningAgent(tmp_path, config=FAST, env=slurm.env) as agent:
        assert "slurm_job_count" in scrape(agent).text
        set_private_data(slurm, "cloud,users")
        await_status(agent, 403)
        set_private_data(slurm, "none")
        await_status(agent, 200)


def test_until_the_setting_is_read_the_page_has_only_the_agents_health(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.behave("config", DOWN)
    with RunningAgent(tmp_path, config=FAST, env=slurm.env) as agent:
        page = agent.page()
        assert page.total("slurm_agent_source_up", source="config") == 0
        assert page.total("slurm_agent_source_up", source="jobs") == 1
        others = {name for name in page.names if not name.startswith("slurm_agent_")}
        assert others <= {"slurm_controller_up", "target_info"}
        set_private_data(slurm, "none")
        agent.page(lambda page: "slurm_job_count" in page.names, "the whole page")


def test_no_page_is_served_while_the_setting_is_still_to_come(tmp_path):
    slurm, gate = site(tmp_path, "jobs"), tmp_path / "gate"
    slurm.behave("config", f"until [ -e {gate} ]; do sleep 0.1; done; cat {slurm.folder}/config.txt")
    with (
        Receiver() as receiver,
        RunningAgent(tmp_path, "--otlp-endpoint", receiver.url, config=FAST, env=slurm.env) as agent,
    ):
        agent.wait_until(lambda: len(receiver.requests) >= 2, "two readings")
        assert get(f"{agent.url}/metrics").status_code == 503
        gate.touch()
        assert scrape(agent).status_code == 403


def test_one_private_cluster_of_several_closes_the_page(tmp_path):
    tables = {
        name: f'[[clusters]]\nname = "{name}"\nbin_dir = "{site(tmp_path / name, words).folder}"\n'
        for name, words in {"open": "none", "closed": "usage"}.items()
    }
    with RunningAgent(tmp_path, config=FAST + tables["open"] + tables["closed"]) as agent:
        await_status(agent, 403)
        agent.reload(FAST + tables["open"])
        answer = scrape(agent)
        assert answer.ok
        assert 'cluster="closed"' not in answer.text


def rest_config(restd):
    return f'[[clusters]]\n[clusters.rest]\nurl = "{restd.url}"\ntoken_file = "{restd.token_file}"\n'


def test_slurmrestd_tells_the_setting(tmp_path):
    with FakeRestd(tmp_path) as restd:
        document = json.loads((ROOT / "tests/slurm/rest/recorded/config-v0.0.45.json").read_text())
        document["slurm_conf"]["PrivateData"] = ["jobs"]
        restd.answers["config"] = 200, document
        with RunningAgent(tmp_path, config=rest_config(restd)) as agent:
            assert scrape(agent).status_code == 403


def test_where_the_api_cannot_tell_the_page_is_served_and_check_says_so(tmp_path):
    with (
        FakeRestd(tmp_path, "22.05-v0.0.38") as restd,
        RunningAgent(tmp_path, config=rest_config(restd)) as agent,
    ):
        assert "slurm_job_count" in scrape(agent).text
        assert (
            "warn  PrivateData cannot be read"
            in cli("check", "--config", agent.config_file, *ANY_PORT).stdout
        )


def test_check_fails_where_the_page_would_be_refused(tmp_path):
    done = cli("check", *ANY_PORT, env=site(tmp_path, "jobs").env)
    assert done.returncode == 1
    assert re.search(r"FAIL  /metrics is refused.*PrivateData=jobs\n.*ignore_private_data", done.stdout)


def test_a_node_takes_the_setting_from_its_files(tmp_path):
    tree = MadeUpTree(tmp_path / "node")
    tree.add_job(7)
    included = tree.folder / "guest.conf"
    included.write_text("PrivateData=cloud\n")
    (tree.folder / "slurm.conf").write_text("ClusterName=Guest\nInclude %c.conf\n")
    with RunningNodeAgent(tmp_path, "--config", tree.config_file, "--interval", 1) as agent:
        assert 'job_id="7"' in scrape(agent).text
        included.write_text("PrivateData=jobs\n")
        await_status(agent, 403)
        assert (
            "FAIL  /metrics is refused"
            in cli("node", "check", "--config", tree.config_file, *ANY_PORT).stdout
        )
        included.unlink()
        done = cli("node", "check", "--config", tree.config_file, *ANY_PORT)
        assert "warn  PrivateData cannot be read" in done.stdout
        agent.reload()
        assert scrape(agent).status_code == 403


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", ""),
        ("#PrivateData=jobs", ""),
        ("PrivateData=cloud", ""),
        ("privatedata = Job,USAGE # why", "jobs usage"),
        ('MinJobAge=2 PrivateData="node,\\\nusers"', "nodes users"),
        ("PrivateData=jobs\nPrivateData=events", "events"),
        ("PrivateData=all", "accounts events jobs nodes partitions reservations usage users"),
        ("PrivateData=jobs\nInclude missing.conf", "jobs"),
        ("include more/first.conf", "accounts"),
    ],
)
def test_slurm_conf_is_read_as_slurm_reads_it(tmp_path, text, words):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/first.conf").write_text("Include second.conf\n")
    (tmp_path / "second.conf").write_text("PrivateData=accounts\n")
    (tmp_path / "slurm.conf").write_text(f"{text}\n")
    assert read_private_data(tmp_path / "slurm.conf") == set(words.split())


def test_the_clusters_name_may_be_in_an_included_file(tmp_path):
    slurm = StandIn(tmp_path)
    slurm.behave("config", DOWN)
    (slurm.folder / "slurm.conf").write_text("Include name.conf\n")
    (slurm.folder / "name.conf").write_text("ClusterName=Far\n")
    assert read_cluster_name(slurm.folder / "slurm.conf") == "far"
    assert 'cluster="far"' in cli("once", "--format", "prometheus", env=slurm.env).stdout
