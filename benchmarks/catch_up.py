"""What it takes to catch up on 100,000 runs, through the real sacct and slurmdbd.

The runs are copies of the cluster's own records, written straight into its database, and spread over
one day. The agent's state is moved back by that day, as if the agent had been stopped for so long.
"""

import time
from pathlib import Path

from benchmarks.cluster import BusyCluster
from benchmarks.process import memory_mib, print_heading, print_row, readings, wait_for_readings
from otel_slurm.history.runs import Position
from otel_slurm.state.file import StateFile
from otel_slurm.state.tables import Tables
from tests.support.agent import RunningAgent

_RUNS, _DAY = 100_000, 86400
_FIRST_ID = 10_000_000
_COPIED = (
    "account, cpus_req, job_name, id_assoc, id_qos, id_user, id_group, het_job_id, het_job_offset, "
    "nodelist, nodes_alloc, `partition`, priority, timelimit, tres_alloc, tres_req"
)


def print_catch_up(cluster: BusyCluster, folder: Path, *flags: object) -> None:
    state = folder / "catch-up"
    flags = (*flags, "--log-level", "debug", "--interval", 5, "--state-dir", state)
    cluster.purge_finished_jobs()  # those of the churn would be caught up on as well
    print_heading("", "Readings", "Runs counted", "Peak MiB")
    for name in ("First start", "After a restart"):
        with RunningAgent(folder, *flags, env=cluster.env) as agent:
            wait_for_readings(agent, 3)
            _print_progress(name, agent)
            agent.terminate()
    gap_began = _move_back(state)
    try:
        _add_runs(cluster, gap_began)
        with RunningAgent(folder, *flags, env=cluster.env) as agent:
            while _runs_counted(agent) < _RUNS and readings(agent) < 300:
                wait_for_readings(agent, readings(agent) + 1)
            _print_progress("Catching up", agent)
    finally:
        cluster.sql(f"delete from lab_job_table where id_job >= {_FIRST_ID}")


def _runs_counted(agent: RunningAgent) -> int:
    return int(agent.page(seconds=300).total("slurm_job_endings_total", state="timeout") or 0)


def _print_progress(name: str, agent: RunningAgent) -> None:
    print_row([name, readings(agent), _runs_counted(agent), round(memory_mib(agent.process.pid, "VmHWM"))])


def _move_back(state: Path) -> int:
    began = int(time.time()) - _DAY - 3600
    file = StateFile(state)
    tables = Tables(file)
    positions = tables.open("position", str, Position)
    position = positions.rows["runs"]
    position.origin = position.accounted_until = position.horizon = began
    positions.put("runs", position)
    tables.save()
    file.close()
    return began


def _add_runs(cluster: BusyCluster, gap_began: int) -> None:
    """They all timed out, which no other job of the cluster does."""
    start = f"{gap_began} + n * {_DAY} div {_RUNS}"
    cluster.sql(
        "set sql_mode = ''; "  # so that the other columns are empty
        f"insert into lab_job_table (job_db_inx, id_job, state, time_submit, time_eligible, time_start, "
        f"time_end, {_COPIED}) select n, {_FIRST_ID} + n, 6, {start}, {start}, {start}, {start} + 60, "
        f"{_COPIED} from (select row_number() over () as n, {_COPIED} from lab_job_table, seq_1_to_100 "
        f"where state = 1 and job_name = 'busy' limit {_RUNS}) as copies"
    )
