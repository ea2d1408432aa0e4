"""Whose job it is, for jobs whose tasks do not tell, on two real slurmd. The GPUs are a stand-in."""

import re
from types import SimpleNamespace

import pytest

from tests.support import guest as guests
from tests.support.agent import cli
from tests.support.daemons import wait_until
from tests.support.gpus import Gpu, StandInDriver, uuid
from tests.support.guest import as_user
from tests.support.node_workload import agent_command, wait_for_sleepers
from tests.support.page import Page
from tests.support.two_node_guest import MINORS, TwoNodeGuest

pytestmark = pytest.mark.live

PORT = 9464  # on the guest's own network
NOTES = "/run/otel-slurm-jobs"
RETITLE = """exec perl -e '$0 = "1h"; sleep'"""  # which writes over its environment
FORGE = (
    "exec env SLURM_JOB_ACCOUNT=rich SLURM_JOB_PARTITION=other SLURM_JOB_GPUS=0 SLURM_CPUS_ON_NODE=9 sleep 1h"
)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    if reason := guests.why_unavailable():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("scripts")
    done = cli("node", "scripts", "--install", folder)
    settings = re.findall(r"^  (\w+log=.*)$", done.stdout.replace(str(folder), "/run/scripts"), re.MULTILINE)
    with TwoNodeGuest("v2", "\n".join([*settings, "PrologFlags=Alloc"])) as guest:
        guest.run(f"cp -r {folder} /run/scripts; chmod 755 /run/scripts")
        driver = StandInDriver(guest.shared)
        driver.report(*(Gpu(uuid(minor), minor) for minor in (5, 1, 3, 0, 4, 2)))
        options = ("--interval", 1, "--listen", f"127.0.0.1:{PORT}")
        agent = agent_command("node", *options, capabilities=(), env=driver.env)
        jobs = submit(guest)
        guest.run(f"{agent} >$SHARED/agent.log 2>&1 &")
        yield SimpleNamespace(guest=guest, driver=driver, jobs=jobs)
        assert "Traceback" not in (guest.shared / "agent.log").read_text()


def submit(guest):
    leader = guest.submit(
        "-A lead -p gpu -c 2 : -A follow -p second -c 3 --gres=gpu:2", "srun sleep 1h : sleep 1h"
    )
    wait_for_sleepers(guest, 2)
    guest.run(f"{as_user('lp')} salloc -J bare -A chem -p gpu -c 4 --gres=gpu:1 --no-shell")
    jobs = SimpleNamespace(
        leader=leader,
        follower=str(int(leader) + 1),
        salloc=guest.run("squeue -h -n bare -o %i"),
        silent=guest.submit("-A bio -c 2 --gres=gpu:1", "exec env -i sleep 1h", "bin"),
        retitled=guest.submit("-A ml -p gpu --gres=gpu:1", RETITLE, "games"),
        forger=guest.submit("-A poor -c 3 --gres=gpu:1", FORGE, "man"),
    )
    wait_for_sleepers(guest, 5)
    return jobs


def by_scontrol(guest):
    """Each job's node, user, account, partition and CPUs, and the UUIDs of its GPUs."""
    jobs = {}
    for line in guest.run("scontrol -d -o show job").splitlines():
        fields = dict(reversed(re.findall(r"(\w+)=(\S*)", line)))
        if fields["JobState"] == "RUNNING":
            node, gpus = fields["NodeList"], set()
            for first, last in re.findall(r"(\d+)-?(\d*)", fields.get("GRES", "").partition("IDX:")[2]):
                gpus |= {uuid(minor) for minor in MINORS[node][int(first) : int(last or first) + 1]}
            names = (node, fields["UserId"].partition("(")[0], fields["Account"], fields["Partition"])
            jobs[fields["JobId"]] = (*names, int(fields["NumCPUs"]), gpus)
    return jobs


def by_agent(page):
    gpus = page.by("slurm_node_job_gpu_info", "job_id", "gpu_uuid")
    cpus = page.by("slurm_node_job_cpu_limit", "job_id", "node", "user", "queue", "pool")
    return {
        job: (*names, count, {gpu for (owner, gpu), held in gpus.items() if owner == job and held})
        for (job, *names), count in cpus.items()
    }


def page_when(node, condition, what):
    return wait_until(lambda: (page := node.guest.page(PORT)).samples and condition(page) and page, what, 180)


def test_with_the_prolog_and_no_capability_each_job_is_as_scontrol_says(node):
    expected = by_scontrol(node.guest)
    assert set(expected) == set(vars(node.jobs).values())
    assert sum(len(gpus) for *_, gpus in expected.values()) == 6
    page = page_when(node, lambda page: page.total("slurm_agent_source_up", source="gpus"), "the GPUs")
    assert by_agent(page) == expected
    assert page.total("slurm_agent_source_incomplete") is None
    assert page.total("slurm_node_queue_gpu_count", state="idle") == 6
    assert "SLURM_JOB_ACCOUNT=poor" in node.guest.run(f"{as_user('mail')} cat {NOTES}/*")


def test_without_the_prolog_each_honest_job_is_right_or_flagged(node):
    config = node.guest.shared / "no-notes.toml"
    config.write_text('[node]\nnotes_dir = "/run/nowhere"\n')
    command = agent_command("node", "once", "--config", config, "--format", "prometheus", env=node.driver.env)
    hide = "grep -v log= $SLURM_CONF >$SHARED/plain.conf; export SLURM_CONF=$SHARED/plain.conf"
    page = Page.parse(node.guest.run(f"{hide}; {command} 2>/dev/null") + "\n")
    found, expected, jobs = by_agent(page), by_scontrol(node.guest), node.jobs
    for job in (jobs.leader, jobs.follower):
        assert found[job] == expected[job]
    assert not {jobs.salloc, jobs.silent, jobs.retitled} & found.keys()
    unknown = page.by("slurm_node_job_cpu_time_seconds_total", "job_id", "user", queue="(unknown)")
    assert set(unknown) == {(jobs.silent, "bin"), (jobs.retitled, "games")}
    reasons = page.by("slurm_agent_source_incomplete", "reason", source="cgroups")
    assert reasons == {"job_unidentified": 1, "allocations_unseen": 1}


def test_a_step_in_an_allocation_has_its_account_and_a_suspended_job_holds_no_cpus(node):
    guest, job = node.guest, node.jobs.salloc
    guest.run(f"{as_user('lp')} srun --jobid {job} sleep 1h >/dev/null 2>&1 &")
    name = "slurm_node_job_memory_usage_bytes"
    page = page_when(node, lambda page: page.total(name, job_id=job), "the step")
    assert set(page.by(name, "queue", job_id=job)) == {"chem"}
    assert by_agent(page) == by_scontrol(guest)
    assert page.total("slurm_node_queue_held", queue="chem", resource_type="memory") == 160 * 2**20

    guest.run(f"scontrol suspend {node.jobs.silent}")
    page = page_when(node, lambda page: page.total("slurm_node_job_cpu_limit", queue="bio") == 0, "no CPUs")
    running = sum(cpus for *_, cpus, _ in by_scontrol(guest).values())
    assert page.total("slurm_node_queue_held", resource_type="cpu") == running


def test_check_tries_the_scripts(node):
    command = agent_command("node", "check", "--listen", "127.0.0.1:0", capabilities=(), env=node.driver.env)
    report = node.guest.run(command)
    for text in (
        "prolog.d/otel-slurm works",
        "epilog.d/otel-slurm works",
        "ok    PrologFlags",
        "without CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
        "Nothing failed",
    ):
        assert text in report


def test_the_epilog_removes_each_note(node):
    node.guest.run("scancel --partition=batch; scancel --partition=gpu; scancel --partition=second")
    wait_until(lambda: not node.guest.run("sleep 1; squeue -h"), "the jobs to end", 180)
    assert node.guest.run(f"ls {NOTES}") == ""
    page_when(node, lambda page: not by_agent(page), "no jobs")


@pytest.mark.parametrize(
    "damage",
    [
        f"mkdir -p {NOTES}; mount -t tmpfs -o size=4k full {NOTES}; head -c 4096 /dev/zero >{NOTES}/filler",
        f"umount -q {NOTES} || true; rm -rf {NOTES}; touch {NOTES}",  # so that it cannot be made
        f"rm -rf {NOTES}",
    ],
    ids=["full", "blocked", "missing"],
)
def test_a_folder_that_is_full_or_missing_fails_no_job(node, damage):
    node.guest.run(damage)
    assert node.guest.run("srun -Q -p batch echo ran") == "ran"
    wait_until(lambda: node.guest.run("sleep 1; squeue -h") == "", "the epilog", 180)
    assert node.guest.run("sinfo -h -R") == ""
