from layout import board
from panels import RATIO, SECONDS, Column, graph, number, table
from queries import largest, share, top, total

GPUS = "slurm_cluster_gpu_amount"
OF_JOBS = "slurm_job_gpu_amount"
LARGEST_FIT = largest("slurm_pool_idle_max", "pool, gpu_type", resource_type="gpu")

DASHBOARD = board(
    "slurm-gpus",
    "GPUs",
    "Who holds the GPUs, who waits for them, and which are wasted.",
    [
        number("GPUs", "All that are configured.", total(GPUS)),
        number(
            "Allocated",
            "Held by jobs. Slurm does not know how busy they are.",
            share(GPUS, state="allocated"),
            RATIO,
        ),
        number("Idle", "A job could have these now.", total(GPUS, state="idle")),
        number(
            "Stranded",
            "Free, but their node has no free CPU or memory.",
            total(GPUS, state="stranded"),
            warn_from=1,
        ),
        number(
            "Unavailable", "On nodes that are out of service.", total(GPUS, state="unavailable"), warn_from=1
        ),
        number("Requested", "By all pending jobs, held ones too.", total(OF_JOBS, state="pending")),
    ],
    "Supply",
    [
        graph("GPUs by state", "In the whole cluster.", {"{{state}}": total(GPUS, "state")}, stacked=True),
        graph(
            "Allocated, by type",
            "The part of each type that jobs hold.",
            {"{{gpu_type}}": share(GPUS, "gpu_type", state="allocated")},
            RATIO,
        ),
    ],
    [
        table(
            "Partitions and types",
            'A GPU in several partitions counts in each. The type "any" is a request that names none.',
            Column("GPUs", total("slurm_pool_gpu_amount", "pool, gpu_type")),
            *(
                Column(state.title(), total("slurm_pool_gpu_amount", "pool, gpu_type", state=state))
                for state in ("allocated", "idle", "stranded", "unavailable")
            ),
            Column("Wanted now", total("slurm_pool_gpu_demand", "pool, gpu_type", cause="capacity")),
        ),
    ],
    "Fragmentation",
    [
        table(
            "Largest job that fits",
            'Idle GPUs on different nodes are of no use to a one-node job. "any" names no type.',
            Column("GPUs on one node", LARGEST_FIT),
            Column("Idle GPUs", total("slurm_pool_gpu_amount", "pool, gpu_type", state="idle")),
        ),
        table(
            "Blocks of idle GPUs",
            "Nodes that have exactly `size` idle GPUs of the type.",
            Column("Nodes", total("slurm_pool_gpu_block_count", "pool, gpu_type, size") + " > 0"),
        ),
        graph(
            "Most idle GPUs on one node",
            "Low while many GPUs are idle: small jobs are spread over the nodes.",
            {"{{pool}} {{gpu_type}}": LARGEST_FIT},
        ),
    ],
    "Demand",
    [
        graph(
            "GPUs in use, by account",
            "The ten largest at each moment.",
            {"{{queue}}": top(total(OF_JOBS, "queue", state="running"))},
            stacked=True,
        ),
        graph(
            "GPUs requested, by account",
            "Of pending jobs; the ten largest at each moment.",
            {"{{queue}}": top(total(OF_JOBS, "queue", state="pending"))},
            stacked=True,
        ),
    ],
    [
        graph(
            "GPUs wanted, by type",
            "By jobs that only lack capacity: what more hardware would serve.",
            {"{{pool}} {{gpu_type}}": total("slurm_pool_gpu_demand", "pool, gpu_type", cause="capacity")},
        ),
        graph(
            "Wait of GPU jobs",
            "Of those that wait for capacity now, since they became eligible.",
            {
                "{{pool}} {{statistic}}": largest(
                    "slurm_pool_wait_age_seconds",
                    "pool, statistic",
                    cause="capacity",
                    resource_type="gpu",
                    statistic="median|max",
                )
            },
            SECONDS,
        ),
    ],
)
