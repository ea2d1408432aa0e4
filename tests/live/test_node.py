"""`otel-slurm node` beside real Slurm, on real cgroups of both versions. The GPUs are a stand-in."""

import math
import os
from types import SimpleNamespace

import pytest

from tests.support import guest as guests
from tests.support.daemons import wait_until
from tests.support.gpus import Gpu, StandInDriver, uuid
from tests.support.node_workload import (
    FILE_MIB,
    HOSTILE_ACCOUNT,
    MIB,
    OUT_OF_MEMORY,
    SECRET,
    agent_command,
    first_pid,
    submit_workload,
)

pytestmark = pytest.mark.live

PORT = 9464  # on the guest's own network
CPU_TIME = "slurm_node_job_cpu_time_seconds_total"
MEMORY = "slurm_node_job_memory_usage_bytes"
# NVML's order is not that of the minor numbers, and neither is gres.conf's.
GPUS = [Gpu(uuid(minor), minor) for minor in (1, 3, 0, 2)]
MINOR_OF_INDEX = (2, 3, 0, 1)


class Node(SimpleNamespace):
    def page(self, condition=lambda page: True, what="a page"):
        def scrape():
            page = self.guest.page(PORT)
            return page if page.samples and condition(page) else None

        return wait_until(scrape, what, 180)


@pytest.fixture(scope="module", params=guests.cgroup_versions())
def node(request):
    if reason := guests.why_unavailable():
        pytest.skip(reason)
    with guests.Guest(request.param) as guest:
        driver = StandInDriver(guest.shared)
        driver.report(*GPUS)
        jobs = submit_workload(guest)
        command = agent_command("node", "--interval", 1, "--listen", f"127.0.0.1:{PORT}", env=driver.env)
        guest.run(f"{command} >$SHARED/agent.log 2>&1 &")
        yield Node(guest=guest, driver=driver, jobs=jobs)
        assert "Traceback" not in (guest.shared / "agent.log").read_text()


def test_each_job_has_its_user_account_and_partition(node):
    jobs, page = node.jobs, node.page()
    assert page.by("slurm_agent_source_up", "cluster", "source") == {
        ("guest", "cgroups"): 1,
        ("guest", "gpus"): 1,
    }
    assert page.by("slurm_agent_source_incomplete", "reason") == {"job_unidentified": 1}  # salloc and silent
    assert set(page.by(MEMORY, "job_id")) == set(vars(jobs).values())
    held = page.by("slurm_node_job_cpu_limit", "job_id", "node", "user", "queue", "pool")
    assert held[jobs.spinner, "n1", "daemon", "physics", "batch"] == 2
    assert held[jobs.holder, "n1", "bin", "chem", "batch"] == 1
    assert held[jobs.srun, "n1", "news", "ml", "gpu"] == 2
    assert page.total("slurm_node_queue_held", queue="chem", resource_type="memory") == 500 * MIB


def test_cpu_time_is_within_2_percent_of_the_kernels(node):
    job = node.jobs.spinner
    pid = first_pid(node.guest, job)

    def kernel_seconds():
        fields = node.guest.run(f"cat /proc/{pid}/stat").rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def busy_cpus(page):
        cpus = page.total("slurm_node_queue_usage", queue="physics", resource_type="cpu")
        return math.nan if cpus is None else cpus  # the first reading has no rate

    before, kernel_before = node.page().total(CPU_TIME, job_id=job), kernel_seconds()
    node.guest.run(f"kill -CONT {pid}")
    node.page(lambda page: busy_cpus(page) > 0.1)
    wait_until(lambda: kernel_seconds() > kernel_before + 4, "four seconds of spinning", 180)
    node.guest.run(f"kill -STOP {pid}")
    spun = kernel_seconds() - kernel_before
    page = node.page(lambda page: busy_cpus(page) < 0.01)
    print(f"kernel {spun:.2f} s, agent {page.total(CPU_TIME, job_id=job) - before:.3f} s")
    assert page.total(CPU_TIME, job_id=job) - before == pytest.approx(spun, rel=0.02)


def test_memory_that_is_held_counts_and_a_file_that_was_read_does_not(node):
    holder, reader = node.jobs.holder, node.jobs.reader
    page = node.page(lambda page: page.total(MEMORY, job_id=holder) >= 100 * MIB, "100 MiB to be held")
    print("MiB in use:", {job: page.total(MEMORY, job_id=job) / MIB for job in (holder, reader)})
    assert page.total(MEMORY, job_id=holder) < 110 * MIB
    assert page.total("slurm_node_job_memory_limit_bytes", job_id=holder) == 200 * MIB
    assert page.total(MEMORY, job_id=reader) < 10 * MIB
    assert page.total("slurm_node_job_memory_cache_bytes", job_id=reader) >= FILE_MIB * MIB
    assert page.total("slurm_node_job_memory_peak_bytes", job_id=reader) >= FILE_MIB * MIB


def test_an_oom_kill_is_counted(node):
    expected = dict.fromkeys(vars(node.jobs).values(), 0) | {node.jobs.killed: 1}
    assert node.page().by("slurm_node_job_oom_kills_total", "job_id") == expected


def test_a_hostile_environment_is_only_text(node):
    page = node.page()
    [(labels, _)] = page.select(CPU_TIME, job_id=node.jobs.liar)
    assert (labels["user"], labels["queue"]) == ("daemon", HOSTILE_ACCOUNT)
    assert labels["priority_class"] == "0" * 128
    assert page.total("slurm_node_job_cpu_limit", job_id=node.jobs.liar) is None
    assert page.total(CPU_TIME, job_id=node.jobs.silent, user="daemon", queue="(unknown)") > 0
    assert page.total(MEMORY, job_id=node.jobs.salloc, queue="(unknown)") > 0
    assert SECRET not in node.guest.page_text(PORT)


def test_gpus_that_no_process_touches_belong_to_their_jobs(node):
    jobs = node.jobs
    indexes = {0: jobs.two_gpus, 1: jobs.two_gpus, 2: jobs.one_gpu, 3: jobs.srun}
    assert node.page().by("slurm_node_job_gpu_info", "job_id", "gpu_index", "gpu_uuid", "gpu_type") == {
        (job, str(index), uuid(MINOR_OF_INDEX[index]), "a100"): 1 for index, job in indexes.items()
    }
    if node.guest.cgroups == "v1":
        # The kernel's word on it: there is no driver, so only a device that is allowed gets as far as ENXIO.
        cgroup = f"/sys/fs/cgroup/devices/slurm*/uid_*/job_{jobs.one_gpu}/step_batch"
        answers = node.guest.run(f"echo $$ >$(echo {cgroup})/cgroup.procs; head /dev/nvidia[0-3]", status=1)
        allowed = [line for line in answers.splitlines() if "not permitted" not in line]
        assert len(allowed) == 1
        assert f"/dev/nvidia{MINOR_OF_INDEX[2]}" in allowed[0]


def test_a_process_on_a_shared_gpu_is_traced_to_its_job(node):
    """The holder has no GPU, and uses another job's."""
    pid = first_pid(node.guest, node.jobs.holder)
    node.driver.report(
        *(Gpu(gpu.uuid, gpu.minor, processes={pid: MIB} if gpu.minor == 0 else {}) for gpu in GPUS)
    )
    name = "slurm_node_job_gpu_memory_usage_bytes"
    page = node.page(lambda page: page.total(name, job_id=node.jobs.holder), "the process")
    assert page.by(name, "job_id", gpu_uuid=uuid(0)) == {node.jobs.holder: MIB, node.jobs.one_gpu: 0}
    node.driver.report(*GPUS)


def test_check_names_the_privilege_that_is_missing(node):
    command = agent_command("node", "check", "--listen", "127.0.0.1:0", capabilities=["dac_read_search"])
    report = node.guest.run(command, status=1)
    assert "without CAP_SYS_PTRACE, other users' jobs have no account" in report
    assert "FAIL  cgroups is incomplete (no_privilege)" in report
    assert "FAIL  gpus: NVML failed: NVML Shared Library Not Found" in report


def test_a_requeued_job_starts_from_zero_and_an_ended_one_goes(node):
    guest, marker = node.guest, "/run/has-run"
    guest.run(f"install -m 666 /dev/null {marker}")
    first_run = f"if [ ! -s {marker} ]; then echo >{marker}; {OUT_OF_MEMORY}; fi"
    job = guest.submit("-A short --requeue --mem=50", f"{first_run}; exec sleep 1h")
    kills = "slurm_node_job_oom_kills_total"
    node.page(lambda page: page.total(kills, job_id=job, queue="short") == 1, "the first run")

    guest.run(f"scontrol requeue {job}")
    wait_until(lambda: guest.run(f"squeue -h -j {job} -o %T") == "PENDING", "the requeue", 180)
    node.page(lambda page: page.total(kills, job_id=job) is None, "the first run to go")
    guest.run(f"sleep 1; scontrol update job {job} StartTime=now")
    page = node.page(lambda page: page.total(kills, job_id=job, queue="short") is not None, "the second run")
    assert page.total(kills, job_id=job) == 0

    guest.run("scancel --partition=batch; scancel --partition=gpu")
    of_jobs = ("slurm_node_job_", "slurm_node_queue_")  # the node's GPUs are still counted
    page = node.page(lambda page: not any(name.startswith(of_jobs) for name in page.names), "no jobs")
    assert page.by("slurm_agent_source_up", "source") == {"cgroups": 1, "gpus": 1}
    assert "ERROR" not in (guest.shared / "agent.log").read_text().upper()
