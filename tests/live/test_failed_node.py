"""A node goes down under a job whose other node is draining, which Slurm before 23.02 does not explain."""

import contextlib
import signal
import time

from tests.live.ways import WAYS, environment, nonzero
from tests.support.agent import RunningAgent
from tests.support.daemons import wait_until
from tests.support.freezing import freeze
from tests.support.receiver import Receiver
from tests.support.slurm import Node, Site, Slurm

LOST = "slurm_node_lost_time_seconds"


def failed_nodes(receiver):
    records = (record for request in receiver.requests for record in request.log_records)
    return [a.value.string_value for record in records for a in record.attributes if a.key == "failed_node"]


def blamed(agent, receiver):
    """The lost CPU-seconds and the streaks by node, and each event's failed_node."""
    page = agent.page(lambda page: page.total(LOST), "the lost time")
    return (
        nonzero(page.by(LOST, "node", resource_type="cpu")),
        nonzero(page.by("slurm_node_failure_streak", "node")),
        agent.wait_until(lambda: failed_nodes(receiver), "the event"),
    )


def test_only_the_node_that_went_down_is_blamed(needs_slurm, tmp_path):
    site = Site([Node("n1"), Node("n2")], ["batch Nodes=n[1-2] Default=YES"], accounts={"physics": ""})
    with Slurm(site) as slurm, contextlib.ExitStack() as stack:
        watchers = []
        for way in WAYS:
            receiver = stack.enter_context(Receiver())
            flags = ("--interval", 1, "--otlp-endpoint", receiver.url, "--signals", "logs")
            agent = RunningAgent(tmp_path, *flags, config=f'state_dir = "{way}"', env=environment(slurm, way))
            watchers.append((stack.enter_context(agent), receiver))
        for agent, _ in watchers:
            agent.page(lambda page: page.total("slurm_agent_source_up", source="accounting"), "accounting")
        job = slurm.start("-A physics -N2 --no-requeue")
        slurm.run("scontrol update nodename=n1 state=drain reason=fan")
        for agent, _ in watchers:
            agent.page(lambda page: page.total("slurm_node_outage_count", node="n1"), "the drain")
        sacct = f"sacct -nPX -j {job} -o"
        wait_until(lambda: int(slurm.run(f"{sacct} elapsedraw") or 0), "a second of run time")
        by_commands, by_rest = watchers
        freeze(by_commands[0])  # so that only accounting's events can tell it of the outage
        stack.callback(by_commands[0].signal, signal.SIGCONT)
        slurm.run("scontrol update nodename=n2 state=down reason=power")
        wait_until(lambda: slurm.run(f"{sacct} state") == "NODE_FAIL", "the record")
        cpu_seconds = int(slurm.run(f"{sacct} cputimeraw"))
        assert blamed(*by_rest) == ({"n2": cpu_seconds}, {"n2": 1}, ["n2"])
        time.sleep(1.1)  # Slurm keeps one event of a node for each second
        slurm.run("scontrol update nodename=n2 state=resume")
        by_commands[0].signal(signal.SIGCONT)
        assert blamed(*by_commands) == ({"n2": cpu_seconds}, {"n2": 1}, ["n2"])
