from layout import board
from panels import BYTES, RATIO, Column, graph, table
from queries import by_branch, in_range, largest, share, top, total

HELD = "slurm_job_resource_amount"
FAILURES = "failed|timeout|out_of_memory|node_fail"
USAGE = largest("slurm_queue_usage_ratio", "queue, parent", queue="!root")
SHARE = largest("slurm_queue_share_ratio", "queue, parent", queue="!root")
LEVEL = largest("slurm_queue_fairshare_level", "queue, parent", queue="!root")


def limit_columns(owner):
    key = f"{owner}, limit, resource_type, gpu_type"
    used, allowed = largest(f"slurm_{owner}_limit_usage", key), largest(f"slurm_{owner}_limit", key)
    return (
        Column("Full", f"{used} / ({allowed} > 0)", RATIO),
        Column("In use", used),
        Column("Allowed", allowed),
    )


FULL, IN_USE, ALLOWED = limit_columns("queue")
# These series outlast the detail when the series budget is short.
RESOURCES, JOBS = "slurm_queue_resource_amount", "slurm_queue_job_count"
OF_ACCOUNTS = (
    Column("CPUs", total(RESOURCES, "queue", state="running", resource_type="cpu")),
    Column("GPUs", total(RESOURCES, "queue", state="running", resource_type="gpu")),
    Column("Memory", total(RESOURCES, "queue", state="running", resource_type="memory"), BYTES),
    Column("Running jobs", total(JOBS, "queue", state="running")),
    Column("Pending jobs", total(JOBS, "queue", state="pending")),
    Column("CPUs requested", total(RESOURCES, "queue", state="pending", resource_type="cpu")),
)


DASHBOARD = board(
    "slurm-queues",
    "Accounts, fair share and limits",
    "What each account uses, against its share and its limits.",
    [
        table(
            "Accounts",
            'In all partitions. Small accounts are added up as "(other)" when the series budget is short.',
            *OF_ACCOUNTS,
        ),
        table(
            "Branches",
            "Each account that has others below it, with all of them, in all partitions. Needs accounting.",
            *(column._replace(query=by_branch(column.query)) for column in OF_ACCOUNTS),
        ),
    ],
    [
        graph(
            "CPUs in use",
            "The ten largest accounts at each moment.",
            {"{{queue}}": top(total(HELD, "queue", state="running", resource_type="cpu"))},
            stacked=True,
        ),
        table(
            "How jobs ended",
            "In the time range. Failed takes in time limits, lack of memory and node failures.",
            Column("Ended", in_range("slurm_job_endings_total", "queue")),
            Column("Failed", in_range("slurm_job_endings_total", "queue", state=FAILURES)),
            Column("Requeued", in_range("slurm_job_requeues_total", "queue")),
        ),
    ],
    "Fair share",
    [
        table(
            "Share and usage",
            "As sshare shows them. With a level below 1, the account has had more than its share.",
            Column("Usage", USAGE, RATIO),
            Column("Share", SHARE, RATIO),
            Column("Level", LEVEL),
        ),
        graph(
            "Usage over share",
            "Above 100%, the account's jobs lose priority. The ten highest at each moment.",
            {"{{queue}}": top(f"{USAGE} / ({SHARE} > 0)")},
            RATIO,
        ),
    ],
    "Limits",
    [
        table(
            "Limits of accounts",
            "Only those that are set. Memory is in bytes, and time in seconds.",
            FULL,
            IN_USE,
            ALLOWED,
        ),
        table(
            "Limits of QOS",
            "For a limit per user or per account, the usage is the largest one's.",
            *limit_columns("priority_class"),
        ),
    ],
    [
        graph(
            "Fullest limits of accounts",
            "At 100%, the account's further jobs wait.",
            {"{{queue}} {{limit}} {{resource_type}} {{gpu_type}}": top(FULL.query)},
            RATIO,
        ),
        graph(
            "Jobs that a limit holds back",
            "By account and Slurm's reason.",
            {"{{queue}} {{reason}}": top(total("slurm_job_pending_count", "queue, reason", cause="limit"))},
            stacked=True,
        ),
        graph(
            "Licences in use",
            "The part of each licence that jobs hold.",
            {"{{license}}": share("slurm_license_count", "license", state="used")},
            RATIO,
        ),
    ],
)
