"""The scheduler's statistics that the model keeps, under slurmrestd's names."""

from collections.abc import Mapping

from otel_slurm.model.scheduler import RpcTotal

GENERAL = {
    "Server thread count": "server_thread_count",
    "Agent queue size": "agent_queue_size",
    "Agent count": "agent_count",
    "Agent thread count": "agent_thread_count",
    "DBD Agent queue size": "dbd_agent_queue_size",
    "Jobs submitted": "jobs_submitted",
    "Jobs pending": "jobs_pending",
    "Jobs running": "jobs_running",
}
MAIN = {
    "Last cycle": "schedule_cycle_last",
    "Max cycle": "schedule_cycle_max",
    "Total cycles": "schedule_cycle_total",
    "Mean cycle": "schedule_cycle_mean",
    "Mean depth cycle": "schedule_cycle_mean_depth",
    "Cycles per minute": "schedule_cycle_per_minute",
    "Last queue length": "schedule_queue_length",
}
BACKFILL = {
    "Total backfilled jobs (since last slurm start)": "bf_backfilled_jobs",
    "Total backfilled jobs (since last stats cycle start)": "bf_last_backfilled_jobs",
    "Total backfilled heterogeneous job components": "bf_backfilled_het_jobs",
    "Total cycles": "bf_cycle_counter",
    "Last cycle": "bf_cycle_last",
    "Max cycle": "bf_cycle_max",
    "Mean cycle": "bf_cycle_mean",
    "Last depth cycle": "bf_last_depth",
    "Last depth cycle (try sched)": "bf_last_depth_try",
    "Depth Mean": "bf_depth_mean",
    "Depth Mean (try depth)": "bf_depth_mean_try",
    "Last queue length": "bf_queue_len",
    "Queue length mean": "bf_queue_len_mean",
    "Last table size": "bf_table_size",
    "Mean table size": "bf_table_size_mean",
}
STATS = (*GENERAL.values(), *MAIN.values(), *BACKFILL.values())


def without_undefined(stats: Mapping[str, int]) -> dict[str, int]:
    """Drops the statistics that have no value yet.

    Before a scheduler's first cycle, Slurm gives 0 for its means and cycle times.
    """
    idle = tuple(
        prefix
        for prefix, cycles in (("schedule_", "schedule_cycle_total"), ("bf_", "bf_cycle_counter"))
        if not stats.get(cycles)
    )
    return {
        key: value
        for key, value in stats.items()
        if not (key.startswith(idle) and ("mean" in key or key.endswith(("_cycle_last", "_cycle_max"))))
    }


def add_rpc_total(table: dict[str, RpcTotal], name: str, total: RpcTotal) -> None:
    """Rows can share a name: every uid that Slurm cannot look up is "nobody"."""
    calls, microseconds = table.get(name, (0, 0))
    table[name] = RpcTotal(calls + total.calls, microseconds + total.microseconds)
