from layout import board
from panels import DATE, RATIO, SECONDS, Column, graph, number, table
from queries import in_range, largest, share, total

NODES = "slurm_cluster_node_count"
IN_POOLS = "slurm_pool_node_count"


def as_date(name):
    return "1000 * " + largest(name, "reservation")  # Grafana's dates are in milliseconds


DASHBOARD = board(
    "slurm-nodes",
    "Nodes",
    "Which nodes are out of service, why, and for how long.",
    [
        number("Nodes", "All that are configured.", total(NODES)),
        number("In use", "Wholly or partly allocated.", total(NODES, state="allocated|mixed")),
        number("Idle", "Up, with no job.", total(NODES, state="idle")),
        number(
            "Powered down", "By power saving, or powering up.", total(NODES, state="powered_down|powering_up")
        ),
        number("Drained", "Or still draining.", total(NODES, state="drained|draining"), warn_from=1),
        number("Down", "Or not responding.", total(NODES, state="down|not_responding"), warn_from=1),
    ],
    [
        table(
            "Nodes to repair",
            "In the whole cluster.",
            Column("Out for", largest("slurm_node_fault_age_seconds", "node, state, reason"), SECONDS),
        ),
    ],
    "Reliability",
    [
        table(
            "Nodes that flap",
            "In the last 24 hours. An outage is one stretch of being down, drained or failing.",
            Column("Outages", total("slurm_node_outage_count", "node") + " > 0"),
        ),
        table(
            "Nodes on which jobs fail",
            "Since the node's last success. With one user, suspect the script; with several, the node.",
            Column("Users", total("slurm_node_failure_user_count", "node") + " > 0"),
            Column("Failures in a row", total("slurm_node_failure_streak", "node") + " > 0"),
        ),
        table(
            "Outages by partition",
            "Begun in the time range. A node in several partitions counts in each.",
            Column("Outages", in_range("slurm_pool_outages_total", "pool")),
        ),
    ],
    "Over time",
    [
        graph(
            "Nodes by state", "Each node is in one state.", {"{{state}}": total(NODES, "state")}, stacked=True
        ),
        graph(
            "CPUs out of service",
            "The part of each partition that is lost.",
            {
                "{{pool}}": share(
                    "slurm_pool_resource_amount", "pool", state="unavailable", resource_type="cpu"
                )
            },
            RATIO,
        ),
        graph(
            "State flags",
            "A node can have several. Many that stay completing point to a stuck epilog or file system.",
            {"{{flag}}": total("slurm_cluster_node_flag_count", "flag")},
        ),
    ],
    "Partitions and reservations",
    [
        table(
            "Nodes of each partition",
            "The setting node_types splits a partition by its nodes' features.",
            Column("Nodes", total(IN_POOLS, "pool, node_type")),
            Column("In use", total(IN_POOLS, "pool, node_type", state="allocated|mixed")),
            Column("Idle", total(IN_POOLS, "pool, node_type", state="idle")),
            Column("Drained", total(IN_POOLS, "pool, node_type", state="drained|draining")),
            Column("Down", total(IN_POOLS, "pool, node_type", state="down|not_responding")),
        ),
        table(
            "Reservations",
            "Active and upcoming. Jobs that would run into one do not start.",
            Column("Nodes", total("slurm_reservation_node_count", "reservation")),
            Column("Start", as_date("slurm_reservation_start_time_seconds"), DATE),
            Column("End", as_date("slurm_reservation_end_time_seconds"), DATE),
        ),
    ],
)
