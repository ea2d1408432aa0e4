"""A tree of accounts three deep, users with limits of their own, and an agent for one department."""

import re
from collections import Counter

import pytest

from tests.live.ways import WAYS, environment, read
from tests.support.agent import ROOT, RunningAgent, cli
from tests.support.daemons import wait_until
from tests.support.prometheus import Prometheus, scrape_job
from tests.support.readings import replay
from tests.support.slurm import Node, Site, Slurm

GIB = 1024**3
BRANCHES = {
    "science": "science,physics,lasers,chem",
    "physics": "physics,lasers",
    "lasers": "lasers",
    "chem": "chem",
    "arts": "arts",
}
OUTSIDER = "uucp"  # in arts alone
KEY = ("limit", "resource_type", "gpu_type")


@pytest.fixture(scope="module")
def slurm(needs_slurm):
    site = Site(
        [Node("n1", cpus=64, gres="gpu:a100:4"), Node("n2")],
        ["batch Nodes=n[1-2] Default=YES DefaultTime=60", "short Nodes=n2 QOS=brief DefaultTime=60"],
        accounts={
            "science": "fairshare=1",
            "physics": "parent=science",
            "lasers": "parent=physics",
            "chem": "parent=science",
            "arts": "fairshare=1",
        },
        qos={"tight": "MaxJobsPerUser=5", "brief": "MaxSubmitJobsPerUser=9"},
        settings={"AccountingStorageTRES": "gres/gpu,gres/gpu:a100"},
    )
    with Slurm(site) as cluster:
        wait_until(lambda: "gpu:a100" in cluster.run("sacctmgr -nP show tres"), "slurmdbd to learn of GPUs")
        for change in (
            f"modify user {OUTSIDER} set DefaultAccount=arts",
            f"delete user {OUTSIDER} where account={BRANCHES['science']}",
            f"modify user {OUTSIDER} where account=arts set MaxJobs=3",
            "modify user bin where account=lasers set MaxJobs=2 MaxSubmitJobs=20 MaxWall=5:00:00 "
            "GrpTRES=cpu=40,mem=50G,node=2,gres/gpu:a100=3",
            "add user games account=chem partition=short MaxJobs=4",
            "modify qos tight set MaxTRESPerUser=cpu=30",
        ):
            cluster.run(f"sacctmgr -i {change}")
        cluster.restart_controller()
        for options, user in (
            ("-A lasers -q tight -w n1 -c 16 --mem=8G --gres=gpu:a100:2", "bin"),
            ("-A lasers -q tight -w n1 -c 8 --mem=1G", "bin"),
            ("-A physics -q tight -w n1 -c 6", "daemon"),
            ("-A science -w n1 -c 2", "daemon"),
            ("-A chem -p short -c 4", "games"),
            ("-A chem -w n1 -c 2", "games"),
            ("-A arts -q tight -w n1 -c 10", OUTSIDER),
        ):
            cluster.start(options, user)
        blocked = cluster.submit("-A lasers --array=1-3", "bin")
        wait_until(lambda: "AssocMaxJobsLimit" in cluster.run(f"squeue -h -j {blocked} -o %r"), "the limit")
        cluster.run(f"scontrol create reservation starttime=now+1days duration=5 nodes=n2 users={OUTSIDER}")
        yield cluster


@pytest.fixture(scope="module", params=WAYS)
def page(request, slurm):
    return read(slurm, request.param, "--enable", "users")


def test_the_documented_joins_give_what_squeue_does(slurm, tmp_path, needs_prometheus):
    in_squeue = {
        branch: sum(map(int, slurm.run(f"squeue -ah -t R -A {accounts} -o %C").split()))
        for branch, accounts in BRANCHES.items()
    }
    assert in_squeue == {"science": 38, "physics": 30, "lasers": 24, "chem": 6, "arts": 10}
    manual = (ROOT / "docs/guides/select.md").read_text()
    by_department, by_ancestor = re.findall(r"```promql\n(.*?)```", manual, re.DOTALL)
    config = "[attributes]\nsite = 'north'\n[account_attributes.department]\nscience = 'S'\nchem = 'C'"
    with RunningAgent(tmp_path, config=config, env=slurm.env) as agent:
        agent.page()
        with Prometheus(tmp_path, [scrape_job("slurm", agent.port)]) as prometheus:
            prometheus.wait_until(lambda: prometheus.query(by_ancestor), "a scrape")
            prometheus.hold_still()

            def sums(query, label):
                return {row["metric"][label]: float(row["value"][1]) for row in prometheus.query(query)}

            assert sums(by_ancestor, "ancestor") == in_squeue
            assert sums(by_department, "department") == {"S": 32, "C": 6, "none": 10}


def test_the_limit_that_blocks_a_job_is_seen_to_be_full(page):
    association = {"user": "bin", "queue": "lasers", "pool": "none"}
    limits_and_use = {
        ("MaxJobs", "job", "any"): (2, 2),
        ("MaxSubmitJobs", "job", "any"): (20, 5),
        ("MaxWallPJ", "time", "any"): (5 * 3600, None),
        ("GrpTRES", "cpu", "any"): (40, 24),
        ("GrpTRES", "memory", "any"): (50 * GIB, 9 * GIB),
        ("GrpTRES", "node", "any"): (2, 1),
        ("GrpTRES", "gpu", "a100"): (3, 2),
    }
    used = page.by("slurm_user_limit_usage", *KEY, **association)
    limits = page.by("slurm_user_limit", *KEY, **association)
    assert {key: (limit, used.get(key)) for key, limit in limits.items()} == limits_and_use


def test_an_association_for_one_partition_counts_only_its_jobs(page):
    assert page.by("slurm_user_limit", "queue", "pool", user="games") == {("chem", "short"): 4}
    assert page.by("slurm_user_limit_usage", "queue", "pool", user="games") == {("chem", "short"): 1}


def test_a_qos_per_user_also_as_a_partitions(page):
    key = ("user", "priority_class", "limit")
    used = page.by("slurm_user_priority_class_limit_usage", *key)
    limits = page.by("slurm_user_priority_class_limit", *key)
    assert {key: (limit, used[key]) for key, limit in limits.items()} == {
        ("bin", "tight", "MaxJobsPU"): (5, 2),
        ("bin", "tight", "MaxTRESPU"): (30, 24),
        ("daemon", "tight", "MaxJobsPU"): (5, 1),
        ("daemon", "tight", "MaxTRESPU"): (30, 6),
        (OUTSIDER, "tight", "MaxJobsPU"): (5, 1),
        (OUTSIDER, "tight", "MaxTRESPU"): (30, 10),
        ("games", "brief", "MaxSubmitJobsPU"): (9, 1),
    }


@pytest.mark.parametrize("way", WAYS)
def test_users_limits_survive_anonymizing(slurm, way, tmp_path):
    path = tmp_path / "recording.zip"
    done = cli("record", "--anonymize", "--enable", "users", path, env=environment(slurm, way))
    assert done.returncode == 0, done.stderr
    replayed, live = replay(path, enable=["users"]), read(slurm, way, "--enable", "users")
    for name in ("slurm_user_limit_usage", "slurm_user_priority_class_limit_usage"):
        assert Counter(replayed.by(name, "user").values()) == Counter(live.by(name, "user").values())
    assert not re.search(f"{OUTSIDER}|games|lasers|tight|brief|short", str(replayed.samples))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "flags",
    [("--profile", "ubccr"), ("--profile", "vpenso,armada", "--enable", "users,nodes,job_detail,efficiency")],
)
def test_a_departments_agent_reveals_nothing_of_an_outsider(slurm, way, flags, tmp_path):
    (tmp_path / "agent.toml").write_text(f"include_queues = {BRANCHES['science'].split(',')}")
    assert OUTSIDER in read(slurm, way, *flags).by(_rpc_metric(flags), "user")
    limited = read(slurm, way, *flags, "--config", tmp_path / "agent.toml")
    assert "bin" in limited.by(_rpc_metric(flags), "user")
    inventory = cli("inventory", "--config", tmp_path / "agent.toml", env=environment(slurm, way)).stdout
    assert '"bin"' in inventory
    assert not re.search(rf"{OUTSIDER}|\barts\b", f"{limited.samples} {inventory}")


def _rpc_metric(flags):
    return "slurm_user_rpc_stats_count" if "ubccr" in flags else "slurm_user_rpc_calls_total"
