"""The commented settings in examples/agent/. Those that name other hosts are loaded, and never run."""

import json
import shutil

import pytest
from msgspec.json import encode

from otel_slurm.config import Config
from otel_slurm.config.file import load_config
from otel_slurm.families.catalogue import choose_families
from tests.examples.stack import EXAMPLES, certificates
from tests.support.agent import RunningAgent, get, once
from tests.support.daemons import is_listening

FOLDER = EXAMPLES / "agent"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.name)
def test_it_loads_and_its_metrics_go_somewhere(path):
    config = load_config(path)
    assert choose_families(config)
    assert config.server.enabled or config.all_destinations()


def test_local_shows_the_defaults():
    assert json.loads(encode(load_config(FOLDER / "local.toml"))) == json.loads(encode(Config()))


def test_migration_adds_the_old_names():
    names = once("--demo", "--config", FOLDER / "migration.toml").names
    assert {"slurm_cpus_total", "slurm_job_count"} <= names


def test_secure_server_asks_for_the_password_over_tls(tmp_path):
    ca_file, cert_file, key_file = certificates(tmp_path)
    cert_file.rename(tmp_path / "server.pem")
    key_file.rename(tmp_path / "server.key")
    (tmp_path / "scrape-password").write_text("secret\n")
    config = shutil.copy(FOLDER / "secure-server.toml", tmp_path)
    with RunningAgent(tmp_path, "--demo", "--config", config) as agent:

        def status(path, **options):
            return get(f"https://127.0.0.1:{agent.port}{path}", verify=ca_file, **options).status_code

        agent.wait_until(lambda: is_listening(agent.port) and status("/readyz") == 200, "a reading")
        assert status("/metrics") == 401
        assert status("/metrics", auth=("prometheus", "secret")) == 200
