"""Each event's name and attributes, from which the reference is generated."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class DeclaredEvent:
    name: str
    severity: str  # in words, for the reference
    description: str
    attributes: Mapping[str, str]  # each with its meaning


OF_EVERY_EVENT = {
    "cluster": "As in the metrics",
    "event": "The event's name, for backends that drop the record's own",
    "event_id": "The same each time this event is sent, by any agent",
    "happened_at": "Only if the agent learnt of it a week late: when it happened, in Unix seconds",
}
JOB_STARTED = DeclaredEvent(
    "slurm.job.started",
    "INFO",
    "A run began. A requeued job has one for each run.",
    {
        "job_id": "Each task of an array has its own, as in sacct's JobIDRaw",
        "array_job_id": "The 7 of 7_3",
        "array_task_id": "The 3 of 7_3",
        "job_name": "Only with `job_names`",
        "queue": "As in the metrics: the account, by default",
        "pool": "The partition",
        "priority_class": "The QOS",
        "user": "The job's owner",
        "nodes": "A host list, such as `gpu[01-04]`",
        "restarts": "Times the job was requeued before this run",
        "cpus": "CPUs held",
        "memory_bytes": "Memory held",
        "gpus": "GPUs held",
        "gpu_type": "Their type; several are joined by commas",
        "time_limit_seconds": "Absent if there is none",
        "submit_time": "In Unix seconds. Slurm sets it anew when it requeues the job",
        "wait_seconds": "From eligible to started",
    },
)
JOB_ENDED = DeclaredEvent(
    "slurm.job.ended",
    "ERROR for `node_fail` and `boot_fail`; WARN for `failed`, `timeout`, `out_of_memory` and `deadline`; "
    "otherwise INFO",
    "A run ended, also by a requeue or a resize; or a job was cancelled before it ran.",
    {
        **JOB_STARTED.attributes,
        "state": "sacct's, in lower case",
        "exit_code": "The first number of sacct's ExitCode",
        "signal": "The second, if it is not 0. For `out_of_memory` it is Slurm's own 125",
        "run_seconds": "Without time suspended",
        "failed_node": "The node whose failure ended the run; several are joined by commas",
        "cancelled_by": "The user who cancelled it, from accounting",
        "cpu_used_seconds": "CPU time of all steps, from accounting",
        "memory_peak_bytes": "The most that steps used together, from accounting",
        "gpu_utilization_peak": "The highest sample of any task, in percent of one GPU, from accounting. "
        "Absent where Slurm measured nothing",
        "gpu_memory_peak_bytes": "The most that steps had on their GPUs together, from accounting",
        "energy_joules": "From accounting; true only for jobs that have whole nodes",
        "tasks": "How many pending tasks of an array were cancelled as one, if more than one",
    },
)
OUTAGE_STARTED = DeclaredEvent(
    "slurm.node.outage.started",
    "WARN",
    "A node went down, or was drained.",
    {
        "node": "Its name",
        "state": "`down`, `drained` or `draining`, when the outage began",
        "reason": "The text that was set with the state",
        "set_by": "The user who set it, from accounting",
    },
)
OUTAGE_ENDED = DeclaredEvent(
    "slurm.node.outage.ended",
    "INFO",
    "The node is back in service.",
    {**OUTAGE_STARTED.attributes, "outage_seconds": "How long the outage lasted"},
)
NODE_JOB_ENDED = DeclaredEvent(
    "slurm.node.job.ended",
    "WARN after an OOM kill; otherwise INFO",
    "The agent on a compute node reports what a run used on that node.",
    {
        "node": "Its name",
        **{
            name: JOB_STARTED.attributes[name]
            for name in ("job_id", "user", "queue", "pool", "priority_class")
        },
        "run_seconds": "Accurate to a few seconds. Time suspended is left out, to within 30 seconds",
        "cpu_used_seconds": "CPU time of all its processes, up to the last sample",
        "memory_peak_bytes": "The largest sample, without cache",
        "oom_kills": "Processes that the kernel killed for lack of memory",
        "gpus": "GPUs and MIG instances that it held or used",
        "gpu_busy_seconds": "Utilization summed over time and over its GPUs. Absent for MIG and shared GPUs",
        "gpu_memory_peak_bytes": "The largest sample of its fullest GPU",
        "gpu_energy_joules": "Of all its GPUs. Absent for MIG and shared GPUs",
    },
)
EVENTS = (JOB_STARTED, JOB_ENDED, OUTAGE_STARTED, OUTAGE_ENDED, NODE_JOB_ENDED)
