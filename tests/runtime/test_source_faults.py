"""A command that fails, hangs or talks nonsense costs its own metrics, for as long as it does so."""

import os
import random
from pathlib import Path

import pytest

from otel_slurm.config import Cluster, Config
from otel_slurm.runtime.opening import open_cluster
from tests.support.agent import RunningAgent, once
from tests.support.daemons import wait_until
from tests.support.stand_in import DEMO_RECORDING, StandIn, demo_jobs

FAULTS = {
    "fails": ("echo 'error: Unable to contact slurm controller' >&2; exit 1", "Unable to contact"),
    "is killed": ("kill -9 $$", "status -9"),
    "hangs": ("sleep 600", "no answer within the timeout of 3 s"),
    "talks nonsense": ("echo '<html>'; cat {noise}", "cannot read"),
    "never stops": ("yes", "larger than max_reply_mib (1 MiB)"),
}
WITNESS = {
    "jobs": "slurm_cluster_job_count",
    "nodes": "slurm_cluster_node_count",
    "diag": "slurm_scheduler_cycles_total",
    "ping": "slurm_controller_up",
    "config": "slurm_cluster_info",
    "partitions": "slurm_pool_status",
    "reservations": "slurm_reservation_node_count",
    "licenses": "slurm_license_count",
    "shares": "slurm_queue_share_ratio",
    "limits": "slurm_queue_limit",
}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def slurm(tmp_path):
    return StandIn(tmp_path)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_every_source_leaves_only_the_agents_metrics(slurm, tmp_path, fault):
    script, words = FAULTS[fault]
    sources = [*WITNESS, "accounting", "outages"]
    (tmp_path / "noise").write_bytes(random.Random(1).randbytes(3000))
    for source in sources:
        slurm.behave(source, script.format(noise=tmp_path / "noise"))
    frozen = fault == "hangs"  # which is the ping's answer
    (tmp_path / "agent.toml").write_text(f"timeout = {3 if frozen else 60}\nmax_reply_mib = 1")
    page = once("--config", tmp_path / "agent.toml", env=slurm.env, status=1)
    assert page.total("slurm_controller_up") == (0 if frozen else None)
    assert page.by("slurm_agent_source_up", "source") == dict.fromkeys(sources, 0) | {"ping": frozen}
    others = {name for name in page.names if not name.startswith(("slurm_agent_", "slurm_controller_up"))}
    assert others == {"target_info"}
    assert page.log.count(words) >= len(WITNESS) - frozen
    assert set(page.by("slurm_agent_source_up", "cluster")) == {"named"}  # from slurm.conf


def test_each_source_fails_and_recovers_alone(slurm, tmp_path):
    with RunningAgent(tmp_path, config="interval = 0.2\nslow_interval = 0.2", env=slurm.env) as agent:
        for source, witness in WITNESS.items():
            script = (slurm.folder / f"{source}.sh").read_text()
            slurm.behave(source, "exit 1")
            page = agent.page(
                lambda page, source=source: page.total("slurm_agent_source_up", source=source) == 0
            )
            assert set(WITNESS.values()) - page.names == {witness}
            slurm.behave(source, script)
            agent.page(lambda page, witness=witness: witness in page.names)
        assert agent.log.count("cannot read") == agent.log.count("can be read again") == len(WITNESS)


def test_one_unreadable_row_costs_that_row_and_is_reported(slurm):
    jobs = demo_jobs()
    jobs[0]["SubmitTime"] = "yesterday"
    slurm.set_jobs(jobs)
    slurm.answer("nodes", DEMO_RECORDING.replies["nodes"].text.replace("CPUTot=8 ", "CPUTot=many "))
    page = once(env=slurm.env)
    assert (page.total("slurm_cluster_job_count"), page.total("slurm_cluster_node_count")) == (1015, 6)
    assert page.by("slurm_agent_source_incomplete", "source", reason="bad_rows") == {"jobs": 1, "nodes": 1}
    assert "'yesterday' is not a count" in page.log


def test_an_empty_queue_is_zero_jobs(slurm):
    slurm.set_jobs([])
    assert once(env=slurm.env).total("slurm_cluster_job_count") == 0


def test_sigterm_ends_the_agent_and_the_command_that_hangs(slurm, tmp_path):
    slurm.behave("jobs", f"sleep 600 & echo $! > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; wait")
    with RunningAgent(tmp_path, config="timeout = 600", env=slurm.env) as agent:
        agent.wait_until((tmp_path / "pid").exists, "the command to start")
        assert agent.terminate() == 0
        assert "ERROR" not in agent.log
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())), "the command's child to end")


def test_a_cluster_that_hangs_delays_no_other(slurm, tmp_path):
    (tmp_path / "other").mkdir()
    hanging = StandIn(tmp_path / "other")
    hanging.behave("jobs", "sleep 600")
    config = f"""interval = 0.2\ntimeout = 600
        [[clusters]]\nname = "hanging"\nbin_dir = "{hanging.folder}"
        [[clusters]]\nname = "a"\nbin_dir = "{slurm.folder}"
        [[clusters]]\nname = "b"\nbin_dir = "{slurm.folder}"\nqueue = "user"
    """
    with RunningAgent(tmp_path, config=config) as agent:
        page = agent.page(
            lambda page: page.by("slurm_cluster_job_count", "cluster") == {"a": 1016, "b": 1016}
        )
        assert page.series()  # no series twice
        assert set(page.by("slurm_job_count", "queue", cluster="b")) == {"daemon", "bin", "games", "man"}
        slurm.set_jobs([])
        agent.page(lambda page: page.by("slurm_cluster_job_count", "cluster") == {"a": 0, "b": 0})
        assert agent.terminate() == 0


def test_readings_leave_no_thread_descriptor_or_child_behind(slurm, tmp_path):
    def held():
        return [len(os.listdir(f"/proc/{agent.process.pid}/{kind}")) for kind in ("task", "fd")]  # noqa: PTH208

    def least_held(readings):
        """Between readings. The timeouts are the hard case."""
        counts, goal = [], agent.log.count(" series") + readings
        agent.wait_until(lambda: counts.append(held()) or agent.log.count(" series") >= goal, "the readings")
        return list(map(min, zip(*counts, strict=True)))

    slurm.behave("diag", "sleep 600")
    with RunningAgent(
        tmp_path, "--log-level", "debug", config="interval = 0.4\ntimeout = 0.2", env=slurm.env
    ) as agent:
        agent.page()
        early = least_held(4)
        least_held(10)
        agent.wait_until(
            lambda: all(late <= first for late, first in zip(held(), early, strict=True)),
            f"at most {early} threads and descriptors",
        )
        assert agent.terminate() == 0


def test_siblings_are_asked_for_only_while_there_are_federated_jobs(slurm):
    config = Config(clusters=[Cluster(bin_dir=str(slurm.folder))])
    monitor, pending = open_cluster(config, config.clusters[0]), demo_jobs()[-1]
    copy = pending | {"JobID": str(2**26 + 1), "Cluster": "b", "Origin": "a", "SiblingsViable": "a,b"}
    listed = []
    for jobs in ([pending], [pending], [pending, copy], [pending, copy]):
        slurm.set_jobs(jobs)
        script = (slurm.folder / "jobs.sh").read_text()
        slurm.behave("jobs", f'echo "$@" >> {slurm.folder}/asked\n{script}')
        listed.append(len(monitor.poller.read().jobs))
    assert listed == [1, 1, 1, 1]  # the origin counts the copy
    asked = (slurm.folder / "asked").read_text().split("\n")[:-1]
    assert ["Siblings" in line for line in asked] == [False, False, False, True, True]
