from layout import board
from node_queries import filtered, of_nodes
from panels import BYTES, COUNT, RATIO, Column, graph, number, table
from queries import top, total

HELD = "slurm_node_queue_held"
USED = "slurm_node_queue_usage"
GPUS = "slurm_node_queue_gpu_count"
DEMAND = "slurm_pool_gpu_demand"
_RESOURCES = (("gpu", "GPUs", COUNT), ("cpu", "CPUs", COUNT), ("memory", "Memory", BYTES))
_OF_A_JOB = "job_id, user, queue, pool"


def used_share(resource):
    """Only where both are known: a node whose use is unknown is not a node that wastes."""
    used, held = (filtered(name, resource_type=resource) for name in (USED, HELD))
    if resource == "gpu":  # one account may hold whole GPUs and MIG instances on the same node
        return f"{of_nodes(USED, resource_type=resource)} / ({of_nodes(GPUS, state='busy|idle')} > 0)"
    place = "node, queue, pool, priority_class"
    known_used = f"max by ({place}) ({used}) and on ({place}) {held}"
    known_held = f"max by ({place}) ({held}) and on ({place}) {used}"
    return f"sum({known_used}) / (sum({known_held}) > 0)"


def idle_gpus(by=""):
    """0 where GPUs are measured and none is idle; absent where none is measured."""
    return f"{of_nodes(GPUS, by, state='idle')} or 0 * {of_nodes(GPUS, by, state='busy')}"


def idle_gpus_of_jobs():
    """Those still held, whose every sample in the last 15 minutes was 0."""
    utilization = filtered("slurm_node_job_gpu_utilization_ratio")
    each = f"max by (node, gpu_uuid, {_OF_A_JOB}) (max_over_time({utilization}[15m])) == 0"
    return f"count by ({_OF_A_JOB}) ({each} and on (node, gpu_uuid, job_id) {utilization})"


DASHBOARD = board(
    "slurm-waste",
    "Waste",
    "What jobs hold and do not use, beside what waits for it. Needs `otel-slurm node` on the compute nodes.",
    [
        number("GPUs held but idle", "A job has them, and their utilization is 0.", idle_gpus(), warn_from=1),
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
