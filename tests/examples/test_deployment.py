"""The systemd unit, and what can be checked of the container files without building an image."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from otel_slurm.config.file import load_config
from tests.examples.stack import EXAMPLES
from tests.support.agent import RunningAgent, get
from tests.support.daemons import missing_programs

UNIT = EXAMPLES / "systemd/otel-slurm.service"
CONTAINERFILE = (EXAMPLES / "container/Containerfile").read_text()
COMPOSE = EXAMPLES / "compose"
SERVICES = yaml.safe_load((COMPOSE / "compose.yaml").read_text())["services"]
KUBERNETES = {
    document["kind"]: document
    for document in yaml.safe_load_all((EXAMPLES / "kubernetes/otel-slurm.yaml").read_text())
}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def setting(name):
    return " ".join(re.findall(rf"^{name}=(.*)$", UNIT.read_text(), re.MULTILINE))


@pytest.fixture
def needs_systemd():
    if missing_programs("systemd-analyze"):
        pytest.skip("not installed: systemd-analyze; Debian's package is systemd")


def test_systemd_has_no_complaint_about_the_unit(tmp_path, needs_systemd):
    # verify wants the program to exist.
    copy = tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace(shlex.split(setting("ExecStart"))[0], sys.executable))
    assert UNIT.name not in run("systemd-analyze", "verify", copy)


def test_the_unit_is_hardened(needs_systemd):
    report = run("systemd-analyze", "security", "--offline=true", UNIT)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2


def test_the_unit_leaves_munge_slurm_conf_and_the_network_in_reach():
    assert {"AF_UNIX", "AF_INET", "AF_INET6"} <= set(setting("RestrictAddressFamilies").split())
    hiding = ("InaccessiblePaths", "TemporaryFileSystem", "RootDirectory", "PrivateNetwork", "IPAddressDeny")
    assert [name for name in (*hiding, "DynamicUser") if setting(name)] == []


def test_the_units_command_reads_slurm_as_an_ordinary_user(tmp_path, lab):
    _, command, *arguments, _ = shlex.split(setting("ExecStart"))
    assert command == "run"
    with RunningAgent(tmp_path, *arguments, EXAMPLES / "agent/local.toml", env=lab.env, user="news") as agent:
        assert set(agent.page().by("slurm_agent_source_up", "source").values()) == {1}


def test_the_scrape_config_is_valid(needs_prometheus):
    assert "rules found" in run("promtool", "check", "config", EXAMPLES / "prometheus/prometheus.yaml")


def mounts(service):
    """The source of each path in the container."""
    pairs = (volume.split(":")[:2] for volume in SERVICES[service]["volumes"])
    return {Path(inside): COMPOSE / source for source, inside in pairs}


def test_compose_gives_prometheus_a_valid_config_that_scrapes_the_agent(tmp_path, needs_prometheus):
    for inside, source in mounts("prometheus").items():
        shutil.copy(source, tmp_path / inside.name)
    config = tmp_path / "prometheus.yml"
    assert "rules found" in run("promtool", "check", "config", config)
    port = re.search(r"OTEL_SLURM_LISTEN=0.0.0.0:(\d+)", CONTAINERFILE)[1]
    assert yaml.safe_load(config.read_text())["scrape_configs"][0]["static_configs"] == [
        {"targets": [f"agent:{port}"]}
    ]


def test_compose_gives_grafana_the_dashboards():
    mounted = mounts("grafana")
    provisioned = {
        inside.parent.name: yaml.safe_load(source.read_text())
        for inside, source in mounted.items()
        if "provisioning" in inside.parts
    }
    assert provisioned["datasources"]["datasources"][0]["url"] == "http://prometheus:9090"
    folder = Path(provisioned["dashboards"]["providers"][0]["options"]["path"])
    home = Path(SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert json.loads((mounted[folder] / home.relative_to(folder)).read_text())["panels"]


def test_the_command_of_compose_serves_the_demo(tmp_path):
    build, (command, *arguments) = SERVICES["agent"]["build"], SERVICES["agent"]["command"]
    assert (COMPOSE / build["context"] / build["dockerfile"]).read_text() == CONTAINERFILE
    assert (COMPOSE / build["context"] / "pyproject.toml").exists()
    assert command == "run"
    with RunningAgent(tmp_path, *arguments) as agent:
        assert agent.page().total("slurm_cluster_info", cluster="demo") == 1


def test_the_pod_reads_slurmrestd_and_answers_its_probes(tmp_path, lab):
    container = KUBERNETES["Deployment"]["spec"]["template"]["spec"]["containers"][0]
    folders = {mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    text = KUBERNETES["ConfigMap"]["data"]["config.toml"]
    (tmp_path / "as-shipped.toml").write_text(text)
    shipped = load_config(tmp_path / "as-shipped.toml")
    rest = shipped.clusters[0].rest
    assert container["args"] == ["run", "--config", str(folders["config"] / "config.toml")]
    assert Path(rest.token_file).parent == folders["token"]
    assert shipped.server.listen == f"0.0.0.0:{container['ports'][0]['containerPort']}"

    (tmp_path / "token").write_text(lab.token())
    local = text.replace(rest.url, lab.rest_url).replace(rest.token_file, str(tmp_path / "token"))
    local = local.replace(f'user = "{rest.user}"', 'user = "root"')
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    with RunningAgent(tmp_path, config=local, env=env) as agent:
        assert agent.page().total("slurm_cluster_job_count", state="running") == 7
        for probe in ("livenessProbe", "readinessProbe"):
            assert get(agent.url + container[probe]["httpGet"]["path"]).status_code == 200
