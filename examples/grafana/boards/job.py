from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as models
from layout import board
from node_queries import of_job, rate_of_job
from panels import BYTES, DATASOURCE, RATIO, Column, graph, number, table

CPU_TIME = "slurm_node_job_cpu_time_seconds_total"
CPUS = "slurm_node_job_cpu_limit"
MEMORY = "slurm_node_job_memory_usage_bytes"
MEMORY_LIMIT = "slurm_node_job_memory_limit_bytes"
GPUS = "slurm_node_job_gpu_info"
GPU_UTILIZATION = "slurm_node_job_gpu_utilization_ratio"
WATTS = "watt"

_JOB = (
    dashboard.QueryVariable("jobid")
    .label("Job")
    .description("The id of scontrol's JobId; each task of an array has its own.")
    .datasource(DATASOURCE)
    .query(f'label_values({CPU_TIME}{{cluster="$cluster"}}, job_id)')
    .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    .sort(models.VariableSort.NUMERICAL_DESC)
)

DASHBOARD = board(
    "slurm-job",
    "One job",
    "What one job holds and really uses. Needs `otel-slurm node` on the compute nodes.",
    [
        number("CPUs held", "On all its nodes.", of_job(CPUS)),
        number(
            "CPU efficiency",
            "CPUs kept busy, of those held.",
            f"{rate_of_job(CPU_TIME)} / {of_job(CPUS)}",
            RATIO,
        ),
        number(
            "Memory efficiency",
            "Memory in use now, of the limit.",
            f"{of_job(MEMORY)} / {of_job(MEMORY_LIMIT)}",
            RATIO,
        ),
        number("GPUs held", "And MIG instances.", of_job(GPUS)),
        number("GPU utilization", "The mean of its GPUs.", of_job(GPU_UTILIZATION, operator="avg"), RATIO),
        number(
            "OOM kills",
            "Processes killed for lack of memory.",
            of_job("slurm_node_job_oom_kills_total"),
            warn_from=1,
        ),
    ],
    "CPU and memory",
    [
        graph("CPUs", "On all its nodes.", {"used": rate_of_job(CPU_TIME), "held": of_job(CPUS)}),
        graph(
            "Memory",
            "On all its nodes. The kernel frees cache before it kills anything.",
            {
                "used": of_job(MEMORY),
                "cache": of_job("slurm_node_job_memory_cache_bytes"),
                "limit": of_job(MEMORY_LIMIT),
            },
            BYTES,
        ),
    ],
    [
        table(
            "Nodes",
            "A node that does less than the others shows here.",
            Column("CPUs used", rate_of_job(CPU_TIME, "node, user, queue, pool")),
            Column("CPUs held", of_job(CPUS, "node, user, queue, pool")),
            Column("Memory", of_job(MEMORY, "node, user, queue, pool"), BYTES),
            Column(
                "Peak, with cache",
                of_job("slurm_node_job_memory_peak_bytes", "node, user, queue, pool"),
                BYTES,
            ),
            Column("Limit", of_job(MEMORY_LIMIT, "node, user, queue, pool"), BYTES),
        ),
    ],
    "GPUs",
    [
        graph(
            "Utilization",
            "The part of the time in which a kernel ran. Unknown for MIG and shared GPUs.",
            {"{{node}} {{gpu_uuid}}": of_job(GPU_UTILIZATION, "node, gpu_uuid")},
            RATIO,
        ),
        graph(
            "GPU memory",
            "In use on each GPU.",
            {"{{node}} {{gpu_uuid}}": of_job("slurm_node_job_gpu_memory_usage_bytes", "node, gpu_uuid")},
            BYTES,
        ),
        graph(
            "Power",
            "Of each GPU that the job has to itself.",
            {
                "{{node}} {{gpu_uuid}}": rate_of_job(
                    "slurm_node_job_gpu_energy_joules_total", "node, gpu_uuid"
                )
            },
            WATTS,
        ),
    ],
).with_variable(_JOB)
