"""Counters, events and ages equal Slurm's, whatever the clock of the agent's host says."""

import contextlib
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.live.history_workload import (
    MIXED_ENDINGS,
    MIXED_REQUEUES,
    STEP_GAP,
    history_site,
    run_mixed_workload,
    sacct_endings,
    sacct_runs,
    sacct_seconds,
    sacct_steps,
    start_jobs_with_steps,
)
from tests.live.ways import WAYS, environment, nonzero
from tests.support.accounting import wait_for_starts
from tests.support.agent import RunningAgent, cli
from tests.support.daemons import wait_until
from tests.support.receiver import Receiver
from tests.support.slurm import Node, Slurm
from tests.support.wrong_clock import WrongClock

TIME, OFFSET = "slurm_queue_resource_time_seconds_total", "slurm_agent_clock_offset_seconds"
MIB = 1024**2
CLOCKS = {"ahead": 180, "behind": -180, "jumping": 7200}
AGENTS = [(way, clock) for way in WAYS for clock in CLOCKS]
CONFIG = """
interval = 3
disable = ["native"]
enable = ["consumption", "outcomes", "efficiency"]
state_dir = "{name}"
[[destinations]]
endpoint = "{endpoint}"
signals = ["logs"]
"""
each_agent = pytest.mark.parametrize("name", AGENTS, ids="-".join)


@contextlib.contextmanager
def jumping(clock):
    """The jumps fall between readings and into them."""
    chance, is_over = random.Random(1), threading.Event()

    def jump():
        while not is_over.wait(chance.uniform(0, 4)):
            clock.set(chance.choice([-7200, -180, 0, 180, 7200]))

    jumper = threading.Thread(target=jump)
    jumper.start()
    try:
        yield
    finally:
        is_over.set()
        jumper.join()


def cpu_seconds(page, queue):
    return page.total(TIME, queue=queue, resource_type="cpu") or 0


def cpu_seconds_so_far(slurm, job):
    """Of a job that shrank once. In 26.05, sacct's row of the running part has the whole job's time."""
    before, cpus_before = map(
        int, slurm.run(f"sacct -XDnP -j {job} -o ElapsedRaw,AllocCPUS").split()[0].split("|")
    )
    minutes, seconds, cpus = map(int, slurm.run(f"squeue -h -j {job} -o %M:%C").split(":"))
    return before * cpus_before + (60 * minutes + seconds - before) * cpus


def has_the_job(page):
    return page.total(TIME, queue="shrunk") is not None


def shrink_while_stopped(slurm, agents, clock):
    """Gives what each agent then counts for the job while it goes on, between two of Slurm's figures."""
    job = slurm.start("-A shrunk -p steps -N2 -n2 -c 8")
    for agent in agents.values():
        agent.page(has_the_job, "the job", 120)
    for agent in agents.values():
        agent.terminate()
    wait_for_starts(slurm, job)
    slurm.run(f"scontrol update jobid={job} nodelist=s1")
    time.sleep(8)
    slurm.run(f"scontrol suspend {job}")
    time.sleep(5)
    slurm.run(f"scontrol resume {job}")
    time.sleep(12)
    clock.set(-clock.seconds_ahead or 7200)
    for agent in agents.values():
        agent.start()
    for agent in agents.values():
        agent.page(has_the_job, "the counters", 120)
    # An old API gives the record of the resize only by id, in the reading after the one that noticed it.
    before = cpu_seconds_so_far(slurm, job)

    def three_readings_later(agent):
        page = agent.page()
        for _ in range(3):  # the first may have begun earlier, and a new series stays 0 for two
            page = agent.page(lambda new, last=page: new.samples != last.samples, "a reading", 120)
        return before, cpu_seconds(page, "shrunk"), cpu_seconds_so_far(slurm, job)

    with ThreadPoolExecutor(len(agents)) as pool:
        counted = dict(zip(agents, pool.map(three_readings_later, agents.values()), strict=True))
    slurm.run(f"scancel {job}")
    return counted


def ages_by_command(slurm, clocks):
    """What single commands say of a job that has just started, and the most seconds that it can have run."""
    began, job = time.time(), slurm.start("-A shrunk -p steps")
    time.sleep(3)
    answers = {}
    for way in WAYS:
        for clock in ("ahead", "behind"):
            env = environment(slurm, way) | clocks[clock].env
            [listed] = [
                one for one in json.loads(cli("inventory", env=env).stdout)["jobs"] if one["id"] == int(job)
            ]
            [explained] = json.loads(cli("job", job, "--format", "json", env=env).stdout)["jobs"]
            answers[way, clock] = listed["elapsed"], explained["runs"][-1]["elapsed"], time.time() - began
    slurm.run(f"scancel {job}")
    return answers


@pytest.fixture(scope="module")
def scene(needs_slurm, tmp_path_factory):
    """Six agents have watched the mixed workload, and jobs whose steps end minutes apart."""
    folder = tmp_path_factory.mktemp("clocks")
    site = history_site(
        "physics,chem,ml,steps,shrunk",
        ["steps Nodes=s[1-2] PreemptMode=OFF"],
        JobAcctGatherFrequency="task=1",
    )
    site.nodes += [Node("s1"), Node("s2")]
    clocks = {name: WrongClock(folder, name, seconds) for name, seconds in CLOCKS.items()}
    with Slurm(site) as slurm, contextlib.ExitStack() as stack:
        agents, receivers = {}, {}
        for way, clock in AGENTS:
            receiver = receivers[way, clock] = stack.enter_context(Receiver())
            config = CONFIG.format(name=f"{way}-{clock}", endpoint=receiver.url)
            env = environment(slurm, way) | clocks[clock].env
            agents[way, clock] = stack.enter_context(RunningAgent(folder, config=config, env=env))
        for agent in agents.values():
            agent.page(lambda page: page.total("slurm_agent_history_lag_seconds") is not None, "history", 180)
        with_steps = start_jobs_with_steps(slurm, "-A steps -p steps")
        shrunk = shrink_while_stopped(slurm, agents, clocks["jumping"])
        with jumping(clocks["jumping"]):
            ages = ages_by_command(slurm, clocks)
            run_mixed_workload(slurm)
            endings = MIXED_ENDINGS | {("steps", "completed"): 4, ("shrunk", "cancelled"): 2}
            wait_until(lambda: sacct_endings(slurm) == endings, "the records in sacct", 120)
        yield SimpleNamespace(
            slurm=slurm,
            clocks=clocks,
            agents=agents,
            receivers=receivers,
            endings=endings,
            with_steps=with_steps,
            shrunk=shrunk,
            ages=ages,
        )


def eventually(actual, expected):
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: actual() == expected, "agreement", 60)
    assert actual() == expected


def ended_events(receiver):
    """Their attributes and time. One that was in flight at a stop arrives twice."""
    events = {}
    for record in (record for request in list(receiver.requests) for record in request.log_records):
        if record.event_name == "slurm.job.ended":
            event = {
                item.key: getattr(item.value, item.value.WhichOneof("value")) for item in record.attributes
            }
            events[event["event_id"]] = event | {"time": record.time_unix_nano // 10**9}
    return list(events.values())


@each_agent
def test_the_totals_equal_sacct_s(scene, name):
    def totals():
        page = scene.agents[name].page()
        seconds = nonzero(page.by(TIME, "queue", "resource_type"))
        return (
            {key: amount for key, amount in seconds.items() if key[1] in ("cpu", "gpu")},
            nonzero(page.by("slurm_job_endings_total", "queue", "state")),
            page.by("slurm_job_requeues_total", "queue"),
            # By REST, the outage of a second may rightly be flagged as missed.
            page.by("slurm_agent_source_incomplete", "reason").keys() - {"missed_outages"},
        )

    eventually(totals, (sacct_seconds(scene.slurm, "Account"), scene.endings, MIXED_REQUEUES, set()))


@each_agent
def test_each_run_has_an_event_with_slurm_s_time(scene, name):
    eventually(
        lambda: Counter((event["job_id"], event["time"]) for event in ended_events(scene.receivers[name])),
        Counter((run["JobIDRaw"], int(run["End"])) for run in sacct_runs(scene.slurm)),
    )


@each_agent
def test_a_run_s_use_is_that_of_all_its_steps(scene, name):
    receiver, cpu_time = scene.receivers[name], 0
    eventually(lambda: set(scene.with_steps) - {event["job_id"] for event in ended_events(receiver)}, set())
    events = {event["job_id"]: event for event in ended_events(receiver)}
    for job in scene.with_steps:
        steps = sacct_steps(scene.slurm, job)
        starts, ends, cpu_times, _ = zip(*steps, strict=True)
        peak = max(sum(memory for start, end, _, memory in steps if start <= at < end) for at in starts)
        assert (max(ends) - min(ends) >= STEP_GAP, sum(cpu_times) >= 1, peak >= 40 * MIB) == (True,) * 3
        assert events[job]["cpu_used_seconds"] == pytest.approx(sum(cpu_times), abs=0.51), job
        assert events[job]["memory_peak_bytes"] == peak, job
        cpu_time += sum(cpu_times)
    page = scene.agents[name].page()
    assert page.total("slurm_efficiency_cpu_used_seconds_total", queue="steps") == pytest.approx(
        cpu_time, abs=0.05
    )


@each_agent
def test_a_job_that_shrank_and_was_suspended_while_the_agent_was_stopped(scene, name):
    before, counted, afterwards = scene.shrunk[name]
    rounding = 3 * 8  # seconds, of 8 CPUs
    # On a host that is behind, squeue has no time for so young a job, so its consumption waits.
    least = 0 if name in (("commands", "behind"), ("commands", "jumping")) else before - rounding
    assert least <= counted <= afterwards + rounding


@each_agent
def test_a_gauge_gives_the_offset(scene, name):
    # Slurm tells whole seconds, and readings a whole number of seconds apart cannot narrow that down.
    offset = pytest.approx(scene.clocks[name[1]].seconds_ahead, abs=1)
    eventually(lambda: scene.agents[name].page().total(OFFSET), offset)


def test_single_commands_give_a_job_s_true_age(scene):
    for name, (in_inventory, in_job, at_most) in scene.ages.items():
        assert 2 <= in_inventory <= in_job <= at_most + 1, name


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("clock, words", [("ahead", "s ahead of"), ("behind", "s behind")])
def test_check_gives_the_offset(scene, way, clock, words):
    told = cli("check", env=environment(scene.slurm, way) | scene.clocks[clock].env).stdout
    seconds = told.partition("warn  this host's clock is ")[2].partition(f" {words} the controller's")[0]
    assert int(seconds) == pytest.approx(180, abs=3), told  # a single reply tells the time only so well
