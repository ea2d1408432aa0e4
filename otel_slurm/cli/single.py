"""One reading of each cluster, for the commands that then end."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from otel_slurm.model import ESSENTIAL, Snapshot
from otel_slurm.slurm.reader import Reader


def read_once(*readers: Reader) -> list[Snapshot]:
    """Side by side. Interrupting it ends the commands that it started."""
    with _exit_on_sigterm(), ThreadPoolExecutor(len(readers)) as pool, contextlib.ExitStack() as stack:
        for reader in readers:
            stack.callback(reader.close)
        return list(pool.map(Reader.read, readers))


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def essential_error(snapshot: Snapshot) -> str | None:
    for source in ESSENTIAL:
        if not snapshot.has(source):
            status = snapshot.status.get(source)
            return f"cannot read {source}: {status.error if status else 'this source has none'}"
    return None
