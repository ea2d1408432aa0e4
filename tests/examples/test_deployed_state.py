"""Each deployment gives the agent a state directory that lasts, and that only one agent holds."""

import re
import shlex
import signal
import subprocess
from functools import partial

from tests.examples.test_deployment import CONTAINERFILE, KUBERNETES, SERVICES, setting
from tests.support.agent import RunningAgent

VARIABLE, DIRECTORY = re.search(r"^ENV (\w+_STATE_DIR)=(\S+)", CONTAINERFILE, re.MULTILINE).groups()


def cpu_seconds(page):
    return page.total("slurm_queue_resource_time_seconds_total", resource_type="cpu")


def test_counters_outlast_a_restart_with_the_variable_of_systemd_and_of_the_image(tmp_path, lab):
    assert setting("StateDirectory") == "otel-slurm"
    state = tmp_path / "state"
    with RunningAgent(tmp_path, "--interval", 1, env=lab.env | {"STATE_DIRECTORY": state}) as agent:
        counted = agent.page(
            lambda page: "slurm_queue_resource_time_seconds_total" in page.names and cpu_seconds(page) > 0
        )
    with RunningAgent(tmp_path, "--interval", 3600, env=lab.env | {VARIABLE: state}) as agent:
        assert cpu_seconds(agent.page()) >= cpu_seconds(counted)


def test_the_unit_reloads_with_sighup():
    heed_sighup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    with subprocess.Popen(["sleep", "60"], preexec_fn=heed_sighup) as main:
        subprocess.run(shlex.split(setting("ExecReload")), env={"MAINPID": str(main.pid)}, check=True)
        assert main.wait() == -signal.SIGHUP


def test_the_image_gives_the_directory_to_its_user():
    user, group = re.search(r"^USER (\d+):(\d+)", CONTAINERFILE, re.MULTILINE).groups()
    # What is changed after VOLUME is discarded.
    assert f"-o {user} -g {group} {DIRECTORY}\nVOLUME {DIRECTORY}\n" in CONTAINERFILE


def test_compose_keeps_the_directory_in_a_named_volume():
    assert SERVICES["agent"]["volumes"] == [f"agent-state:{DIRECTORY}"]


def test_one_pod_at_a_time_has_the_claim():
    deployment = KUBERNETES["Deployment"]["spec"]
    pod = deployment["template"]["spec"]
    (mount,) = (mount for mount in pod["containers"][0]["volumeMounts"] if mount["mountPath"] == DIRECTORY)
    (volume,) = (volume for volume in pod["volumes"] if volume["name"] == mount["name"])
    assert not mount.get("readOnly")
    assert (
        volume["persistentVolumeClaim"]["claimName"]
        == KUBERNETES["PersistentVolumeClaim"]["metadata"]["name"]
    )
    assert (deployment["replicas"], deployment["strategy"]["type"]) == (1, "Recreate")
