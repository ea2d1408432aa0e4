"""Who gets /metrics of a real cluster that sets PrivateData."""

import pytest

from tests.live.ways import environment
from tests.runtime.test_private_data import FAST, await_status, scrape
from tests.support.agent import RunningAgent
from tests.support.daemons import wait_until
from tests.support.slurm import Node, Site, Slurm, release


@pytest.fixture(scope="module")
def slurm(needs_slurm):
    with Slurm(Site([Node("n1")], ["batch Nodes=n1"], accounts={"physics": ""})) as cluster:
        yield cluster


def test_the_page_closes_when_the_site_turns_private_data_on(slurm, tmp_path):
    with (
        RunningAgent(tmp_path, config=FAST, env=slurm.env) as root,
        RunningAgent(tmp_path, config=FAST, env=slurm.env, user="mail") as ordinary,
    ):
        for agent in (root, ordinary):
            assert "slurm_cluster_node_count" in scrape(agent).text
        slurm.restart_controller(PrivateData="usage")
        for agent in (root, ordinary):
            await_status(agent, 403)
    with RunningAgent(tmp_path, env=environment(slurm, "rest")) as by_rest:
        assert scrape(by_rest).status_code == (403 if release() >= (26, 5) else 200)


def test_slurmdbd_confs_setting_closes_the_page_of_an_agent_that_is_exempt(slurm, tmp_path):
    slurm.restart_controller(PrivateData=None)
    conf = slurm.folder / "slurmdbd.conf"
    conf.write_text(conf.read_text() + "PrivateData=jobs\n")
    slurm.daemons["slurmdbd"].terminate()
    slurm.daemons["slurmdbd"].start()
    wait_until(lambda: slurm.run("sacctmgr -nP show qos", check=False), "slurmdbd")
    with RunningAgent(tmp_path, config=FAST, env=slurm.env) as root:
        await_status(root, 403 if release() < (26, 5) else 200)  # later ones do not tell the setting
    with RunningAgent(tmp_path, config=FAST, env=slurm.env, user="mail") as ordinary:
        ordinary.page(lambda page: page.total("slurm_agent_source_up", source="accounting") == 1)
