"""otel-slurm inventory"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from otel_slurm.cli.one_reading import essential_error, read_once
from otel_slurm.cli.options import only_cluster, with_config
from otel_slurm.config import Config
from otel_slurm.explain.waiting import expected_start
from otel_slurm.model.node_states import has_jobs, is_available, node_state
from otel_slurm.model.nodes import Node
from otel_slurm.model.snapshot import ESSENTIAL, Snapshot
from otel_slurm.runtime.opening import open_for_one_reading
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.support.errors import AgentError
from otel_slurm.support.grouping import group_by
from otel_slurm.view.cluster import ClusterView
from otel_slurm.view.cohorts import Cohort

Record = dict[str, Any]


@with_config
def inventory(config: Config) -> int:
    """Print the cluster, its pools, nodes and jobs as JSON."""
    sources = (*ESSENTIAL, "config", "partitions", "reservations", "job_names")
    monitor = open_for_one_reading(config, only_cluster(config), only=sources, user_names=True)
    [snapshot] = read_once(monitor.poller)
    if error := essential_error(snapshot):
        raise AgentError(error)
    monitor.problems.of_sources(snapshot.cluster, snapshot.status, snapshot.shortfalls)
    view = ClusterView(snapshot, monitor.settings)
    found = {
        "cluster": _cluster(view),
        "pools": list(_pools(view)),
        "nodes": [_node(view, node) for node in view.nodes],
        "jobs": sorted(_jobs(view, snapshot), key=lambda job: job["id"]),
    }
    click.echo(json.dumps(found, indent=1))
    return 0


def _cpus(view: ClusterView, pool: str | None = None) -> Counter[str]:
    cpus: Counter[str] = Counter()
    for node, count in view.alike_nodes:
        if pool and pool not in node.partitions:
            continue
        _, _, amounts = view.access.resource_states(node, [pool] if pool else node.partitions)[0]
        cpus.update({state: amount * count for state, amount in amounts.items()})
    return cpus


def _job_counts(cohorts: Sequence[Cohort]) -> Record:
    return {f"jobs_{s}": sum(c.tasks for c in cohorts if c.spec.state == s) for s in ("pending", "running")}


def _cluster(view: ClusterView) -> Record:
    cpus = _cpus(view)
    return {
        "name": view.cluster,
        "version": view.config.version,
        "cpus_total": cpus.total(),
        "cpus_allocated": cpus["allocated"],
        "cpus_idle": cpus["idle"],
        **_job_counts(view.cohorts),
        "max_jobs": view.config.max_jobs,
        "cpu_distribution": dict(sorted(Counter(node.cpus for node in view.nodes).items())),
    }


def _pools(view: ClusterView) -> Iterator[Record]:
    partitions = {partition.name: partition for partition in view.partitions}
    for name in view.pools:
        partition = partitions.get(name)
        cpus = _cpus(view, name)
        cohorts = [cohort for cohort in (*view.pending, *view.running) if name in cohort.pools]
        users = sorted(group_by(cohorts, lambda cohort: cohort.spec.user).items())
        yield {
            "name": name,
            "state": partition and partition.state,
            "max_time": partition and partition.max_time,
            "default_time": partition and partition.default_time,
            "cpus_total": cpus.total(),
            "cpus_idle": cpus["idle"],
            **_job_counts(cohorts),
            "users": [{"name": user, **_job_counts(own)} for user, own in users],
        }


def _node(view: ClusterView, node: Node) -> Record:
    available = is_available(node) and not all(map(view.access.is_closed, node.partitions))
    return {
        "name": node.name,
        "state": node_state(node),
        "available": available,
        "free": available and not has_jobs(node),
        "cpus": node.cpus,
        "sockets": node.sockets,
        "memory": node.memory,
        "gpus": node.gpus,
        "os": node.os,
        "architecture": node.architecture,
        "pools": node.partitions,
    }


def _jobs(view: ClusterView, snapshot: Snapshot) -> Iterator[Record]:
    names = dict(snapshot.job_names)
    for cohort in view.cohorts:
        spec, cpus = cohort.spec, cohort.spec.resources.get("cpu")
        for job in cohort.jobs:
            start = expected_start(job, view.now)
            yield {
                "id": job.id,
                "tasks": job.tasks,
                "state": spec.state,
                "user": spec.user,
                "queue": cohort.queue,
                "pools": cohort.pools,
                "cpus": cpus,
                "memory": spec.resources.get("memory"),
                "elapsed": job.elapsed,
                "time_limit": spec.time_limit,
                "cpu_time": _times(job.elapsed, cpus),
                "cpu_time_limit": _times(spec.time_limit, cpus),
                "nodes": _hosts(job.nodes, len(snapshot.nodes)),
                "name": names.get(job.id),
                "reason": None if spec.reason == "None" else spec.reason,
                "expected_start": start and start + int(view.replay_shift),
                "exit_code": spec.exit_code if spec.finished else None,
                "signal": (spec.signal or None) if spec.finished else None,
            }


def _times(seconds: int | None, cpus: int | None) -> int | None:
    return None if seconds is None or cpus is None else seconds * cpus


def _hosts(hosts: str, most: int) -> list[str] | None:
    try:
        return expand_hosts(hosts, most)
    except ValueError:
        return None
