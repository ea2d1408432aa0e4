"""The node agent's systemd unit, DaemonSet and gateway."""

import re
import shlex
import signal
import subprocess
import sys
from functools import partial

import pytest
import yaml

from otel_slurm.config import load_config
from otel_slurm.config.node import NodeSettings
from tests.examples.stack import EXAMPLES, ShippedCollector, write_url
from tests.support.agent import get
from tests.support.daemons import missing_programs
from tests.support.many_nodes import node_request, push_all, renamed
from tests.support.node_agent import RunningNodeAgent
from tests.support.node_tree import CapturedTree
from tests.support.prometheus import Prometheus
from tests.support.receiver import Receiver

UNIT = EXAMPLES / "systemd/otel-slurm-node.service"
CONFIG_MAP, DAEMON_SET = yaml.safe_load_all((EXAMPLES / "kubernetes/otel-slurm-node.yaml").read_text())
POD = DAEMON_SET["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]


def setting(name):
    return " ".join(re.findall(rf"^{name}=(.*)$", UNIT.read_text(), re.MULTILINE))


def systemd_analyze(*arguments):
    if missing_programs("systemd-analyze"):
        pytest.skip("not installed: systemd-analyze; Debian's package is systemd")
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    copy = tmp_path / UNIT.name  # verify wants the program to exist
    copy.write_text(UNIT.read_text().replace(shlex.split(setting("ExecStart"))[0], sys.executable))
    assert UNIT.name not in systemd_analyze("verify", copy)
    report = systemd_analyze("security", "--offline=true", UNIT)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 3.5


def test_the_unit_reloads_with_sighup():
    heed_sighup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    with subprocess.Popen(["sleep", "60"], preexec_fn=heed_sighup) as main:
        subprocess.run(shlex.split(setting("ExecReload")), env={"MAINPID": str(main.pid)}, check=True)
        assert main.wait() == -signal.SIGHUP


def test_both_grant_two_capabilities_and_hide_neither_processes_nor_gpus():
    needed = {"DAC_READ_SEARCH", "SYS_PTRACE"}
    for name in ("AmbientCapabilities", "CapabilityBoundingSet"):
        assert set(setting(name).replace("CAP_", "").split()) == needed
    assert not any(
        map(setting, ("PrivateDevices", "ProtectClock", "ProtectProc", "ProcSubset", "PrivateUsers"))
    )
    capabilities = CONTAINER["securityContext"]["capabilities"]
    assert (capabilities["drop"], set(capabilities["add"]), POD["hostPID"]) == (["ALL"], needed, True)


def test_the_unit_may_open_devices_of_mode_0660():
    assert setting("SupplementaryGroups") == "video"


def test_the_pod_starts_on_a_tainted_host_without_slurms_files():
    assert POD["tolerations"] == [{"operator": "Exists"}]
    on_host = {
        each["hostPath"]["path"]: each["hostPath"]["type"] for each in POD["volumes"] if "hostPath" in each
    }
    for folder in ("/etc/slurm", NodeSettings().notes_dir):
        assert on_host[folder] == "DirectoryOrCreate"
        assert folder in [mount["mountPath"] for mount in CONTAINER["volumeMounts"]]


def test_the_pods_settings_read_a_node_and_push_it(tmp_path):
    CapturedTree(tmp_path, "26.05-v2")
    text = CONFIG_MAP["data"]["config.toml"]
    (tmp_path / "as-shipped.toml").write_text(text)
    shipped = load_config(tmp_path / "as-shipped.toml")
    mounts = {mount["name"]: mount["mountPath"] for mount in CONTAINER["volumeMounts"]}
    assert CONTAINER["args"] == ["node", "--config", f"{mounts['config']}/config.toml"]
    assert shipped.node.cgroup_root == mounts["cgroup"]
    assert CONTAINER["env"][0]["name"] == "OTEL_SLURM_NODE_NAME"

    with Receiver() as receiver:
        local = text.replace(shipped.destinations[0].endpoint, receiver.url)
        local = local.replace(f'"{mounts["cgroup"]}"', '"cgroup"\nproc_root = "proc"')
        env = {"OTEL_SLURM_NODE_NAME": "worker3"}
        with RunningNodeAgent(tmp_path, "--interval", 1, config=local, env=env) as agent:
            held = agent.page().by("slurm_node_queue_held", "cluster", "node", resource_type="gpu")
            assert held == {("example", "worker3"): 4}
            assert get(agent.url + CONTAINER["livenessProbe"]["httpGet"]["path"]).ok
            agent.wait_until(lambda: receiver.requests, "a push")


def test_the_gateway_brings_every_nodes_series_to_prometheus(tmp_path, needs_collector, needs_prometheus):
    nodes = 200
    request = node_request(CapturedTree(tmp_path, "22.05-v2"))
    with (
        Prometheus(tmp_path) as store,
        ShippedCollector(tmp_path, "remote-write.yaml", REMOTE_WRITE_URL=write_url(store)) as backend,
        ShippedCollector(tmp_path, "node-gateway.yaml", BACKEND_OTLP_ENDPOINT=backend.url) as gateway,
    ):
        push_all(gateway.url, [renamed(request, f"n{number}") for number in range(nodes)])
        for query in (
            f'sum(slurm_node_queue_held{{resource_type="gpu"}}) == {4 * nodes}',
            f'count(slurm_node_job_cpu_time_seconds_total{{job="otel-slurm-node"}}) == {10 * nodes}',
            f"count(count by (instance) (slurm_agent_source_up)) == {nodes}",
        ):
            gateway.wait_until(lambda query=query: store.query(query), query)
