from layout import board
from node_queries import filtered, hours_of, of_nodes, once
from panels import BYTES, COUNT, HOURS, RATIO, Column, graph, number, table
from queries import STEP, top, total

HELD = "slurm_node_queue_held"
USED = "slurm_node_queue_usage"
GPUS = "slurm_node_queue_gpu_count"
ALL_GPUS = "slurm_node_gpu_count"
SLURMS_GPUS = "slurm_cluster_gpu_amount"
CPU_TIME = "slurm_node_job_cpu_time_seconds_total"
CPUS = "slurm_node_job_cpu_limit"
UTILIZATION = "slurm_node_job_gpu_utilization_ratio"
DEMAND = "slurm_pool_gpu_demand"
_RESOURCES = (("gpu", "GPUs", COUNT), ("cpu", "CPUs", COUNT), ("memory", "Memory", BYTES))
_PLACE = "node, queue, pool, priority_class"
_OF_A_JOB = "job_id, user, queue, pool"


def used_share(resource):
    """Only where both are known: a node whose use is unknown is not a node that wastes."""
    used, held = (filtered(name, resource_type=resource) for name in (USED, HELD))
    if resource == "gpu":  # one account may hold whole GPUs and MIG instances on the same node
        return f"{of_nodes(USED, resource_type=resource)} / ({of_nodes(GPUS, state='busy|idle')} > 0)"
    known_used = f"max by ({_PLACE}) ({used}) and on ({_PLACE}) {held}"
    known_held = f"max by ({_PLACE}) ({held}) and on ({_PLACE}) {used}"
    return f"sum({known_used}) / (sum({known_held}) > 0)"


def idle_gpus(by=""):
    """0 where GPUs are measured and none is idle; absent where none is measured."""
    return f"{of_nodes(GPUS, by, state='idle')} or 0 * {of_nodes(GPUS, by, state='busy')}"


def all_idle_gpus():
    """Allocated less busy, which also has the GPUs of jobs that are not identified.

    A GPU that no agent measures is not taken for idle. Where the variables leave some job out, only the
    chosen jobs' own count remains.
    """
    unseen = f"clamp_min({total(SLURMS_GPUS, state='!unavailable')} - {of_nodes(ALL_GPUS)}, 0)"
    not_idle = f"{of_nodes(ALL_GPUS, state='busy|unknown')} - {unseen}"
    left_out = f'{HELD}{{cluster="$cluster"}} unless {filtered(HELD)}'
    by_slurm = f"{total(SLURMS_GPUS, state='allocated')} - {not_idle} > 0 unless count({left_out})"
    return f'max(label_replace({by_slurm}, "of", "slurm", "", "") or ({idle_gpus()}))'


def unused_by_account(resource):
    """Where both the use and what is held are known."""
    held = (
        of_nodes(GPUS, _PLACE, state="busy|idle")
        if resource == "gpu"
        else of_nodes(HELD, _PLACE, resource_type=resource)
    )
    used = of_nodes(USED, _PLACE, resource_type=resource)
    return f"sum by (queue) ({held} - {used})"


def unused_by_user(resource):
    if resource == "gpu":
        is_held = f"{filtered('slurm_node_job_gpu_info')} == 1"
        unused = f"(1 - {once(UTILIZATION, filtered(UTILIZATION))}) and on (node, job_id, gpu_uuid) {is_held}"
    else:
        unused = f"{once(CPUS, filtered(CPUS))} - {once(CPU_TIME, f'irate({filtered(CPU_TIME)}[{STEP}])')}"
    return f"sum by (user) ({unused})"


def ranking(title, description, unused):
    columns = (Column(f"{kind.upper()}-hours", hours_of(unused(kind)), HOURS) for kind in ("gpu", "cpu"))
    return table(title, description, *columns)


def idle_gpus_of_jobs():
    """Those still held, whose every sample in the last 15 minutes was 0."""
    utilization = filtered(UTILIZATION)
    each = f"max by (node, gpu_uuid, {_OF_A_JOB}) (max_over_time({utilization}[15m])) == 0"
    return f"count by ({_OF_A_JOB}) ({each} and on (node, gpu_uuid, job_id) {utilization})"


DASHBOARD = board(
    "slurm-waste",
    "Waste",
    "What jobs hold and do not use, beside what waits for it. Needs `otel-slurm node` on the compute nodes.",
    [
        number(
            "GPUs held but idle",
            "Allocated, and without work since the last reading.",
            all_idle_gpus(),
            warn_from=1,
        ),
        number(
            "GPUs wanted now",
            "By jobs that only lack capacity. One that may run in several partitions counts in each.",
            total(DEMAND, cause="capacity"),
        ),
        *(
            number(f"{title} used", "Of what jobs hold, where the use is known.", used_share(resource), RATIO)
            for resource, title, _ in _RESOURCES
        ),
        number(
            "Nodes reporting",
            "Node agents that can read their cgroups. Other nodes are missing from this dashboard.",
            'sum(max by (instance) (slurm_agent_source_up{cluster="$cluster", source="cgroups"}))',
        ),
    ],
    "Idle GPUs",
    [
        graph(
            "Held but idle, and wanted, by partition",
            "Where both are above 0, jobs wait for GPUs that others hold and do not use.",
            {"{{pool}} idle": idle_gpus("pool"), "{{pool}} wanted": total(DEMAND, "pool", cause="capacity")},
        ),
        table(
            "Jobs with idle GPUs",
            "No work in the last 15 minutes, or since the job began. Needs the family node_jobs.",
            Column("Idle GPUs", idle_gpus_of_jobs()),
        ),
    ],
    "Hours wasted in the time range",
    [
        ranking("Hours wasted, by user", "Held and not used. Needs the family node_jobs.", unused_by_user),
        ranking("Hours wasted, by account", "Held and not used, where the use is known.", unused_by_account),
    ],
    "Held and used",
    [
        graph(
            title,
            "By all the jobs on the nodes that report.",
            {"held": of_nodes(HELD, resource_type=resource), "used": of_nodes(USED, resource_type=resource)},
            unit,
        )
        for resource, title, unit in _RESOURCES
    ],
    [
        graph(
            "Idle GPUs, by account",
            "The ten largest at each moment.",
            {"{{queue}}": top(of_nodes(GPUS, "queue", state="idle"))},
            stacked=True,
        ),
    ],
    [
        table(
            "Accounts",
            "Used GPUs are their utilization added up; that of MIG instances and shared GPUs is unknown.",
            *(
                Column(f"{title} {word}", of_nodes(name, "queue", resource_type=resource), unit)
                for resource, title, unit in _RESOURCES
                for word, name in (("held", HELD), ("used", USED))
            ),
        ),
    ],
)
