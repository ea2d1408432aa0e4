"""What `otel-slurm job` says is in a job's way, held against what Slurm then does."""

import os
import random
from collections import Counter

import pytest

from tests.live.ways import WAYS
from tests.support.daemons import wait_until
from tests.support.job_reports import explained, only_job
from tests.support.slurm import Node, Site, Slurm, release

SEED = int(os.environ.get("OTEL_SLURM_TEST_SEED", "1"))
REQUESTS = int(os.environ.get("OTEL_SLURM_TEST_REQUESTS", "18"))


@pytest.fixture(scope="module")
def cluster(needs_slurm):
    site = Site(
        [
            Node("a1", 8, 16384, more="Features=fast,big"),
            Node("a2", 8, 16384, more="Features=fast"),
            Node("b1", 4, 12288, more="Features=slow ThreadsPerCore=2"),
            Node("g1", 8, 16384, "gpu:a100:4", "Features=fast"),
            Node("g2", 8, 16384, "gpu:h100:2", "Features=slow"),
        ],
        [
            "batch Nodes=a[1-2],b1,off1 Default=YES DefaultTime=60",
            "pair Nodes=a[1-2] DefaultTime=60 MaxTime=2880",
            "gpu Nodes=g[1-2] DefaultTime=60",
            "spare Nodes=a2,b1,g[1-2] DefaultTime=60",
            "members Nodes=a[1-2],b1,g[1-2] DefaultTime=60 AllowAccounts=club",
            "urgent Nodes=a[1-2] DefaultTime=60 PriorityTier=5 AllowQos=wide",
            "guarded Nodes=a[1-2] DefaultTime=60 QOS=guard AllowQos=narrow,boss",
        ],
        accounts={"lab": "", "club": "", "small": "GrpTRES=cpu=2"},
        qos={
            "wide": "",
            "guard": "MaxTRESPerUser=cpu=4",
            "narrow": "MaxTRESPerUser=cpu=1",
            "boss": "MaxTRESPerUser=cpu=6 Flags=OverPartQOS",
        },
        settings={"Licenses": "matlab:3", "AccountingStorageTRES": "gres/gpu"},
        extra_lines=["NodeName=off1 NodeAddr=127.0.0.1 Port=1 CPUs=8 RealMemory=16384 State=DOWN"],
    )
    with Slurm(site) as slurm:
        # By REST, only another user's job shows that PrivateData hides none.
        slurm.run(f"scancel {slurm.submit('--hold', 'bin')}")
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.run("scancel --state=PENDING")
    cluster.run("scancel --state=RUNNING")
    wait_until(lambda: not cluster.run("squeue -ah"), "the jobs to end")
    cluster.run("scontrol delete reservation=repair", check=False)


def reason_of(slurm, job):
    return slurm.run(f"squeue -h -j {job} -o %r")


def waits(slurm, options, reason=None, user="daemon"):
    """Submits a job, and lets the scheduler look at it."""
    job = slurm.submit(options, user)
    wait_until(
        lambda: reason_of(slurm, job) == reason if reason else reason_of(slurm, job) != "None", options
    )
    return job


def answers(slurm, job):
    """By commands and by REST."""
    for way in WAYS:
        report = explained(slurm, way, job)
        assert report["unknown"] == {}
        yield only_job(report)["waiting"] | {"text": report["text"]}


def maintenance(slurm, nodes, hours=3):
    slurm.run(
        f"scontrol create reservation=repair starttime=now+{hours}hours duration=60 users=root "
        f"nodes={nodes} flags=maint,ignore_jobs"
    )


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("--exclusive", "a1, a2 (in use, and the job needs whole nodes)"),
        ("--exclude=a2 -c 4", "a2 (left out by --exclude); a1 (less than 4 CPUs idle)"),
        ("-L matlab:2", "It asks for 2 matlab licences, and 1 of 3 are free."),
        ("-t 1-0", "a1, a2 (reservation repair begins in "),
    ],
)
def test_a_job_does_not_fit_on_idle_cpus_that_it_cannot_have(slurm, options, why):
    slurm.start("-w a1 -c 6 -L matlab:2")
    slurm.start("-w a2 -c 1")
    maintenance(slurm, "a[1-2]")
    for waiting in answers(slurm, waits(slurm, f"-p pair {options}")):
        [room] = waiting["room"]
        assert (room["fits"], room["nodes_with_room"]) == (False, 0)
        assert why in waiting["text"]
        assert "It fits" not in waiting["text"]


def test_a_shorter_time_starts_a_job_before_maintenance(slurm):
    maintenance(slurm, "ALL")
    job = waits(slurm, "-p pair -t 1-0")
    for waiting in answers(slurm, job):
        [change] = waiting["changes"]
        assert (change["option"], change["starts_now"]) == ("--time=2:50:00", True)
    slurm.run(change["command"], "daemon")
    slurm.wait_for(job, "RUNNING")


def test_fewer_gpus_or_a_partition_that_the_user_may_use_start_a_job(slurm):
    slurm.start("-p gpu --gres=gpu:a100:1")
    job = waits(slurm, "-p gpu --gres=gpu:a100:4")
    for waiting in answers(slurm, job):
        assert [change["option"] for change in waiting["changes"]] == ["--gres=gpu:a100:3"]
    slurm.run(waiting["changes"][0]["command"], "daemon")
    slurm.wait_for(job, "RUNNING")

    slurm.start("-p pair -N 2 --exclusive")
    job = waits(slurm, "-p pair -c 2")
    waiting = next(answers(slurm, job))
    assert [change["partition"] for change in waiting["changes"]] == ["batch", "gpu", "spare"]
    slurm.run(waiting["changes"][-1]["command"], "daemon")
    slurm.wait_for(job, "RUNNING")


def test_behind_priority_it_shows_a_limit_and_licences_too(slurm):
    slurm.start("-p pair -N 2 -n 14 -L matlab:3")
    waits(slurm, "-p pair -c 8", "Resources")
    job = waits(slurm, "-p pair -A small -c 2 -L matlab:1 --nice=100")
    slurm.run("sacctmgr -i modify account small set GrpTRES=cpu=1")
    try:
        wait_until(lambda: "cpu=1(" in slurm.run("scontrol show assoc_mgr flags=assoc accounts=small"), "it")
        for waiting in answers(slurm, job):
            assert [found["kind"] for found in waiting["obstacles"]][:2] == ["limit", "licenses"]
            assert [(limit["owner"], limit["value"]) for limit in waiting["limits"]] == [("small", 1)]
            assert waiting["licenses"] == [{"name": "matlab", "requested": 1, "free": 0, "total": 3}]
            assert waiting["room"][0]["nodes_with_room"] == 0
    finally:
        slurm.run("sacctmgr -i modify account small set GrpTRES=cpu=2")


def test_a_chain_behind_a_failed_job_will_never_start(slurm):
    chain = [slurm.submit("--hold", script="false")]
    for _ in "BCD":
        chain.append(slurm.submit(f"-d afterok:{chain[-1]}"))
    alive = slurm.submit("--hold")
    either = slurm.submit(f"-d afterok:{chain[2]}?afterok:{alive}")
    slurm.run(f"scontrol release {chain[0]}")
    wait_until(lambda: reason_of(slurm, chain[1]) == "DependencyNeverSatisfied", "the first to fail")
    for waiting in answers(slurm, chain[-1]):
        assert waiting["explanation"].startswith(f"It will never start, because job {chain[0]} (failed)")
    for waiting in answers(slurm, either):
        assert "never" not in waiting["text"]


@pytest.mark.parametrize(("qos", "owner", "value"), [("narrow", "guard", 4), ("boss", "boss", 6)])
def test_only_the_limit_in_force_is_named(slurm, qos, owner, value):
    slurm.start(f"-p guarded -q {qos} -c {value}")
    for waiting in answers(slurm, waits(slurm, f"-p guarded -q {qos}", "QOSMaxCpuPerUserLimit")):
        assert [(limit["owner"], limit["value"]) for limit in waiting["limits"]] == [(owner, value)]


def test_jobs_of_other_partitions_and_higher_tiers_are_ahead(slurm):
    slurm.start("-p members -A club -N 5 --exclusive")
    earlier = waits(slurm, "-p batch -w a1")
    waits(slurm, "-p gpu")  # it shares no node with pair
    job = waits(slurm, "-p pair")
    waits(slurm, "-p batch")
    urgent = waits(slurm, "-p urgent -q wide --nice=100")
    for other, ahead in ((urgent, 0), (earlier, 1), (job, 2)):
        for waiting in answers(slurm, other):
            assert [(found["jobs"], found["complete"]) for found in waiting["ahead"]] == [(ahead, True)]


def test_it_names_the_node_and_the_number_that_are_meant(slurm):
    for waiting in answers(slurm, waits(slurm, "-w off1")):
        assert "--nodelist that cannot take it now: off1 (down)." in waiting["text"]
        assert "Most idle" not in waiting["text"]
    # Slurm 24.11 refuses a job that is too large from the start, so the partition shrinks under it.
    slurm.run("scontrol update partition=pair nodes=a[1-2],off1")
    job = waits(slurm, "-p pair -N 3")
    slurm.run("scontrol update partition=pair nodes=a[1-2]")
    wait_until(lambda: reason_of(slurm, job).startswith("Partition"), "the scheduler to see the change")
    for waiting in answers(slurm, job):
        assert waiting["explanation"] == "It asks for 3 nodes, and partition pair has only 2."


@pytest.mark.parametrize(
    "option",
    [
        "--contiguous",
        "--switches=1 -N 2",
        "--sockets-per-node=2",
        "--ntasks-per-core=1",
        "--threads-per-core=1",
        "--exclusive=user",
        "--time-min=5",
        "--spread-job",
        "--gpus-per-task=1 -n 1",
        "--gres=gpu:1 --cpus-per-gpu=2",
        "--gres=gpu:1 --gres-flags=enforce-binding",
        "--constraint=[fast|slow]",
    ],
)
def test_no_claim_is_made_for_an_option_that_is_not_modelled(slurm, option):
    for waiting in answers(slurm, slurm.submit(f"--hold -p gpu {option}")):
        [room] = waiting["room"]
        assert (room["fits"], room["nodes_with_room"], len(room["unchecked"]) > 0) == (None, None, True)


def test_a_name_cannot_pass_for_the_options(slurm):
    name = "x UserId=a ExcNodeList=g[1-2] CPUs/Task=99\nJobId=1 JobName=y"
    for waiting in answers(slurm, slurm.submit(["--hold", "-p", "gpu", "-J", name])):
        assert (waiting["room"][0]["fits"], waiting["room"][0]["nodes_with_room"]) == (True, 2)


def claims_of(slurm, job):
    return {room["fits"] for waiting in answers(slurm, job) for room in waiting["room"]}


def release_job(slurm, job, starts):
    """Releases a held job, and waits until it runs, or until the scheduler has found no room for it."""
    slurm.run(f"scontrol release {job}")
    if starts:
        slurm.wait_for(job, "RUNNING")
    else:
        wait_until(lambda: reason_of(slurm, job) == "Resources", "the scheduler to try it")


@pytest.mark.parametrize(("nodes", "can_start"), [("", True), ("-N 1", False)])
def test_tasks_are_spread_only_over_as_many_nodes_as_the_job_allows(slurm, nodes, can_start):
    """Some releases show both of these held jobs alike, and then no claim is made."""
    slurm.start("-p pair -N 2 --ntasks-per-node=4")
    job = slurm.submit(f"--hold -p pair -n 6 {nodes}")
    claims = claims_of(slurm, job)
    release_job(slurm, job, can_start)
    if not can_start:
        assert claims_of(slurm, job) == {False}
    assert claims - {None} == (set() if (23, 11) <= release() < (26, 5) else {can_start})


@pytest.mark.parametrize(
    ("options", "starts"),
    [("--gpus=4", True), ("-c 3 --gpus=4", True), ("-n 1 -c 3 --gpus=4", False), ("-n 1 -c 3 -x g2", True)],
)
def test_no_claim_rests_on_the_nodes_that_slurm_shows_for_a_held_job(slurm, options, starts):
    """Slurm shows one node for GPUs that it will find on two, and 22.05 shows two nodes for one task."""
    slurm.start("-p gpu -w g1 --gres=gpu:a100:1")
    job = slurm.submit(f"--hold -p gpu {options}")
    claims = claims_of(slurm, job)
    release_job(slurm, job, starts)
    assert (not starts) not in claims


def random_request(draw):
    pool = draw.choice(["batch", "pair", "gpu", "gpu", "spare"])
    nodes = {"batch": "a1 a2 b1", "pair": "a1 a2", "gpu": "g1 g2", "spare": "a2 b1 g1 g2"}[pool].split()
    shapes = ["-c 1", "-c 3", "-c 5", "-n 6", "-n 1 -c 3", "-n 3 -c 2", "-n 3 -c 3", "--ntasks-per-node=2"]
    options = [f"-p {pool}", draw.choice([*shapes, "-N 2", "-N 1 -n 6", "-N 2 -n 5", "-N 1-2 -n 7"])]
    gpus = draw.choice(["--gres=gpu:", "--gpus="]) + draw.choice(["", "a100:", "h100:"])
    chances = {
        "--exclusive": 0.2,
        f"--exclude={draw.choice(nodes)}": 0.2,
        f"--constraint={draw.choice(['fast', 'slow', 'fast&big', 'big|slow'])}": 0.2,
        f"-L matlab:{draw.randint(1, 3)}": 0.2,
        f"-t {draw.choice([30, 170, 200, 1440])}": 0.6,
        draw.choice(["--mem=2G", "--mem=10G", "--mem=0", "--mem-per-cpu=3G"]): 0.3,
        f"{gpus}{draw.randint(1, 4)}": 0.8 if pool == "gpu" else 0,
    }
    return " ".join(options + [option for option, chance in chances.items() if draw.random() < chance])


def test_what_is_said_to_fit_starts(slurm):
    """Each request is held while `job` is asked, so that it is the only one in the queue."""
    draw, seen = random.Random(SEED), Counter()
    slurm.start(f"-w a1 -c {draw.randint(2, 6)} --mem=8G -L matlab:1")
    slurm.start("-w b1 -c 1")
    slurm.start(f"-p gpu -c 2 --gres=gpu:a100:{draw.randint(1, 2)}")
    maintenance(slurm, draw.choice(["a2,g1", "a2,g2", "a[1-2],g1"]))
    filling = slurm.run("squeue -h -o %i")

    def starts(job):
        state = f"squeue -h -j {job} -o %T/%r"
        undecided = ("PENDING/None", "PENDING/JobHeldUser")
        return wait_until(lambda: (now := slurm.run(state)) not in undecided and now, job).startswith(
            "RUNNING"
        )

    while seen["requests"] < REQUESTS:
        options = random_request(draw)
        job = slurm.submit(f"--hold {options}", check=False)
        if not job:  # no node could ever take it
            continue
        seen["requests"] += 1
        claims = claims_of(slurm, job)
        slurm.run(f"scontrol release {job}")
        started = starts(job)
        assert (not started) not in claims, options
        seen["fits" if True in claims else "does not" if False in claims else "no claim"] += 1
        changes = [] if started else [c for waiting in answers(slurm, job) for c in waiting["changes"]]
        if changes:
            change = draw.choice(changes)
            assert change["starts_now"]
            if change["command"]:
                slurm.run(change["command"], "daemon")
            else:
                slurm.run(f"scancel {job}")
                job = slurm.submit(f"{options} {change['option']}")
            wait_until(
                lambda job=job: slurm.run(f"squeue -h -j {job} -o %T") == "RUNNING", (options, change), 30
            )
            seen[change["option"].partition("=")[0]] += 1
        if started or changes:
            slurm.wait_for(job, "RUNNING")  # a job that is cancelled during its launch is slow to end
        slurm.run(f"scancel {job}")
        wait_until(lambda: slurm.run("squeue -h -o %i") == filling, "the job to end")
        wait_until(lambda: "comp" not in slurm.run("sinfo -h -o %t"), "its nodes")
    print(dict(seen))
    assert min(seen["fits"], seen["does not"]) >= REQUESTS // 6
    assert seen["--time"] + seen["--partition"] + seen["--gres"] + seen["--gpus"] > 0
