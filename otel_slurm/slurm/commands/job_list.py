"""Makes jobs of squeue's rows, and keeps those that do not change from one list to the next."""

import math
from array import array
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from otel_slurm.model.jobs import Job, JobSpec, Placement
from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.commands.known_rows import KnownRows
from otel_slurm.slurm.commands.squeue import (
    ELAPSED_FIELD,
    FEDERATION_FIELDS,
    OWN_FIELDS,
    Layout,
    new_separator,
)
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.arrays import TRUNCATED_REMEDY, count_tasks
from otel_slurm.slurm.formats.jobs import (
    PLACEHOLDER_FROM,
    Federation,
    exit_status,
    job_spec,
    placement_of,
    start_time,
)
from otel_slurm.slurm.formats.tres import Request, job_resources, sockets_per_node
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.units import MIB

Value = TypeVar("Value")

_LONGEST_HELD_BACK = MIB
_STRETCH = 32  # rows that are compared at once; in most such stretches none has changed
_SPECS_KEPT = 2048  # from one list to the next; all would take more memory than sharing them saves
_time_limit = lru_cache(maxsize=1024)(values.optional_duration)  # so that specs share the number


class _Parsing(dict[bytes, Value], Generic[Value]):
    """Parses each distinct cell once."""

    def __init__(self, parse: Callable[[str], Value]) -> None:
        self._parse = parse

    def __missing__(self, cell: bytes) -> Value:
        value = self[cell] = self._parse(cell.decode(errors="replace"))
        return value


def parse_jobs(reply: Reply, now: float = math.inf) -> Parsed[list[Job]]:
    return JobListParser().parse(reply, now)


class JobListParser:
    """Reads one cluster's job lists. A row that is as it was gives the same Job, and is not parsed again.

    Rows are known by their hash, which has 64 bits and a secret key; their text would double the memory.
    """

    def __init__(self) -> None:
        # For the next command. It is part of every row, so it changes only when someone may have typed it.
        self.separator = new_separator()
        self._rows: _RowParser | None = None
        self._known = KnownRows()
        self._arriving: _JobList | None = None

    def sieve(self, command: Sequence[str], now: float) -> Callable[[bytes], bytes]:
        """Reads rows as the reply arrives, so it is never in memory whole. `parse` gets the rest."""
        if self._arriving and self._rows:  # its command failed
            self._rows.end(self._known.jobs)
        self._arriving = None

        def sift(piece: bytes) -> bytes:
            self._arriving = self._arriving or self._begin(Layout.of_command(command), now)
            return self._arriving.sift(piece)

        return sift

    def parse(self, reply: Reply, now: float) -> Parsed[list[Job]]:
        job_list, self._arriving = self._arriving or self._begin(Layout.of(reply), now), None
        parsed = job_list.finish(reply.body)
        self._known = job_list.known
        if "bad_rows" in parsed.shortfalls:
            self.separator = new_separator()
        return parsed

    def _begin(self, layout: Layout, now: float) -> "_JobList":
        if not (self._rows and self._rows.is_valid_for(layout, now)):
            self._rows, self._known = _RowParser(layout), KnownRows()
        self._rows.begin(now)
        self._known.rewind()
        return _JobList(layout, self._rows, self._known)


class _JobList:
    """One reply, while it is being read."""

    def __init__(self, layout: Layout, rows: "_RowParser", earlier: KnownRows) -> None:
        self._layout = layout
        self.known = KnownRows()
        self._rows = rows
        self._earlier = earlier
        self._durations = _Parsing(values.optional_duration)
        self._held_back = b""
        self._rows_sifted = 0
        self._gave_up = False  # a row was too long to join again with each piece

    def sift(self, piece: bytes) -> bytes:
        """Lets through the unreadable rows, and at the end the last row, for has_federated_jobs."""
        if not piece:
            return self._held_back
        if len(self._held_back) > _LONGEST_HELD_BACK:
            piece, self._held_back, self._gave_up = self._held_back + piece, b"", True
        if self._gave_up:
            return piece
        row_end, unreadable = self._layout.row_end, []
        rows = (self._held_back + piece).split(row_end)
        self._held_back = row_end.join(rows[-2:])
        del rows[-2:]
        for start in range(0, len(rows), _STRETCH):
            stretch = rows[start : start + _STRETCH]
            if self._read_if_unchanged(stretch):
                continue
            for row in stretch:
                try:
                    self._read(row)
                except (ValueError, LookupError):
                    unreadable.append(row + row_end)
        self._rows_sifted += len(rows) - len(unreadable)
        return b"".join(unreadable)

    def finish(self, body: bytes) -> Parsed[list[Job]]:
        rows = self._layout.rows(body)
        if tuple(self._layout.fields) == self._rows.fields:
            shortfalls = parse_rows(rows, self._read, read_before=self._rows_sifted).shortfalls
        else:
            fields = self._rows.fields
            shortfalls = parse_rows(
                rows, lambda row: self._read(_reordered(row, self._layout, fields))
            ).shortfalls
        self._rows.end(self.known.jobs)
        if self._rows.truncated:
            shortfalls["truncated_array"] = TRUNCATED_REMEDY
        return Parsed(self.known.jobs, shortfalls)

    def _read_if_unchanged(self, rows: Sequence[bytes]) -> bool:
        """Does what `_read` would for each, but faster, if they are the last list's next rows."""
        separator = self._layout.separator
        cells, _, elapsed = zip(*[row.rpartition(separator) for row in rows], strict=True)
        try:
            durations = list(map(self._durations.__getitem__, elapsed))
        except ValueError:
            return False
        fingerprints = array("q", map(hash, cells))
        if not (jobs := self._earlier.find_in_a_row(fingerprints)):
            return False
        for job, duration in zip(jobs, durations, strict=True):
            job.elapsed = duration
        self.known.jobs += jobs
        self.known.fingerprints += fingerprints
        return True

    def _read(self, row: bytes) -> None:
        cells, _, elapsed = row.rpartition(self._layout.separator)
        fingerprint = hash(cells)
        if job := self._earlier.find(fingerprint) or self._rows.job(cells):
            job.elapsed = self._durations[elapsed]
            self.known.jobs.append(job)
            self.known.fingerprints.append(fingerprint)


class _RowParser:
    """Makes jobs of rows. Alike jobs share one JobSpec, also with those that arrived in recent lists."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._spec_fields = [field for field in layout.fields if field not in (*OWN_FIELDS, ELAPSED_FIELD)]
        self.fields = (*OWN_FIELDS, *self._spec_fields, ELAPSED_FIELD)  # the order that it reads
        self.truncated: set[Job] = set()  # the arrays whose task ids were cut short
        self._specs: dict[int, JobSpec | None] = {}  # by the hash of their cells; the latest used is last
        self._times = _Parsing(values.timestamp)
        self._hosts = _Parsing(lambda text: values.shared_hosts(values.name(text)))
        self._now = math.inf
        self._valid_until = math.inf  # then a start that was taken for a placeholder becomes an estimate

    def is_valid_for(self, layout: Layout, now: float) -> bool:
        same_columns = (layout.fields, layout.separator) == (self._layout.fields, self._layout.separator)
        return same_columns and now < self._valid_until

    def begin(self, now: float) -> None:
        self._now = now

    def end(self, jobs: Sequence[Job]) -> None:
        if self.truncated:
            self.truncated.intersection_update(jobs)
        self._specs = dict(deque(self._specs.items(), maxlen=_SPECS_KEPT))
        self._times.clear()
        self._hosts.clear()

    def job(self, cells: bytes) -> Job | None:
        """Without its `elapsed`."""
        job_id, array_id, task_ids, submit, eligible, start, end, nodes, rest = cells.split(
            self._layout.separator, len(OWN_FIELDS)
        )
        if (spec := self._shared_spec(rest)) is None:
            return None
        times = self._times
        began = start_time(times[start], spec.state == "pending" and spec.cause != "deferred", self._now)
        if began != times[start]:
            self._valid_until = min(self._valid_until, (times[start] or 0) - PLACEHOLDER_FROM)
        job = Job(int(job_id), spec, 1, None, times[submit], times[eligible], began, None, self._hosts[nodes])
        if spec.finished:
            job.end = times[end]
        if task_ids != b"N/A":
            job.tasks, is_truncated = count_tasks(task_ids.decode())
            job.array_id = values.count(array_id)
            job.array_task = int(task_ids) if task_ids.isdigit() else None
            if is_truncated:
                self.truncated.add(job)
        return job

    def _shared_spec(self, cells: bytes) -> JobSpec | None:
        fingerprint = hash(cells)
        if fingerprint in self._specs:
            spec = self._specs.pop(fingerprint)
        else:
            texts = cells.decode(errors="replace").split(self._layout.separator.decode())
            spec = _spec(dict(zip(self._spec_fields, texts, strict=True)))
        self._specs[fingerprint] = spec
        return spec


def _reordered(row: bytes, layout: Layout, fields: Sequence[str]) -> bytes:
    cells = dict(zip(layout.fields, row.split(layout.separator), strict=True))
    return layout.separator.join(cells.get(field, b"N/A") for field in fields)


def _spec(cells: dict[str, str]) -> JobSpec | None:
    request = Request(
        cells["tres-alloc"],
        cells["tres-per-job"],
        cells["tres-per-node"],
        cells["tres-per-socket"],
        cells["tres-per-task"],
        _at_least_one(cells["NumNodes"]),
        sockets_per_node(_at_least_one(cells.get("Sockets", ""))),
        _at_least_one(cells["NumTasks"]),
        cells["Licenses"],
    )
    resources = job_resources(request)
    return job_spec(
        state=cells["State"],
        partition=cells["Partition"],
        account=cells["Account"],
        qos=cells["QOS"],
        user=cells.get("UserName", ""),
        uid=values.count(cells["UserID"]),
        reason=cells["Reason"],
        resources=resources,
        time_limit=_time_limit(cells["TimeLimit"]),
        restarts=values.count(cells["RestartCnt"]),
        constraints=cells["Feature"],
        reservation=cells["Reservation"],
        federation=Federation(*(cells.get(field, "") for field in FEDERATION_FIELDS)),
        cron={"Yes": True, "No": False}.get(cells.get("CronJob", "")),
        exit=exit_status(cells.get("exit_code", "")),
        sharing="exclusive" if _takes_whole_nodes(cells) else "",
        placement=_placement(cells, request, resources.amounts),
    )


def _takes_whole_nodes(cells: dict[str, str]) -> bool:
    return cells.get("OverSubscribe") in ("NO", "TOPO") or cells.get("Exclusive") in ("NODE", "TOPO")


def _placement(cells: dict[str, str], request: Request, amounts: Mapping[str, int]) -> Placement:
    text = cells.get("MinMemory", "")
    memory = values.quantity(text, MIB) if text[:1].isdigit() else None
    # MinMemory does not say what it is for. The job's total does, unless it has as many CPUs as nodes.
    fitting = [
        unit for unit in ("cpu", "node") if memory and memory * amounts.get(unit, 0) == amounts.get("memory")
    ]
    return placement_of(
        request,
        _at_least_one(cells.get("MaxNodes", "")),
        cells.get("ReqNodes", ""),
        memory,
        fitting[0] if len(fitting) == 1 else "",
        cells.get("mem-per-tres", ""),
    )


@lru_cache(maxsize=256)
def _at_least_one(text: str) -> int:
    """The lower end of a range. `*` and N/A mean that the job does not say."""
    low = text.partition("-")[0]
    number = values.quantity(low) if low[:1].isdigit() else 1
    return 1 if number in values.UNSET else max(1, number)
