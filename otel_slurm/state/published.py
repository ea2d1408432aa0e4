"""A copy of one cluster's counters as they were last published, in a file beside the state file.

A state file that is restored from a backup is older than this copy. Accounting makes up for most of the
difference, and the copy tells how high the rest must be so that no counter falls.
"""

import contextlib
import zlib

from otel_slurm.state.store import StateError
from otel_slurm.state.tables import Tables

_KIND, _KEY = "counters", b'"all"'
_RENAMED_WITHIN_SECONDS = 10


class PublishedCopy:
    def __init__(self, tables: Tables) -> None:
        assert tables.store.path
        self._tables = tables
        self._path = tables.store.path.with_name(f"published-{zlib.crc32(tables.cluster.encode()):08x}")
        self._has_copy = tables.open("published", str, bool)
        saved, copy = self._saved(), self._read()
        # The caller resets this when it has made up for the difference.
        self.state_may_be_older = bool(saved and saved != copy and (copy or self._has_copy.rows))

    def as_tables(self) -> Tables | None:
        """The copy as tables, or None if it is lost or has itself been restored."""
        if not (copy := self._read()):
            return None
        tables = Tables()
        tables.store.write_records(tables.cluster, _KIND, [(_KEY, copy)])
        return tables

    def update(self) -> None:
        """Copies the counters that have just been saved. Raises StateError."""
        content, new = self._saved(), self._path.with_suffix(".new")
        try:
            new.touch(0o600)
            new.write_bytes(zlib.compress(self._stamp() + content, 1))
            new.replace(self._path)
        except OSError as error:
            raise StateError(f"cannot write the state file {self._path}: {error.strerror}") from None
        self._has_copy.put("copy", True)

    def _saved(self) -> bytes:
        return dict(self._tables.store.records(self._tables.cluster, _KIND)).get(_KEY, b"")

    def _read(self) -> bytes:
        with contextlib.suppress(OSError, zlib.error):
            content, stamp = zlib.decompress(self._path.read_bytes()), self._stamp()
            if content.startswith(stamp) and not self._was_put_back():
                return content.removeprefix(stamp)
        return b""

    def _was_put_back(self) -> bool:
        """Whether the copy alone was restored from a backup.

        rsync leaves the unchanged lock file alone, and dates the copy back to when it was first written.
        """
        status = self._path.stat()
        return status.st_ctime - status.st_mtime > _RENAMED_WITHIN_SECONDS

    def _stamp(self) -> bytes:
        """The lock file's change time, which no tool can keep when it restores the directory."""
        return b"%d\n" % self._path.with_name("lock").stat().st_ctime_ns
