"""Every recorded release and API version gives the workload's values."""

import pytest

from tests.support.agent import RECORDINGS
from tests.support.readings import replay
from tests.support.workload import assert_workload_values

ALL = sorted(path.name for path in RECORDINGS.glob("*.zip"))
REST = [name for name in ALL if "commands" not in name]
FROM_JOBS_AND_NODES = (
    "slurm_job_",
    "slurm_pool_",
    "slurm_cluster_",
    "slurm_node_",
    "slurm_license",
    "armada_",
)
NOT_COMPARED = ("slurm_cluster_job_limit", "slurm_pool_status", "armada_queue_priority")  # not in every API


def test_all_releases_and_api_versions_are_there():
    assert {name[:5] for name in ALL} == {"22.05", "23.11", "24.11", "25.11", "26.05"}
    assert {name[-6:-4] for name in REST} == {str(version) for version in range(38, 46)}


@pytest.mark.parametrize("name", ALL)
def test_workload_values(name):
    page = replay(RECORDINGS / name)
    assert_workload_values(page)
    assert page.total("slurm_scheduler_submissions_total") == 1016
    assert {labels["cluster"] for metric, labels, _ in page.samples if metric != "target_info"} == {"lab"}
    assert page.by("slurm_cluster_info", "version").popitem()[0].startswith(name[:5])
    estimated = {("jobs", "gpu_estimated"): 1} if "no-accounting" in name else {}
    if "v0.0.39" in name:  # it does not say whether a partition is up
        estimated = {("nodes", "idle_estimated"): 1}
    assert page.by("slurm_agent_source_incomplete", "source", "reason") == estimated


@pytest.mark.parametrize("name", REST)
def test_rest_gives_what_the_commands_give(name):
    def comparable(recording):
        series = replay(RECORDINGS / recording, enable=["nodes"], profiles=["armada"]).series()
        return {
            k: v
            for k, v in series.items()
            if k[0].startswith(FROM_JOBS_AND_NODES) and k[0] not in NOT_COMPARED
        }

    assert comparable(name) == comparable(name[: name.index("-v0")] + "-commands.zip")


@pytest.mark.parametrize(
    "name", [n for n in ALL if "no-accounting" not in n and n[-6:-4] not in ("38", "39")]
)
def test_shares(name):
    shares = replay(RECORDINGS / name).by("slurm_queue_share_ratio", "queue", parent="root")
    # The user root holds one more share beside the accounts.
    assert shares == pytest.approx({"physics": 30 / 101, "chem": 30 / 101, "ml": 40 / 101}, abs=1e-6)


@pytest.mark.parametrize("name", [n for n in ALL if "commands" in n and "no-accounting" not in n])
def test_limits(name):
    page = replay(RECORDINGS / name)
    key = ("queue", "limit", "resource_type", "gpu_type")
    assert page.by("slurm_queue_limit", *key) == {("ml", "GrpTRES", "gpu", "any"): 8}
    assert page.by("slurm_queue_limit_usage", *key) == {("ml", "GrpTRES", "gpu", "any"): 4}


@pytest.mark.parametrize("name", [n for n in ALL if "no-accounting" in n])
def test_without_accounting_its_metrics_are_quietly_absent(name):
    page = replay(RECORDINGS / name, enable=["efficiency"])
    of_accounting = ("share", "usage", "fairshare", "ancestor", "limit")
    prefixes = ("slurm_efficiency_", *(f"slurm_queue_{word}" for word in of_accounting))
    assert not [metric for metric in page.names if metric.startswith(prefixes)]
    assert set(page.by("slurm_agent_source_up", "source").values()) == {1}
    assert set(page.by("slurm_job_count", "priority_class")) == {"none"}


@pytest.mark.parametrize("name", ALL)
def test_a_start_a_year_ahead_is_no_estimate(name):
    # One job waits for GPUs that jobs without a time limit hold. The others start within two days.
    assert (
        0
        < replay(RECORDINGS / name).total(
            "slurm_cluster_start_delay_seconds", resource_type="cpu", statistic="max"
        )
        <= 7 * 86400
    )
