"""What it takes to catch up on 100,000 runs, through the real sacct and slurmdbd.

The runs are copies of the cluster's own records, written straight into its database, and spread over
one day. The agent's state is moved back by that day, as if the agent had been stopped for so long.
"""

import time
from pathlib import Path

from benchmarks.cluster import BusyCluster
from benchmarks.process import cpu_seconds, memory_mib, print_heading, print_row, wait_for_readings
from otel_slurm.history.position import Position
from otel_slurm.state.file import StateFile
from otel_slurm.state.tables import Tables
from tests.support.agent import RunningAgent

_RUNS, _DAY = 100_000, 86400
_FIRST_ID = 10_000_000
_MOST_READINGS = 30
# By default the rows that are only read would be locked too, and slurmdbd ends if it waits long for one.
_FEW_LOCKS = "set session transaction isolation level read committed"
_COPIED = (
    "account, cpus_req, job_name, id_assoc, id_qos, id_user, id_group, het_job_id, het_job_offset, "
    "nodelist, nodes_alloc, `partition`, priority, timelimit, tres_alloc, tres_req"
)


def print_catch_up(cluster: BusyCluster, folder: Path, *flags: object) -> None:
    state = folder / "catch-up"
    flags = (*flags, "--log-level", "debug", "--state-dir", state)
    with RunningAgent(folder, *flags, "--interval", 5, env=cluster.env) as agent:
        wait_for_readings(agent, 2)
        agent.terminate()
    gap_began = _move_back(state)
    try:
        _add_runs(cluster, gap_began)
        print_heading("After reading", "Seconds", "Counters", "Runs shown", "CPU s so far", "Peak MiB")
        with RunningAgent(folder, *flags, env=cluster.env) as agent:
            _follow(agent)
    finally:
        cluster.sql(f"{_FEW_LOCKS}; delete from lab_job_table where id_job >= {_FIRST_ID}")


def _follow(agent: RunningAgent) -> None:
    """Prints a row for each reading, until the counters show every run."""
    pid, began = agent.process.pid, time.monotonic()
    for reading in range(1, _MOST_READINGS + 1):
        wait_for_readings(agent, reading)
        seconds, page = round(time.monotonic() - began), agent.page()
        is_behind = page.total("slurm_agent_source_incomplete", reason="catching_up")
        runs = int(page.total("slurm_job_endings_total", state="timeout") or 0)
        used = cpu_seconds(pid), round(memory_mib(pid, "VmHWM"))
        print_row([reading, seconds, "withheld" if is_behind else "published", runs, *used])
        if runs >= _RUNS:
            return
    raise SystemExit(f"the agent has not caught up after {_MOST_READINGS} readings")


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
        f"{_FEW_LOCKS}; set sql_mode = ''; "  # so that the other columns are empty
        f"insert into lab_job_table (job_db_inx, id_job, state, time_submit, time_eligible, time_start, "
        f"time_end, {_COPIED}) select n, {_FIRST_ID} + n, 6, {start}, {start}, {start}, {start} + 60, "
        f"{_COPIED} from (select row_number() over () as n, {_COPIED} from lab_job_table, seq_1_to_100 "
        f"where state = 1 and job_name = 'busy' limit {_RUNS}) as copies"
    )
