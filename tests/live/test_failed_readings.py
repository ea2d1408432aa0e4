"""Counters and events equal sacct's after an exception in each stage of a reading, and after a restore."""

import contextlib
import shutil
import sqlite3
import sys
from collections import Counter

import pytest

from tests.live.history_workload import history_site, sacct_endings, sacct_runs, sacct_seconds
from tests.live.ways import nonzero
from tests.support.agent import PROGRAM, RunningAgent
from tests.support.daemons import wait_until
from tests.support.receiver import Receiver
from tests.support.slurm import Slurm

TIME, ENDINGS = "slurm_queue_resource_time_seconds_total", "slurm_job_endings_total"
STAGES = (
    "runtime.poller:Poller.read",
    "history.ledger:RunLedger.close",
    "history.history:History.update",
    "events.stream:EventStream.read",
    "engine.counters:CounterStore.observe",
    "engine.budget:Budget.fit",
    "export.otlp.send_queue:SendQueue.store",
    "state.published:PublishedCopy.update",
    "export.sdk:SdkBridge.collect",
)
# Runs the agent with a method that does its work, and then raises, the first time that it is called.
FAILING_ONCE = """
import pkgutil, sys
from otel_slurm.cli import main
owner, _, name = sys.argv.pop(1).rpartition(".")
owner = pkgutil.resolve_name("otel_slurm." + owner)
real = getattr(owner, name)
def failing(*arguments, **more):
    real(*arguments, **more)
    setattr(owner, name, real)
    raise RuntimeError("injected into " + owner.__name__)
setattr(owner, name, failing)
main()
"""


@pytest.fixture(scope="module")
def slurm(needs_slurm):
    with Slurm(history_site()) as cluster:
        wait_until(lambda: "gres|gpu|" in cluster.run("sacctmgr -nP show tres"), "slurmdbd to learn of GPUs")
        yield cluster


def run_two_jobs(slurm):
    before = len(sacct_runs(slurm))
    slurm.submit("-A physics -c 3 --gres=gpu:1", script="sleep 1")
    slurm.submit("-A chem -N 2", script="srun sleep 1; exit 1")
    wait_until(lambda: len(sacct_runs(slurm)) == before + 2, "their records")


def counted(page):
    seconds = nonzero(page.by(TIME, "queue", "resource_type"))
    cpus_and_gpus = {key: amount for key, amount in seconds.items() if key[1] in ("cpu", "gpu")}
    return cpus_and_gpus, nonzero(page.by(ENDINGS, "queue", "state"))


def events_by_name(receiver):
    """A request that was in flight at a kill may come twice, with the same ids."""
    records = (record for r in receiver.requests if r.path == "/v1/logs" for record in r.log_records)
    attributes = ((record, {a.key: a.value.string_value for a in record.attributes}) for record in records)
    return Counter({named["event_id"]: record.event_name for record, named in attributes}.values())


def test_each_stage_fails_once_and_then_a_backup_is_restored(slurm, tmp_path):
    state, backup = tmp_path / "state/state.sqlite", tmp_path / "backup.sqlite"
    with Receiver() as receiver:
        flags = ("--interval", 1, "--state-dir", state.parent, "--otlp-endpoint", receiver.url)
        with RunningAgent(tmp_path, *flags, "--signals", "metrics,logs", env=slurm.env) as agent:
            usual = agent.command
            agent.page(lambda page: page.total("slurm_pool_outages_total") == 0, "the first reading")
            agent.kill()
            with contextlib.closing(sqlite3.connect(state)) as file:
                file.execute("VACUUM INTO ?", (str(backup),))
            held = slurm.start("-A ml -c 2")
            for stage in STAGES:
                run_two_jobs(slurm)
                agent.command = [sys.executable, "-c", FAILING_ONCE, stage, *usual[len(PROGRAM) :]]
                agent.start()
                injected = "RuntimeError: injected into " + stage.partition(":")[2].partition(".")[0]
                agent.wait_until(lambda injected=injected: injected in agent.log, stage)
                agent.kill()
            slurm.run(f"scancel {held}")
            runs = 2 * len(STAGES) + 1
            wait_until(lambda: len(sacct_runs(slurm)) == runs, "the last record")
            expected = sacct_seconds(slurm, "Account"), sacct_endings(slurm)

            agent.command = usual
            agent.start()
            agent.page(lambda page: counted(page) == expected, f"the totals {expected}", 120)
            each_once = {"slurm.job.started": runs, "slurm.job.ended": runs}
            agent.wait_until(lambda: events_by_name(receiver) == each_once, "the events")

            agent.kill()
            shutil.copy(backup, state)
            agent.start()
            assert counted(agent.page(lambda page: TIME in page.names, "the catch-up", 120)) == expected
