from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as models
from layout import board
from node_queries import job_series, of_job, of_jobs_life, once, over_range, rate_of_job
from panels import BYTES, DATASOURCE, RATIO, SECONDS, Column, graph, number, table
from queries import STEP

CPU_TIME = "slurm_node_job_cpu_time_seconds_total"
CPUS = "slurm_node_job_cpu_limit"
MEMORY = "slurm_node_job_memory_usage_bytes"
MEMORY_PEAK = "slurm_node_job_memory_usage_peak_bytes"
OOM_KILLS = "slurm_node_job_oom_kills_total"
MEMORY_LIMIT = "slurm_node_job_memory_limit_bytes"
GPUS = "slurm_node_job_gpu_info"
GPU_UTILIZATION = "slurm_node_job_gpu_utilization_ratio"
GPU_BUSY = "slurm_node_job_gpu_busy_time_seconds_total"
GPU_MEASURED = "slurm_node_job_gpu_measured_time_seconds_total"
WATTS = "watt"
_ROW = "node, user, queue, pool"

_JOB = (
    dashboard.QueryVariable("jobid")
    .label("Job")
    .description("The id of scontrol's JobId; each task of an array has its own.")
    .datasource(DATASOURCE)
    .query(f'label_values({CPU_TIME}{{cluster="$cluster"}}, job_id)')
    .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    .sort(models.VariableSort.NUMERICAL_DESC)
)


def largest(name, by=""):
    return of_jobs_life("max_over_time", name, by)


def latest(name, by=""):
    return of_jobs_life("last_over_time", name, by)


def cpu_steps(which):
    """CPUs used or held, added up over the steps at which both are known. rate() would thin out the ends."""
    used, held = once(CPU_TIME, f"irate({job_series(CPU_TIME)}[{STEP}])"), once(CPUS, job_series(CPUS))
    return over_range("sum_over_time", f"{used} and {held}" if which == "used" else f"{held} and {used}")


def oom_kills():
    """A count that is missing from the job's last reading is unknown, and not the 0 before it."""
    kills = of_jobs_life("max_over_time", OOM_KILLS)
    known, readings = (of_jobs_life("count_over_time", name) for name in (OOM_KILLS, CPU_TIME))
    return f"{kills} > 0 or ({kills} and {known} >= {readings})"


DASHBOARD = board(
    "slurm-job",
    "One job",
    "What one job, running or ended, held and used. Needs `otel-slurm node` on the compute nodes.",
    [
        number("CPUs held", "On all its nodes.", over_range("max_over_time", of_job(CPUS))),
        number(
            "CPU efficiency",
            "CPUs kept busy, of those held, in the time range. It takes two readings of the job.",
            f"sum({cpu_steps('used')}) / sum({cpu_steps('held')})",
            RATIO,
        ),
        number(
            "Memory efficiency",
            "The most memory in use, of the limit.",
            f"{largest(MEMORY_PEAK)} / {largest(MEMORY_LIMIT)}",
            RATIO,
        ),
        number(
            "GPUs held", "And MIG instances.", over_range("max_over_time", of_job(GPUS, operator="count"))
        ),
        number(
            "GPU utilization",
            "The mean of its GPUs, since the job or the node's agent started.",
            f"{latest(GPU_BUSY)} / ({latest(GPU_MEASURED)} > 0)",
            RATIO,
        ),
        number("OOM kills", "Processes killed for lack of memory.", oom_kills(), warn_from=1),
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
            Column("CPU time", latest(CPU_TIME, _ROW), SECONDS),
            Column("CPUs held", largest(CPUS, _ROW)),
            Column("Most memory", largest(MEMORY_PEAK, _ROW), BYTES),
            Column("Peak, with cache", largest("slurm_node_job_memory_peak_bytes", _ROW), BYTES),
            Column("Limit", largest(MEMORY_LIMIT, _ROW), BYTES),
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
