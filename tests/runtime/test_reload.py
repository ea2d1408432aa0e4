"""SIGHUP, sent to the real program. tests/live/test_reload.py has a hundred of them under load."""

import pytest
import requests

from tests.support.agent import RECORDINGS, RunningAgent, get
from tests.support.gpus import Gpu, StandInDriver, uuid
from tests.support.node_agent import RunningNodeAgent
from tests.support.node_tree import MadeUpTree
from tests.support.receiver import OK, GrpcReceiver, Receiver
from tests.support.stand_in import StandIn
from tests.support.tls import certificates

RELOADED = "slurm_agent_config_reload_successful"
UNAVAILABLE = (503, {}, b"")


def destination(url, more=""):
    return f'[[destinations]]\nname = "main"\nendpoint = "{url}"\n{more}\n'


def cluster(name):
    return f'[[clusters]]\nname = "{name}"\nreplay = "{RECORDINGS / "26.05-commands.zip"}"\n'


def times_of(requests):
    """When each reading was taken."""
    metrics = (request.message.resource_metrics[0].scope_metrics[0].metrics[0] for request in requests)
    return [getattr(metric, metric.WhichOneof("data")).data_points[0].time_unix_nano for metric in metrics]


def test_new_settings_show_without_waiting_for_the_interval(tmp_path):
    with RunningAgent(tmp_path, config="interval = 3600", env=StandIn(tmp_path).env) as agent:
        assert agent.page().total("slurm_user_job_count") is None
        agent.reload('interval = 3600\nenable = ["users"]\n[attributes]\nsite = "north"')
        page = agent.page(lambda page: page.total("slurm_user_job_count"))
        assert (page.total("slurm_user_job_count", site="north"), page.total(RELOADED)) == (1016, 1)


def test_a_flag_still_overrides_the_file(tmp_path):
    with RunningAgent(tmp_path, "--demo", "--cluster", "flag", config="") as agent:
        agent.page()
        agent.reload('[[clusters]]\nname = "file"\n[attributes]\nsite = "north"')
        page = agent.page(lambda page: page.total(RELOADED, site="north"))
        assert page.by(RELOADED, "cluster") == {"flag": 1}


def test_a_bad_file_leaves_the_old_settings_running(tmp_path):
    good = 'interval = 1\n[attributes]\nsite = "north"\n'
    receiver = Receiver()
    causes = {
        "interval = ": "not valid TOML",
        "intreval = 1": "intreval",
        'enable = ["nothing"]': "nothing",
        '[attributes]\npool = "x"': "pool",
        'state_dir = "state"': "state_dir cannot change without a restart",
        '[server]\ncert_file = "absent.pem"\nkey_file = "absent.key"': "absent.pem",
        destination(receiver.url, 'token_file = "absent-token"'): "absent-token",
        '[[clusters]]\nbin_dir = "absent-folder"': "absent-folder",
        "": "is empty",
        '[[clusters]]\nreplay = "'
        + str(RECORDINGS / "26.05-commands.zip")
        + '"': "between a replay and Slurm",
    }
    with receiver, RunningAgent(tmp_path, config=good, env=StandIn(tmp_path).env) as agent:
        agent.page()
        for config, cause in causes.items():
            answer = agent.reload(config)
            assert "the old settings stay" in answer and cause in answer
        agent.config_file.unlink()
        assert agent.config_file.name in agent.reload()
        page = agent.page(lambda page: page.total(RELOADED) == 0)
        assert page.total("slurm_cluster_job_count", site="north") == 1016
        assert "Traceback" not in agent.log

        agent.reload(good)
        agent.page(lambda page: page.total(RELOADED) == 1)


def test_a_renewed_certificate_is_served(tmp_path):
    files = certificates(tmp_path)
    config = f'[server]\ncert_file = "{files.cert}"\nkey_file = "{files.key}"'
    with RunningAgent(tmp_path, "--demo", config=config) as agent:
        url = f"https://127.0.0.1:{agent.port}/healthz"
        agent.wait_until(lambda: "serving" in agent.log, "the server")
        assert get(url, verify=files.ca).ok
        certificates(tmp_path)  # the same files, from another CA
        with pytest.raises(requests.exceptions.SSLError):
            get(url, verify=files.ca)
        agent.reload()
        assert get(url, verify=files.ca).ok


@pytest.mark.parametrize("state", ["", 'state_dir = "state"\n'])
def test_a_queue_follows_its_destination_to_a_new_address(tmp_path, state):
    top = "interval = 1\n" + state
    with (
        Receiver(usual=UNAVAILABLE) as old,
        Receiver() as new,
        RunningAgent(tmp_path, "--demo", config=top + destination(old.url)) as agent,
    ):
        agent.page(lambda page: page.total("slurm_agent_export_backlog") >= 3)
        agent.reload(top + destination(new.url))
        page = agent.page(lambda page: page.total("slurm_agent_exports_total", outcome="sent") >= 4)
        assert page.total("slurm_agent_exports_total", outcome="dropped") == 0
        arrived = times_of(new.requests)
        assert arrived[0] == times_of(old.requests)[0]
        assert arrived == sorted(set(arrived))


def test_destinations_come_and_go_and_change_their_protocol(tmp_path):
    with (
        Receiver(usual=OK) as http,
        GrpcReceiver(lambda *_: b"") as grpc,
        RunningAgent(tmp_path, "--demo", config="interval = 1") as agent,
    ):
        agent.page()
        agent.reload("interval = 1\n" + destination(http.url))
        agent.wait_until(lambda: http.requests, "a push by HTTP")
        agent.reload("interval = 1\n" + destination(grpc.url, 'protocol = "grpc"'))
        agent.wait_until(lambda: grpc.bodies, "a push by gRPC")
        agent.reload("interval = 1")
        page = agent.page(lambda page: "slurm_agent_export_backlog" not in page.names)
        assert page.total(RELOADED) == 1
        assert "no longer pushing readings to main" in agent.log


def test_clusters_come_and_go(tmp_path):
    def shows(*names):
        return lambda page: set(page.by("slurm_cluster_job_count", "cluster")) == set(names)

    with RunningAgent(tmp_path, config=cluster("alpha")) as agent:
        agent.page(shows("alpha"))
        agent.reload(cluster("alpha") + cluster("beta"))
        agent.page(shows("alpha", "beta"))
        agent.reload(cluster("beta"))
        page = agent.page(shows("beta"))
        assert "alpha" not in str(page.samples)
        assert get(f"{agent.url}/healthz").ok


def test_a_node_keeps_the_energy_of_its_jobs(tmp_path):
    energy = "slurm_node_job_gpu_energy_joules_total"
    tree, driver = MadeUpTree(tmp_path), StandInDriver(tmp_path)
    (tree.proc / "driver/nvidia").mkdir(parents=True)
    tree.write_slurm_conf("AutoDetect=nvml", gres="gpu:a100:1")
    tree.add_job(1, SLURM_JOB_GPUS=0)
    driver.report(Gpu(uuid(0), joules=1000))
    with RunningNodeAgent(tmp_path, "--config", tree.config_file, "--interval", 1, env=driver.env) as agent:
        agent.page(lambda page: page.total(energy) == 0)
        driver.report(Gpu(uuid(0), joules=1300))
        agent.page(lambda page: page.total(energy) == 300)
        tree.configure('[attributes]\nsite = "north"')
        agent.reload()
        assert agent.page(lambda page: page.total(energy, site="north") is not None).total(energy) == 300
