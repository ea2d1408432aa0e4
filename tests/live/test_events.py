"""Through a real Collector, the events equal sacct's runs, also after kills and an outage."""

import contextlib
import random
import threading
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.live.history_workload import (
    MIXED_ENDINGS,
    history_site,
    run_mixed_workload,
    sacct_endings,
    sacct_runs,
)
from tests.live.ways import environment
from tests.support.agent import RunningAgent
from tests.support.collector import FileCollector
from tests.support.daemons import wait_until
from tests.support.slurm import Node, Site, Slurm, release

ENDED, STARTED = "slurm.job.ended", "slurm.job.started"
NAME = 'a|b "c" ü\x1b[2J'
KILLS = 12
CONFIG = """
interval = 1
slow_interval = 5
disable = ["native"]
state_dir = "{name}"
{more}
[[destinations]]
endpoint = "{endpoint}"
protocol = "{protocol}"
signals = ["logs"]
"""
MORE = {
    "commands": "events.job_names = true",
    "rest": "events.job_names = true",
    "killed": "",
    "readings": 'history = "readings"',
}


def kill_again_and_again(agent, collector):
    """For the middle third of the kills the Collector is away, so that events wait on disk."""
    chance = random.Random(KILLS)
    for kill in range(KILLS):
        if kill == KILLS // 3:
            collector.terminate()
        agent.page(seconds=120)
        time.sleep(chance.uniform(0, 1.2))
        agent.kill()
        agent.start()
        if kill == 2 * KILLS // 3:
            collector.start()


@pytest.fixture(scope="module")
def scene(needs_slurm, needs_collector, tmp_path_factory):
    """Four agents, each with a Collector of its own, have watched the mixed workload."""
    folder = tmp_path_factory.mktemp("events")
    with Slurm(history_site(MinJobAge=300)) as slurm, contextlib.ExitStack() as stack:
        collectors, agents = {}, {}
        for name, more in MORE.items():
            collector = collectors[name] = stack.enter_context(FileCollector(folder))
            protocol, url = (
                ("grpc", collector.grpc_url) if name == "rest" else ("http/protobuf", collector.http_url)
            )
            config = CONFIG.format(name=name, more=more, endpoint=url, protocol=protocol)
            env = environment(slurm, "rest" if name == "rest" else "commands")
            agents[name] = stack.enter_context(RunningAgent(folder, config=config, env=env))
        for agent in agents.values():
            agent.page(lambda page: page.total("slurm_agent_source_up", source="jobs"), "the first reading")
        killer = threading.Thread(target=kill_again_and_again, args=(agents["killed"], collectors["killed"]))
        killer.start()
        stack.callback(killer.join)
        named = slurm.submit(["-Achem", "-wn1", f"--job-name={NAME}"], script="sleep 8")
        run_mixed_workload(slurm)
        killer.join()
        expected = Counter(MIXED_ENDINGS) + Counter({("chem", "completed"): 1})
        wait_until(lambda: sacct_endings(slurm) == expected, "the records in sacct", 120)
        yield SimpleNamespace(
            slurm=slurm, collectors=collectors, agents=agents, named=named, runs=sacct_runs(slurm)
        )


def of_sacct(run):
    """The job, its state, exit code and signal, nodes, end and run time."""
    if run["NodeList"] == "None assigned":
        return run["JobIDRaw"], run["State"], None, None, int(run["End"]), None
    return (
        run["JobIDRaw"],
        run["State"],
        run["ExitCode"],
        run["NodeList"],
        int(run["End"]),
        int(run["ElapsedRaw"]),
    )


def of_event(event):
    status = f"{event['exit_code']}:{event.get('signal', 0)}" if "exit_code" in event else None
    return (
        event["job_id"],
        event["state"],
        status,
        event.get("nodes"),
        event["time"],
        event.get("run_seconds"),
    )


def arrived(scene, name, event, count):
    """All that have arrived, once `count` different ones have."""
    collector = scene.collectors[name]
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: len({e["event_id"] for e in collector.events(event)}) >= count, "the events", 90)
    return collector.events(event)


@pytest.mark.parametrize("way", ["commands", "rest"])
def test_each_of_sacct_s_runs_starts_and_ends_once(scene, way):
    ended = arrived(scene, way, ENDED, len(scene.runs))
    expected = Counter(map(of_sacct, scene.runs))
    if way == "rest" and release() < (23, 11):  # its accounting has no exit codes
        expected = Counter(
            run if run[1] in ("completed", "failed") else (*run[:2], None, *run[3:])
            for run in expected.elements()
        )
    assert Counter(map(of_event, ended)) == expected
    ran = [run for run in scene.runs if run["NodeList"] != "None assigned"]
    assert sorted(
        (e["job_id"], e["time"], e["nodes"], e["cpus"]) for e in arrived(scene, way, STARTED, len(ran))
    ) == sorted(
        (run["JobIDRaw"], int(run["Start"]), run["NodeList"], int(run["AllocTRES"]["cpu"])) for run in ran
    )
    assert {event["user"] for event in ended} == {"daemon"}
    submitted = {(run["JobIDRaw"], int(run["Submit"])) for run in scene.runs}
    assert {(event["job_id"], event["submit_time"]) for event in ended} == submitted
    cancellers = {event.get("cancelled_by") for event in ended if event["state"] == "cancelled"}
    assert cancellers - {None} == {"root"}
    assert scene.collectors[way].requests() == [], "a destination for logs gets no metrics"


def test_none_is_missing_after_kills_and_an_outage_and_a_repeat_has_the_same_id(scene):
    ended = arrived(scene, "killed", ENDED, len(scene.runs))
    distinct = {(event["event_id"], of_event(event)) for event in ended}
    assert Counter(facts for _, facts in distinct) == Counter(map(of_sacct, scene.runs))
    for name in (ENDED, STARTED, "slurm.node.outage.started", "slurm.node.outage.ended"):
        unbroken = {event["event_id"] for event in scene.collectors["commands"].events(name)}
        assert {event["event_id"] for event in arrived(scene, "killed", name, len(unbroken))} == unbroken


def test_a_failed_node_is_named_with_its_reason(scene):
    [began] = arrived(scene, "commands", "slurm.node.outage.started", 1)
    [ended] = arrived(scene, "commands", "slurm.node.outage.ended", 1)
    assert (began["node"], began["state"], began["reason"]) == ("n2", "down", "power supply")
    assert began["body"] == "Node n2 is down: power supply"
    assert ended["outage_seconds"] == ended["time"] - began["time"] >= 1
    victims = [e for e in arrived(scene, "commands", ENDED, len(scene.runs)) if e["state"] == "node_fail"]
    assert [event["severity"] for event in victims] == ["ERROR"] * 2
    assert [event["failed_node"] for event in victims if event["nodes"] == "n2"] == ["n2"]


def test_a_name_is_sent_as_it_is_and_only_if_asked_for(scene):
    for way, name in (("commands", NAME), ("rest", NAME), ("killed", None)):
        ended = arrived(scene, way, ENDED, len(scene.runs))
        assert {event.get("job_name") for event in ended if event["job_id"] == scene.named} == {name}


def test_from_readings_only_what_is_known_is_sent(scene):
    slurm, collector = scene.slurm, scene.collectors["readings"]
    slurm.run("scontrol update nodename=small state=drain reason=fan")
    [failed] = [run for run in scene.runs if run["State"] == "failed"]
    ended = arrived(scene, "readings", ENDED, len({run["JobIDRaw"] for run in scene.runs}))
    assert of_sacct(failed) in map(of_event, ended)
    assert failed["JobIDRaw"] in [event["job_id"] for event in collector.events(STARTED)]
    assert {event["job_id"] for event in ended} == {run["JobIDRaw"] for run in scene.runs}
    assert not [event for event in ended if {"cpu_used_seconds", "memory_peak_bytes"} & event.keys()]
    requeued = [event for event in ended if event.get("state") == "requeued"]
    assert requeued and not [event for event in requeued if {"exit_code", "run_seconds"} & event.keys()]

    def of_small():
        return [(e["event"], e["reason"]) for e in collector.events() if e.get("node") == "small"]

    wait_until(of_small, "the outage")
    slurm.run("scontrol update nodename=small state=resume")
    wait_until(lambda: len(of_small()) > 1, "its end")
    assert of_small() == [("slurm.node.outage.started", "fan"), ("slurm.node.outage.ended", "fan")]


@pytest.mark.parametrize("way", ["commands", "rest"])
def test_a_cluster_without_accounting_has_all_four_events(needs_slurm, needs_collector, tmp_path, way):
    site = Site([Node("n1")], ["batch Nodes=n1 Default=YES"], accounting=False)
    with Slurm(site) as slurm, FileCollector(tmp_path) as collector:
        config = CONFIG.format(name="state", more="", endpoint=collector.http_url, protocol="http/protobuf")
        with RunningAgent(tmp_path, config=config, env=environment(slurm, way)) as agent:
            agent.page(lambda page: page.total("slurm_agent_source_up", source="nodes"), "the first reading")
            time.sleep(1)  # what happens in the second of the first reading counts as before it
            job = slurm.start("-c 2", script="sleep 2; exit 3", until="FAILED")
            agent.wait_until(lambda: collector.events(ENDED), "the job's end")
            for change, event in (("drain reason=fan", "started"), ("resume", "ended")):
                slurm.run(f"scontrol update nodename=n1 state={change}")
                agent.wait_until(lambda e=event: collector.events(f"slurm.node.outage.{e}"), "the outage")
        start, end = map(
            int, slurm.run(f"env SLURM_TIME_FORMAT=%s squeue -ht all -j{job} -o '%S %e'").split()
        )
        started, ended, drained, resumed = collector.events()
    assert (started["event"], started["job_id"], started["time"], started["cpus"]) == (STARTED, job, start, 2)
    assert of_event(ended) == (job, "failed", "3:0", "n1", end, end - start)
    assert not {"cpu_used_seconds", "memory_peak_bytes", "energy_joules"} & ended.keys()
    assert (drained["node"], drained["reason"], "set_by" in drained) == ("n1", "fan", False)
    assert resumed["outage_seconds"] == resumed["time"] - drained["time"]
