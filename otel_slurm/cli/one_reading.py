"""One reading of each cluster, for the commands that then end."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from otel_slurm.cli.signals import exit_on_sigterm
from otel_slurm.model.snapshot import ESSENTIAL, Snapshot
from otel_slurm.runtime.monitor import ClusterMonitor
from otel_slurm.runtime.poller import Poller


def read_once(*pollers: Poller | ClusterMonitor) -> list[Snapshot]:
    """Reads the clusters side by side. Interrupting it ends the commands that it started."""
    with exit_on_sigterm(), ThreadPoolExecutor(len(pollers)) as pool, contextlib.ExitStack() as stack:
        for poller in pollers:
            stack.callback(poller.close)
        return list(pool.map(lambda poller: poller.read(), pollers))


def essential_error(snapshot: Snapshot) -> str | None:
    for source in ESSENTIAL:
        if not snapshot.has(source):
            status = snapshot.status.get(source)
            return f"cannot read {source}: {status.error if status else 'this source has none'}"
    return None
