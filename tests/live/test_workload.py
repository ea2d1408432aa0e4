"""The standard workload on real daemons, by every way of reading them."""

import json
import re

import pytest

from tests.support.agent import cli, once
from tests.support.slurm import release
from tests.support.workload import GIB, assert_workload_values


@pytest.fixture(params=["lab", "lab_without_accounting"])
def cluster(request, lab, lab_without_accounting):
    """Names both, since the fixtures that a test names decide that it is live, and where it runs."""
    return lab if request.param == "lab" else lab_without_accounting


def by_rest(cluster, url):
    """With no Slurm command on PATH."""
    return {"PATH": "/nowhere", "SLURM_JWT": cluster.token(), "OTEL_SLURM_REST_URL": url}


def test_commands_give_the_workloads_values(cluster):
    def submissions():
        """Slurm counts from 0 again at midnight UTC."""
        return int(re.search(r"Jobs submitted: +(\d+)", cluster.run("sdiag"))[1])

    before, page, after = submissions(), once(env=cluster.env), submissions()
    assert_workload_values(page)
    assert page.total("slurm_scheduler_submissions_total") in {before, after} <= {1016, 0}


@pytest.mark.parametrize("way", ["rest_url", "rest_socket"])
def test_rest_gives_what_the_commands_give(cluster, way):
    def steady(page):
        wanted = (
            "slurm_job_",
            "slurm_pool_",
            "slurm_cluster_",
            "slurm_node_",
            "slurm_license",
            "slurm_reserv",
        )
        moving = ("_age_", "_delay_", "_load", "_free_memory", "_elapsed", "slurm_cluster_job_limit")
        series = page.series().items()
        return {
            k: v for k, v in series if k[0].startswith(wanted) and not any(word in k[0] for word in moving)
        }

    families = ("--enable", "nodes,job_detail")
    rest = once(*families, env=by_rest(cluster, getattr(cluster, way)))
    assert_workload_values(rest)
    assert steady(rest) == steady(once(*families, env=cluster.env))


def test_cpus_of_the_vpenso_profile_are_sinfos(lab):
    page = once("--profile", "vpenso", "--disable", "native", env=lab.env)
    split = "/".join(
        f"{page.total(f'slurm_cpus_{part}'):.0f}" for part in ("alloc", "idle", "other", "total")
    )
    assert split == lab.run("sinfo -a -h -o %C") == "47/153/56/256"
    states = {tuple(line.split()) for line in lab.run("sinfo -ahN -o '%N %T'").splitlines()}
    assert {
        (node, state.rstrip("-")) for node, state in page.by("slurm_node_cpu_total", "node", "status")
    } == {(node, state.rstrip("-")) for node, state in states}


def test_limits_shares_and_the_reservation_match_slurms_own_commands(lab):
    page = once(env=lab.env | {"SLURM_TIME_FORMAT": "relative", "TZ": "Asia/Tokyo"})
    assert page.by("slurm_queue_limit", "queue", "limit", "resource_type") == {("ml", "GrpTRES", "gpu"): 8}
    assert page.total("slurm_queue_limit_usage", queue="ml") == 4
    rows = [line.split("|") for line in lab.run("sshare -nP -o Account,User,NormShares").splitlines()]
    assert page.by("slurm_queue_share_ratio", "queue") == {
        a.strip(): float(share) for a, user, share in rows if not user
    }
    reservation = lab.run("env SLURM_TIME_FORMAT=%s scontrol -o show reservation")
    start = page.total("slurm_reservation_start_time_seconds")
    assert f"StartTime={start:.0f} " in reservation
    assert page.total("slurm_reservation_end_time_seconds") == start + 120 * 60


def test_rest_has_limits_and_from_23_11_shares(lab):
    page = once(env=by_rest(lab, lab.rest_url))
    assert page.by("slurm_queue_limit", "queue", "limit", "resource_type") == {("ml", "GrpTRES", "gpu"): 8}
    assert page.total("slurm_queue_limit_usage") is None
    share = page.total("slurm_queue_share_ratio", queue="ml")
    assert share == (pytest.approx(40 / 101, abs=1e-6) if release() >= (23, 11) else None)


@pytest.mark.parametrize("way", ["commands", "rest"])
def test_inventory(lab, way):
    done = cli("inventory", env=lab.env if way == "commands" else by_rest(lab, lab.rest_url))
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    expected = {
        "name": "lab",
        "cpus_total": 264,
        "cpus_allocated": 47,
        "cpus_idle": 153,
        "jobs_pending": 1005,
    }
    assert found["cluster"].items() >= (expected | {"cpu_distribution": {"8": 1, "32": 4, "64": 2}}).items()
    pools = {pool["name"]: pool for pool in found["pools"]}
    assert (pools["batch"]["max_time"], pools["debug"]["max_time"], pools["batch"]["cpus_idle"]) == (
        172800,
        None,
        37,
    )
    assert pools["debug"]["users"] == [
        {"name": "bin", "jobs_pending": 0, "jobs_running": 3},
        {"name": "daemon", "jobs_pending": 1, "jobs_running": 0},
    ]
    assert [node["name"] for node in found["nodes"] if node["available"]] == [
        "cpu01",
        "cpu02",
        "gpu01",
        "gpu02",
    ]
    [wide] = [job for job in found["jobs"] if len(job["nodes"]) == 2]
    assert (wide["nodes"], wide["cpus"], wide["memory"]) == (["cpu02", "cpu03"], 16, 16 * GIB)
    assert (wide["cpu_time"], wide["cpu_time_limit"]) == (16 * wide["elapsed"], 16 * 86400)
    assert {job["name"] for job in found["jobs"]} == {"wrap", "a|b c=d"}
    assert sum(job["tasks"] for job in found["jobs"]) == 1016


@pytest.mark.parametrize("way", ["commands", "rest"])
def test_a_recording_replays_to_the_same_values(lab, tmp_path, way):
    env = lab.env if way == "commands" else by_rest(lab, lab.rest_url)
    assert cli("record", tmp_path / "lab.zip", env=env).returncode == 0
    page = once("--replay", tmp_path / "lab.zip", env={"PATH": "/nowhere"})
    assert_workload_values(page)
    assert page.total("slurm_queue_limit", queue="ml") == 8
