"""`otel-slurm job` on jobs that limits hold, that ended badly, that are forgotten and that are hidden."""

from types import SimpleNamespace

import pytest

from tests.live.ways import WAYS, environment
from tests.support.agent import cli
from tests.support.daemons import wait_until
from tests.support.job_reports import ask, only_job, report_of, text_of
from tests.support.slurm import Node, Site, Slurm, release

GIB = 2**30
AWKWARD_NAME = "red\x1b[31m|a\nb"

pytestmark = pytest.mark.parametrize("way", WAYS)


@pytest.fixture(scope="module")
def slurm(needs_slurm):
    site = Site(
        [Node("n1", 64, gres="gpu:a100:4"), Node("n2")],
        ["batch Nodes=n[1-2] Default=YES DefaultTime=60 MaxTime=120"],
        accounts={"free": "", "science": "", "lab1": "parent=science", "lab2": "parent=science", "arts": ""},
        qos={
            "each": "MaxTRESPerUser=mem=8G",
            "pool": "GrpJobs=1",
            "brief": "MaxWall=10",
            "narrow": "GrpTRES=node=1",
        },
        settings={"Licenses": "matlab:3", "AccountingStorageTRES": "gres/gpu", "MinJobAge": 2},
    )
    site.partitions.append("guarded Nodes=n2 DefaultTime=60 QOS=pool")
    with Slurm(site) as cluster:
        wait_until(lambda: "gres|gpu|" in cluster.run("sacctmgr -nP show tres"), "slurmdbd to learn of GPUs")
        cluster.run("sacctmgr -i modify account science set GrpTRES=cpu=10,gres/gpu=4")
        cluster.run("sacctmgr -i modify account lab1 set GrpTRES=cpu=100")
        cluster.run("sacctmgr -i modify user bin where account=arts set MaxJobs=1")
        cluster.run("sacctmgr -i modify user man where account=arts set GrpTRES=gres/gpu=2")
        cluster.jobs = SimpleNamespace()
        submit_endings(cluster, cluster.jobs)
        wait_until(lambda: not cluster.run("squeue -h -t all"), "the controller to forget the jobs", 300)
        cluster.restart_controller(MinJobAge=86400)
        submit_waiting(cluster, cluster.jobs)
        yield cluster


def submit_endings(slurm, jobs):
    def recorded(job):
        return slurm.run(f"sacct -nX -j {job} -o State")

    jobs.failed = slurm.submit(["-w", "n1", "-J", AWKWARD_NAME], script="exit 7")
    jobs.killed = slurm.submit("-w n1", script="kill -9 $$")
    jobs.array = slurm.submit("-w n1 --array=1-8", script="exit $((SLURM_ARRAY_TASK_ID == 8))")
    jobs.mixed = slurm.submit("-w n1 -c 1 : -w n2 -c 2", script="true")
    jobs.never = slurm.submit("--hold")
    jobs.timeout = slurm.start("-w n1")
    jobs.requeued = slurm.start("-w n1", script='[ "$SLURM_RESTART_COUNT" ] || sleep 7200')
    wait_until(lambda: recorded(jobs.never) and recorded(jobs.requeued), "accounting")
    slurm.run(f"scancel {jobs.never}")
    slurm.run(f"scontrol update jobid={jobs.timeout} endtime=now+1")
    slurm.run(f"scontrol requeue {jobs.requeued}")
    slurm.wait_for(jobs.requeued, "PENDING")
    slurm.run(f"scontrol update jobid={jobs.requeued} reqnodelist=n2 starttime=now")


def submit_waiting(slurm, jobs):
    def held_by(reason, options, user="daemon"):
        job = slurm.submit(options, user)
        wait_until(lambda: set(slurm.run(f"squeue -h -j {job} -o %r").split()) == {reason}, reason)
        return job

    for options, user in (
        ("-A lab1 -c 2", "daemon"),
        ("-A lab2 -c 6", "games"),
        ("-A arts", "bin"),
        ("-A arts --gres=gpu:1", "man"),
        ("-A arts --gres=gpu:2", "games"),
        ("-q each --mem=5G", "bin"),
        ("-q each --mem=7G", "games"),
        ("-q narrow -w n1", "games"),
        ("-q narrow -w n1", "man"),
        ("-p guarded -L matlab:2", "games"),
    ):
        slurm.start(options, user)
    spin = "srun bash -c 'ulimit -t 2; while :; do :; done'"  # for 2 s of CPU time
    jobs.stepped = slurm.start("", script=f"{spin}; sleep 7200")
    jobs.account = held_by("AssocGrpCpuLimit", "-A lab1 -c 4")
    jobs.user_jobs = held_by("AssocMaxJobsLimit", "-A arts", "bin")
    jobs.user_gpus = held_by("AssocGrpGRES", "-A arts --gres=gpu:2", "man")
    jobs.qos_user = held_by("QOSMaxMemoryPerUser", "-q each --mem=4G", "bin")
    jobs.qos_time = held_by("QOSMaxWallDurationPerJobLimit", "-q brief -t 30")
    jobs.qos_nodes = held_by("QOSGrpNodeLimit", "-q narrow -w n2")
    jobs.partition_qos = held_by("QOSGrpJobsLimit", "-p guarded")
    jobs.partition_time = held_by("PartitionTimeLimit", "-t 180")
    jobs.licensed = held_by("Licenses", "-L matlab:2")
    jobs.held_mixed = slurm.submit("--hold -c 1 : -c 2")
    failed = slurm.start("", script="false", until="FAILED")
    jobs.orphan = held_by("DependencyNeverSatisfied", f"-d afterok:{failed}")


@pytest.mark.parametrize(
    ("job", "limit"),
    [
        ("account", ("account", "science", "GrpTRES", "cpu", 10, 8, 4)),
        ("user_jobs", ("user", "bin", "MaxJobs", "job", 1, 1, 1)),
        ("user_gpus", ("user", "man", "GrpTRES", "gpu", 2, 1, 2)),
        ("qos_user", ("qos", "each", "MaxTRESPU", "memory", 8 * GIB, 5 * GIB, 4 * GIB)),
        ("qos_time", ("qos", "brief", "MaxWallPJ", "time", 600, None, 1800)),
        ("qos_nodes", ("qos", "narrow", "GrpTRES", "node", 1, 1, 1)),  # its two jobs share a node
        ("partition_qos", ("qos", "pool", "GrpJobs", "job", 1, 1, 1)),
        ("partition_time", ("partition", "batch", "MaxTime", "time", 7200, None, 10800)),
    ],
)
def test_the_limit_that_holds_a_job_and_its_use(slurm, way, job, limit):
    waiting = only_job(ask(slurm, way, getattr(slurm.jobs, job)))["waiting"]
    assert [tuple(found.values()) for found in waiting["limits"]] == [limit]
    assert (waiting["cause"], waiting["ahead"], waiting["expected_start"]) == ("limit", [], None)


def test_a_limit_in_words(slurm, way):
    text = text_of(slurm, way, slurm.jobs.account).stdout
    assert "GrpTRES of account science is 10 CPUs. In use: 8 CPUs. This job asks for 4 CPUs." in text


def test_a_running_jobs_use_includes_its_ended_steps(slurm, way):
    job = slurm.jobs.stepped
    wait_until(lambda: slurm.run(f"sacct -nP -j {job}.0 -o End")[-1:].isdigit(), "the step to end")
    report = ask(slurm, way, job, user="daemon")
    [run] = only_job(report)["runs"]
    assert run["cpu_time"] == (pytest.approx(2, abs=0.5) if way == "commands" else None)
    assert ("use" in report["unknown"]) == (way == "rest")


def test_licences(slurm, way):
    waiting = only_job(ask(slurm, way, slurm.jobs.licensed))["waiting"]
    assert waiting["licenses"] == [{"name": "matlab", "requested": 2, "free": 1, "total": 3}]


def test_a_dependency_that_failed(slurm, way):
    [awaited] = only_job(ask(slurm, way, slurm.jobs.orphan))["waiting"]["dependencies"]
    assert (awaited["failed"], awaited["states"]) == (True, {"failed": 1})


@pytest.mark.parametrize(("job", "state"), [("held_mixed", "pending"), ("mixed", "completed")])
def test_a_heterogeneous_job(slurm, way, job, state):
    leader = getattr(slurm.jobs, job)
    parts = [(p["id"], p["state"], p["resources"]["cpu"]) for p in ask(slurm, way, leader)["jobs"]]
    assert parts == [(f"{leader}+0", state, 1), (f"{leader}+1", state, 2)]
    assert only_job(ask(slurm, way, f"{leader}+1"))["resources"]["cpu"] == 2


def test_forgotten_endings(slurm, way):
    failed = only_job(ask(slurm, way, slurm.jobs.failed))
    assert (failed["name"], failed["user"], failed["account"]) == (AWKWARD_NAME, "daemon", "free")
    [run] = failed["runs"]
    assert (run["state"], run["nodes"], run["signal"]) == ("failed", "n1", None)
    api_lacks_it = way == "rest" and release() < (23, 2)
    assert run["exit_code"] == (None if api_lacks_it else 7)
    [run] = only_job(ask(slurm, way, slurm.jobs.killed))["runs"]
    assert (run["state"], run["signal"]) == ("failed", 9)
    [run] = only_job(ask(slurm, way, slurm.jobs.timeout))["runs"]
    assert run["state"] == "timeout"
    assert "It hit its time limit" in run["advice"][0]
    never = only_job(ask(slurm, way, slurm.jobs.never))
    assert (never["state"], never["runs"]) == ("cancelled", [])


def test_each_run_of_a_requeued_job(slurm, way):
    job = only_job(ask(slurm, way, slurm.jobs.requeued))
    assert [(run["state"], run["nodes"]) for run in job["runs"]] == [("requeued", "n1"), ("completed", "n2")]
    assert job["state"] == "completed"


def test_a_forgotten_array_shows_its_failed_task(slurm, way):
    array = slurm.jobs.array
    text = text_of(slurm, way, array).stdout
    assert "8 parts: 7 completed, 1 failed" in text
    assert f"Job {array}_8 (wrap): failed" in text
    assert only_job(ask(slurm, way, f"{array}_3"))["state"] == "completed"


def test_a_name_stays_text(slurm, way):
    assert "(red\\x1b[31m|a\\nb): failed\n" in text_of(slurm, way, slurm.jobs.failed).stdout


def test_accounting_answers_while_the_controller_is_down(slurm, way):
    env = environment(slurm, way, "lp")
    timeout = 5 if way == "commands" else 60  # finding the API takes a ping, which fails after 10 s
    slurm.daemons["slurmctld"].terminate()
    try:
        report = report_of(cli("job", slurm.jobs.failed, "--timeout", timeout, "--format", "json", env=env))
    finally:
        slurm.start_controller()
    assert (only_job(report)["state"], list(report["unknown"])) == ("failed", ["controller"])


def test_private_data(slurm, way):
    def waiting_for(reason, job):
        """A controller that has just started shows the saved reason, then None, and then the reason again."""

        def with_reason():
            waiting = only_job(ask(slurm, way, job, user="daemon"))["waiting"]
            return waiting if waiting["reason"] == reason else None

        return wait_until(with_reason, reason)

    slurm.restart_controller(PrivateData="jobs")
    try:
        job = slurm.jobs.licensed
        [ahead] = waiting_for("Licenses", job)["ahead"]
        assert not ahead["complete"]
        limits = waiting_for("AssocGrpCpuLimit", slurm.jobs.account)["limits"]
        # By REST the use would be the sum of too few jobs, so either limit may be the one.
        expected = {"science": 8} if way == "commands" else {"lab1": None, "science": None}
        assert {limit["owner"]: limit["used"] for limit in limits} == expected
        done = text_of(slurm, way, job)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    finally:
        slurm.restart_controller(PrivateData=None)
