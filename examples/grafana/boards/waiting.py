from layout import board
from panels import SECONDS, Column, graph, number, table
from queries import bucket_quantile, largest, quantile, series, top, total

PENDING = "slurm_job_pending_count"
WAIT = "slurm_pool_wait_age_seconds"

DASHBOARD = board(
    "slurm-waiting",
    "Why jobs wait",
    "Whether jobs wait for hardware, for a limit, or for their own reasons.",
    [
        number("For capacity", "More or freer hardware would start these.", total(PENDING, cause="capacity")),
        number(
            "For a limit",
            "A limit of their account, QOS or partition holds these back.",
            total(PENDING, cause="limit"),
        ),
        number(
            "Not ready to run",
            "Held, deferred, or waiting for another job.",
            total(PENDING, cause="held|deferred|dependency"),
        ),
        number(
            "Longest wait for capacity",
            "Since the job became eligible, in any account.",
            largest(WAIT, cause="capacity", resource_type="cpu", statistic="max"),
            SECONDS,
            warn_from=86400,
        ),
    ],
    "Why",
    [
        graph(
            "Pending jobs by cause",
            "Each job counts once.",
            {"{{cause}}": total(PENDING, "cause")},
            stacked=True,
        ),
        graph(
            "Pending jobs by Slurm's reason",
            "The ten most common at each moment.",
            {"{{reason}}": top(total(PENDING, "reason"))},
            stacked=True,
        ),
    ],
    [
        table(
            "Who waits for what",
            "Filter by a column to answer a user's ticket.",
            Column("Jobs", total(PENDING, "queue, pool, priority_class, cause, reason") + " > 0"),
        ),
    ],
    "Is the hardware there?",
    [
        graph(
            "CPUs wanted and idle",
            "Both high at once: jobs do not fit the idle nodes, or nodes are kept for a large job.",
            {
                "{{pool}} wanted": total("slurm_pool_demand", "pool", cause="capacity", resource_type="cpu"),
                "{{pool}} idle": total(
                    "slurm_pool_resource_amount", "pool", state="idle", resource_type="cpu"
                ),
            },
        ),
        graph(
            "Free CPUs that no job can have",
            "Stranded by full memory, reserved, powered down or out of service.",
            {
                "{{pool}} {{state}}": total(
                    "slurm_pool_resource_amount",
                    "pool, state",
                    state="stranded|reserved|powered_down|unavailable",
                    resource_type="cpu",
                )
                + " > 0"
            },
        ),
    ],
    "How long",
    [
        graph(
            "Longest wait now",
            "Since the job became eligible. Held and dependent jobs are left out.",
            {"{{pool}} {{cause}}": largest(WAIT, "pool, cause", resource_type="cpu", statistic="max")},
            SECONDS,
        ),
        graph(
            "Wait of jobs that started",
            "From eligible to started, over the hour before; estimated from buckets.",
            {
                "{{pool}} median": quantile(0.5, "slurm_job_wait_duration_seconds", "pool"),
                "{{pool}} 90%": quantile(0.9, "slurm_job_wait_duration_seconds", "pool"),
            },
            SECONDS,
        ),
    ],
    [
        table(
            "Age of pending jobs",
            "Since submission, held jobs too. The median is estimated from buckets.",
            Column(
                "Oldest", largest("slurm_job_pending_age_seconds", "queue, pool", statistic="max"), SECONDS
            ),
            Column(
                "Median", bucket_quantile(0.5, series("slurm_job_pending_age_bucket"), "queue, pool"), SECONDS
            ),
            Column(
                "Last expected start in",
                largest("slurm_job_start_delay_seconds", "queue, pool", statistic="max"),
                SECONDS,
            ),
        ),
    ],
)
