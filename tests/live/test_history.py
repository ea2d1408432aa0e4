"""Consumption and endings equal accounting's, whatever happens to the agent and to Slurm's daemons."""

import contextlib
import random
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
import requests

from tests.live.history_workload import (
    MIXED_ENDINGS,
    MIXED_REQUEUES,
    fail_node,
    history_site,
    run_mixed_workload,
    sacct_endings,
    sacct_runs,
    sacct_seconds,
    start_again,
    wait_for_empty_queue,
)
from tests.live.ways import environment, nonzero
from tests.support.accounting import wait_for_starts
from tests.support.agent import RunningAgent, get, once
from tests.support.daemons import wait_until
from tests.support.freezing import freeze
from tests.support.page import Page
from tests.support.slurm import Slurm

TIME, ENDINGS = "slurm_queue_resource_time_seconds_total", "slurm_job_endings_total"
STARTS = "slurm_job_wait_duration_seconds_count"
CONFIG = """
interval = 1
slow_interval = 5
disable = ["native"]
enable = ["consumption", "outcomes", "reliability"]
"""
WITH_ACCOUNTING = ("commands", "rest", "killed")
# Each trouble has an account and a partition of its own.
TROUBLES = ("stopped", "dying", "restarted", "nodb", "cold", "purged")


class Scene:
    """Four agents: by commands, by REST, one that is killed again and again, and one without accounting."""

    def __init__(self, slurm, folder, stack):
        self.slurm, self.agents = slurm, {}
        for name in (*WITH_ACCOUNTING, "readings"):
            config = (
                CONFIG + f'state_dir = "{name}"\n' + ('history = "readings"' if name == "readings" else "")
            )
            env = environment(slurm, "rest" if name == "rest" else "commands")
            self.agents[name] = stack.enter_context(RunningAgent(folder, config=config, env=env))
        for agent in self.agents.values():
            agent.page(lambda page: page.total("slurm_pool_outages_total") == 0, "the first reading")
        self.highest, self.falls, self.kills = {name: Counter() for name in self.agents}, [], 0

    def scrape(self, name):
        """Also notes any counter that is lower than in an earlier scrape."""
        try:
            response = get(f"{self.agents[name].url}/metrics", timeout=5)
        except requests.RequestException:
            return None
        if not response.ok:
            return None
        page = Page.parse(response.content)
        for series, value in page.series().items():
            if series[0].endswith(("_total", "_bucket", "_sum")):
                if value < self.highest[name][series]:
                    self.falls.append((name, series, self.highest[name][series], value))
                self.highest[name][series] = value
        return page

    def page(self, name):
        return wait_until(lambda: self.scrape(name), "a page")

    def eventually(self, name, actual, expected):
        """Waits until both functions agree, and fails with their last values."""
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: (page := self.scrape(name)) and actual(page) == expected(), "agreement", 120)
        assert actual(self.page(name)) == expected(), name

    @contextlib.contextmanager
    def killing(self, times):
        """Most kills come soon after a reading, and so at any point of the next one."""
        agent, chance = self.agents["killed"], random.Random(times)

        def kill_again_and_again():
            for _ in range(times):
                if chance.random() < 0.8:
                    wait_until(lambda: self.scrape("killed"), "a reading", 120)
                time.sleep(chance.uniform(0, 1.2))
                self.scrape("killed")
                agent.kill()
                agent.start()
                self.kills += 1

        killer = threading.Thread(target=kill_again_and_again)
        killer.start()
        try:
            yield
        finally:
            killer.join()

    @contextlib.contextmanager
    def unwatched(self):
        """What happens inside falls between two readings of every agent."""
        for name in self.agents:
            self.page(name)
        freeze(*self.agents.values())
        self.agents["killed"].kill()
        try:
            yield
        finally:
            for agent in self.agents.values():
                agent.signal(signal.SIGCONT)
            self.agents["killed"].start()

    def start(self, trouble, count, options="", **more):
        jobs = [self.slurm.submit(f"-A {trouble} -p {trouble} {options}", **more) for _ in range(count)]
        return [self.slurm.wait_for(job, "RUNNING") for job in jobs]

    def until_seen_running(self, trouble, starts):
        for name in self.agents:
            self.eventually(name, lambda page: page.total(STARTS, pool=trouble), lambda: starts)

    def assert_equal_to_sacct(self, endings):
        """`endings` follow from the jobs that were submitted, so they also tell when sacct has them all."""
        wait_until(lambda: endings.items() <= sacct_endings(self.slurm).items(), "the records in sacct", 120)
        for name in WITH_ACCOUNTING:
            self.eventually(name, seconds, lambda: sacct_seconds(self.slurm, "Account"))
            self.eventually(
                name, lambda p: nonzero(p.by(ENDINGS, "queue", "state")), lambda: sacct_endings(self.slurm)
            )
        assert self.falls == []

    def assert_flagged_without_accounting(self, reason):
        flag = {"reason": reason}
        self.eventually(
            "readings", lambda page: page.total("slurm_agent_source_incomplete", **flag), lambda: 1
        )
        page, true_endings = self.page("readings"), sacct_endings(self.slurm)
        invented = {k: n for k, n in page.by(ENDINGS, "queue", "state").items() if n > true_endings.get(k, 0)}
        assert invented == {}


def seconds(page, name=TIME, *keys):
    found = nonzero(page.by(name, *(keys or ["queue"]), "resource_type"))
    return {key: amount for key, amount in found.items() if key[-1] in ("cpu", "gpu")}


@pytest.fixture(scope="module")
def scene(needs_slurm, tmp_path_factory):
    partitions = [f"{trouble} Nodes=n[1-2] PreemptMode=OFF" for trouble in TROUBLES]
    site = history_site(",".join(("physics", "chem", "ml", *TROUBLES)), partitions, MinJobAge=300)
    with Slurm(site) as slurm, contextlib.ExitStack() as stack:
        yield Scene(slurm, tmp_path_factory.mktemp("history"), stack)


def test_a_mixed_workload_equals_sacct_also_after_50_kills(scene):
    with scene.killing(50):
        run_mixed_workload(scene.slurm)
        scene.start("stopped", 2, "-c 2", script="sleep 20")
    wait_for_empty_queue(scene.slurm)
    assert scene.kills == 50
    scene.assert_equal_to_sacct(MIXED_ENDINGS | {("stopped", "completed"): 2})
    for name in WITH_ACCOUNTING:
        scene.eventually(name, lambda p: p.by("slurm_job_requeues_total", "queue"), lambda: MIXED_REQUEUES)
        scene.eventually(
            name,
            lambda page: seconds(page, "slurm_job_outcome_time_seconds_total", "pool", "state"),
            lambda: sacct_seconds(scene.slurm, "Partition", "State"),
        )
        page = scene.page(name)
        assert seconds(page, "slurm_pool_resource_time_seconds_total", "pool") == sacct_seconds(
            scene.slurm, "Partition"
        )
        assert page.total(STARTS) == sum(
            run["NodeList"] != "None assigned" for run in sacct_runs(scene.slurm)
        )


def test_no_connection_to_slurmrestd_is_left_open(scene):
    assert len(list(Path(f"/proc/{scene.agents['rest'].process.pid}/fd").iterdir())) < 40


def test_consumption_grows_while_a_job_runs(scene):
    [job] = scene.start("stopped", 1, "-c 10")
    for name in scene.agents:
        before = scene.page(name).total(TIME, queue="stopped", resource_type="cpu")
        scene.eventually(
            name,
            lambda p, n=before: p.total(TIME, queue="stopped", resource_type="cpu") >= n + 20,
            lambda: True,
        )
    scene.slurm.run(f"scancel {job}")
    scene.assert_equal_to_sacct({("stopped", "cancelled"): 1})


def test_six_outages_between_two_readings(scene):
    with scene.unwatched():
        for _ in range(6):
            fail_node(scene.slurm, "small")
            time.sleep(1.1)
    for name in ("commands", "killed"):
        scene.eventually(name, lambda page: page.total("slurm_pool_outages_total", pool="urgent"), lambda: 6)
        assert scene.page(name).total("slurm_node_outage_count", node="small") == 6
    scene.assert_flagged_without_accounting("missed_outages")


def test_ten_runs_die_with_their_node_and_seven_are_requeued(scene):
    jobs = scene.start("dying", 7, "-w n2") + scene.start("dying", 3, "-w n2 --no-requeue")
    scene.until_seen_running("dying", 10)
    wait_for_starts(scene.slurm, *jobs)
    with scene.unwatched():
        time.sleep(2)
        fail_node(scene.slurm, "n2")
    scene.slurm.run(f"scancel {' '.join(jobs[:7])}")
    scene.assert_equal_to_sacct({("dying", "node_fail"): 3, ("dying", "cancelled"): 7})
    scene.assert_flagged_without_accounting("partial_runs")
    lost = sum(
        n
        for (state, resource), n in sacct_seconds(scene.slurm, "State").items()
        if (state, resource) == ("node_fail", "cpu")
    )
    for name in ("commands", "killed"):
        page = scene.page(name)
        assert page.by("slurm_node_lost_time_seconds", "node", resource_type="cpu") == {"n2": lost}
        assert page.total("slurm_job_requeues_total", queue="dying") == 7


def test_five_jobs_start_twice_between_two_readings(scene):
    with scene.unwatched():
        jobs = scene.start("restarted", 5, "-w n1")
        time.sleep(1)
        scene.slurm.run(f"scontrol requeue {','.join(jobs)}")
        start_again(scene.slurm, *jobs)
    for name in WITH_ACCOUNTING:
        scene.eventually(name, lambda page: page.total(STARTS, pool="restarted"), lambda: 10)
    scene.slurm.run(f"scancel {' '.join(jobs)}")
    scene.assert_equal_to_sacct({("restarted", "cancelled"): 5})
    for name in scene.agents:
        scene.eventually(
            name, lambda page: page.total("slurm_job_requeues_total", queue="restarted"), lambda: 5
        )


def test_jobs_that_end_while_slurmdbd_is_down_count_once(scene):
    slurm = scene.slurm
    slurm.daemons["slurmdbd"].terminate()
    for _ in range(3):
        slurm.submit("-A nodb -p nodb -w n1 -c 2 --gres=gpu:1", script="sleep 4")
    wait_for_empty_queue(slurm)
    for name in ("commands", "killed"):
        scene.eventually(name, lambda p: p.total("slurm_agent_source_up", source="accounting"), lambda: 0)
        scene.eventually(name, lambda page: page.total(ENDINGS, queue="nodb"), lambda: 3)
    slurm.daemons["slurmdbd"].start()
    wait_until(lambda: slurm.run("sacctmgr -nP show qos", check=False), "slurmdbd")
    scene.assert_equal_to_sacct({("nodb", "completed"): 3})


def test_history_asks_the_controller_nothing(scene):
    def calls_for_one_reading(history):
        before = Counter(scene.slurm.rpc_counts())
        (path := scene.slurm.folder / "once.toml").write_text(f'history = "{history}"')
        once("--config", path, env=scene.slurm.env)
        return Counter(scene.slurm.rpc_counts()) - before

    with scene.unwatched():
        time.sleep(2)  # for the requests that slurmrestd had taken
        assert calls_for_one_reading("accounting") == calls_for_one_reading("readings") != {}


def test_jobs_that_end_and_are_purged_while_the_agent_is_stopped(scene):
    slurm = scene.slurm
    array = slurm.submit("-A purged -p purged -w n1 --hold --array=1-400", script="true")
    go = slurm.folder / "go"
    scene.start("stopped", 10, "-w n2", script=f"until [ -e {go} ]; do sleep 1; done")
    scene.until_seen_running("stopped", 13)
    with scene.unwatched():
        go.touch()
        slurm.site.settings["MinJobAge"] = 2
        slurm.reconfigure()
        slurm.run(f"scontrol release {array}")
        wait_until(lambda: not slurm.run("squeue -ah -t all -A purged,stopped"), "the purge", 400)
    scene.assert_equal_to_sacct({("purged", "completed"): 400, ("stopped", "completed"): 12})
    scene.assert_flagged_without_accounting("missed_endings")


def test_a_cold_start_of_the_controller_ends_ten_jobs(scene):
    slurm = scene.slurm
    jobs = scene.start("cold", 10, "-w n1 -c 2")
    scene.until_seen_running("cold", 10)
    wait_for_starts(slurm, *jobs)
    slurm.daemons["slurmctld"].terminate()
    slurm.daemons["slurmctld"].command.append("-c")
    slurm.start_controller()
    scene.assert_equal_to_sacct({("cold", "cancelled"): 10})
    scene.assert_flagged_without_accounting("missed_endings")
    for name in WITH_ACCOUNTING:
        assert not scene.page(name).total("slurm_agent_source_incomplete", source="accounting")
