"""`otel-slurm node`, run as a user would, on a captured node."""

import json
from collections import Counter

import pytest

from otel_slurm.runtime.node import push_offset
from tests.support.agent import cli
from tests.support.gpus import Gpu, StandInDriver, uuid
from tests.support.many_nodes import node_request
from tests.support.node_tree import CapturedTree
from tests.support.page import Page

SHARED_FILE = """
enable = ["users"]
disable = ["native", "shares"]
profiles = ["vpenso"]
[[clusters]]
name = "elsewhere"
[[clusters]]
name = "guest"
queue = "partition"
"""


@pytest.fixture
def tree(tmp_path):
    return CapturedTree(tmp_path, "26.05-v2")


def node(tree, *arguments, status=0, env=None):
    done = cli("node", *arguments, "--config", tree.config_file, "--listen", "127.0.0.1:0", env=env)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def page_of(tree, *flags):
    return Page.parse(node(tree, "once", "--format", "prometheus", *flags).stdout)


def test_once_shows_each_job_and_nothing_that_a_terminal_acts_on(tree):
    tree.write_slurm_conf("Name=gpu Type=a100 File=/dev/nvidia[0-3]")
    driver = StandInDriver(tree.folder)
    driver.report(*(Gpu(uuid(minor), minor, percent=90 * (minor == 0)) for minor in range(4)))
    text = node(tree, "once", env=driver.env | {"COLUMNS": 200}).stdout
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in text.splitlines() if line.strip()}
    assert rows["Node"] == "n1 of guest: 10 jobs"
    assert rows[tree.jobs.two_gpus] == "games ml gpu 0.0 of 1 1 of 40 90% 0%"
    assert "\x1b" not in text


def test_a_host_without_slurms_cgroups_is_an_error(tree):
    tree.cgroup.rename(tree.folder / "elsewhere")
    done = node(tree, "once", "--format", "json", status=1)
    [cluster] = json.loads(done.stdout)["clusters"]
    assert cluster["errors"] == {"cgroups": f"Slurm has no cgroups in {tree.cgroup}"}
    assert "ProctrackType=proctrack/cgroup" in node(tree, "check", status=1).stdout


def test_check_says_which_controller_is_missing_and_what_that_costs(tree):
    assert "Nothing failed" in node(tree, "check").stdout
    [scope] = tree.cgroup.glob("system.slice/*.scope")
    (scope / "cgroup.controllers").write_text("cpu\n")
    assert "lack the memory controller, so memory and OOM kills are absent" in node(tree, "check").stdout


def test_check_asks_for_the_clusters_name(tree):
    (tree.folder / "slurm.conf").write_text("")
    assert "give --cluster" in node(tree, "check", status=1).stdout
    assert "in the cluster named" in node(tree, "check", "--cluster", "named").stdout


def test_a_large_site_can_leave_out_the_job_ids(tree):
    tree.configure(node='disable = ["node_jobs"]')
    page = page_of(tree, "--node-name", "gpu17")
    assert page.total("slurm_node_queue_held", node="gpu17", resource_type="gpu") == 4
    assert not any("job_id" in labels for _, labels, _ in page.samples)


def test_one_file_serves_the_clusters_agent_and_the_nodes(tree):
    tree.configure(SHARED_FILE, node='disable = ["slurm.node.job.memory.*"]')
    page = page_of(tree)
    assert set(page.by("slurm_node_job_cpu_limit", "cluster", "queue")) == {
        ("guest", "batch"),
        ("guest", "gpu"),
    }
    assert not any(name.startswith("slurm_node_job_memory") for name in page.names)
    assert cli("once", "--demo", "--config", tree.config_file).returncode == 0


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--demo"], "--demo is for a cluster's agent"),
        (["--disable", "node_job"], "the nearest valid one is 'node_jobs'"),
        (["--disable", "node_jobs,node_queues"], "every family of the node is disabled"),
    ],
)
def test_a_wrong_setting_is_named(tree, flags, message):
    assert message in node(tree, "once", *flags, status=2).stderr


def test_it_pushes_under_a_service_name_of_its_own(tree):
    [resource] = node_request(tree).message.resource_metrics
    named = {attribute.key: attribute.value.string_value for attribute in resource.resource.attributes}
    assert named["service.name"] == "otel-slurm-node"
    assert "slurm.node.job.cpu.time" in {metric.name for metric in resource.scope_metrics[0].metrics}


def test_the_pushes_of_many_nodes_spread_over_the_interval():
    per_second = Counter(int(push_offset(f"node{number:05}", 60)) for number in range(12_000))
    assert set(per_second) == set(range(60))
    assert all(150 < pushes < 250 for pushes in per_second.values())
