"""Takes one reading of this compute node, and judges it."""

from collections.abc import Iterator

from otel_slurm.cli.checks.cluster import series_findings
from otel_slurm.cli.checks.findings import Finding
from otel_slurm.cli.checks.prolog import check_prolog
from otel_slurm.cli.checks.server import check_privacy
from otel_slurm.cli.one_reading import read_once
from otel_slurm.config.unmatched import NO_MATCH
from otel_slurm.model.node_jobs import UNKNOWN
from otel_slurm.model.snapshot import Snapshot
from otel_slurm.runtime.node import NodeParts

_FAILURES = ("no_privilege", NO_MATCH)
_READABLE_CONF = "let the agent read slurm.conf and the files that it includes"


def check_node(node: NodeParts) -> tuple[str, list[Finding]]:
    """Also returns the cluster's name."""
    [snapshot] = read_once(node.monitor.poller)
    reading = node.monitor.evaluate(snapshot)
    return snapshot.cluster, [
        _cluster_name(node, snapshot),
        *_cgroups(snapshot),
        *check_prolog(node.config.node),
        *check_privacy(node.config, node.backend.private_data(), _READABLE_CONF),
        *_gpus(node, snapshot),
        *(
            Finding("FAIL" if reason in _FAILURES else "warn", f"{source} is incomplete ({reason})", fix)
            for source, reason, fix in snapshot.shortfalls
        ),
        *series_findings(reading, node.config.max_series),
    ]


def _cluster_name(node: NodeParts, snapshot: Snapshot) -> Finding:
    if node.monitor.cluster.name or node.backend.cluster_name():
        return Finding("ok", f"in the cluster {snapshot.cluster}")
    text = "no slurm.conf with a ClusterName was found, so the series would not join the cluster's"
    return Finding("FAIL", text, "give --cluster, or set slurm_conf in [node]")


def _cgroups(snapshot: Snapshot) -> Iterator[Finding]:
    status = snapshot.status["cgroups"]
    if status.error:
        yield Finding("FAIL", f"cgroups: {status.error}, so every metric of jobs is absent", status.remedy)
        return
    jobs = snapshot.cgroups
    yield Finding("ok", f"cgroups: read in {status.duration:.2f} s; jobs: {len(jobs)}")
    with_memory = [job.usage for job in jobs if job.usage.memory is not None]
    if any(usage.memory_limit is None for usage in with_memory):
        text = "jobs have no memory limit, so the memory that they hold is absent"
        yield Finding("note", text, "set ConstrainRAMSpace=yes in cgroup.conf")
    if any(usage.memory_peak is None for usage in with_memory):
        yield Finding("note", "the jobs' peak memory is absent; cgroup v2 has it from Linux 5.19")
    if unknown := [job.id for job in jobs if job.identity.partition == UNKNOWN]:
        yield Finding(
            "note",
            f"neither the prolog nor a task gives the account of these jobs: {', '.join(unknown[:10])}",
        )


def _gpus(node: NodeParts, snapshot: Snapshot) -> Iterator[Finding]:
    status = snapshot.status.get("gpus")
    if not node.config.node.gpus:
        yield Finding("note", "gpus: off in [node], so the use of GPUs is absent")
    elif status is None:
        yield Finding("note", "gpus: no NVIDIA driver or device was found, so the use of GPUs is absent")
    elif status.error:
        yield Finding("FAIL", f"gpus: {status.error}, so the use of GPUs is absent", status.remedy)
        yield Finding("note", "gpus: to run without measuring GPUs, set gpus = false in [node]")
    else:
        yield Finding("ok", f"gpus: read in {status.duration:.2f} s; in jobs: {len(snapshot.gpus.of_jobs)}")
        if count := snapshot.gpus.without_persistence:
            text = f"persistence mode is off on {count} of the GPUs, so a reading of an idle node is slow"
            yield Finding("warn", text, "run nvidia-persistenced, or else nvidia-smi --persistence-mode=1")
