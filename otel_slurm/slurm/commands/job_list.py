"""Makes jobs of squeue's rows, and keeps those that do not change from one list to the next."""

import math
from array import array
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from msgspec.structs import replace

from otel_slurm.model.jobs import Job, JobSpec, Placement
from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.commands.squeue import (
    ELAPSED_FIELD,
    FEDERATION_FIELDS,
    OWN_FIELDS,
    Layout,
    new_separator,
)
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.job_fields import (
    PLACEHOLDER_FROM,
    Federation,
    exit_status,
    job_spec,
    placement_of,
    start_time,
)
from otel_slurm.slurm.formats.job_ids import TRUNCATED_REMEDY, count_tasks
from otel_slurm.slurm.formats.tres import Request, job_resources, sockets_per_node
from otel_slurm.slurm.job_backend import FIRST_FEDERATED_ID
from otel_slurm.slurm.transport import Output
from otel_slurm.support.units import MIB

Value = TypeVar("Value")

_SPECS_KEPT = 2048  # from one list to the next; all would take more memory than sharing them saves
_time_limit = lru_cache(maxsize=1024)(values.optional_duration)  # so that specs share the number
_LOOK_AHEAD = 64
_SIGNPOST_EVERY = 32


class KnownRows:
    """One list's jobs and the fingerprints of their rows, in squeue's order.

    That order hardly changes, so a row is looked for just after the last one found, and then among the
    signposts. A row that is missed is only parsed again. A dictionary of all would take ten times the memory.
    """

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.fingerprints = array("q")
        self._signposts: dict[int, int] = {}  # the positions of some fingerprints
        self._next = 0

    def add(self, fingerprint: int, job: Job) -> None:
        self.fingerprints.append(fingerprint)
        self.jobs.append(job)

    def rewind(self) -> None:
        """Goes back to the first row. Call it before the first `find` for a list."""
        positions = range(0, len(self.jobs), _SIGNPOST_EVERY)
        self._signposts, self._next = {self.fingerprints[position]: position for position in positions}, 0

    def find(self, fingerprint: int) -> Job | None:
        try:
            position = self.fingerprints.index(fingerprint, self._next, self._next + _LOOK_AHEAD)
        except ValueError:
            if fingerprint not in self._signposts:
                return None
            position = self._signposts[fingerprint]
        self._next = position + 1
        return self.jobs[position]


class _Parsing(dict[bytes, Value], Generic[Value]):
    """Parses each distinct cell once."""

    def __init__(self, parse: Callable[[str], Value]) -> None:
        self._parse = parse

    def __missing__(self, cell: bytes) -> Value:
        value = self[cell] = self._parse(cell.decode(errors="replace"))
        return value


def parse_jobs(output: Output, now: float = math.inf) -> Parsed[list[Job]]:
    return JobListParser().parse(output, now)


class JobListParser:
    """Reads one cluster's job lists. A row that is as it was gives the same Job, and is not parsed again.

    Rows are known by their hash, which has 64 bits and a secret key; their text would double the memory.
    """

    def __init__(self) -> None:
        # For the next command. It is part of every row, so it changes only when someone may have typed it.
        self.separator = new_separator()
        self.is_federated = False  # the last list had jobs of a federation
        self._rows: _RowParser | None = None
        self._known = KnownRows()

    def parse(self, output: Output, now: float) -> Parsed[list[Job]]:
        layout = Layout.of(output)
        if not (self._rows and self._rows.is_valid_for(layout, now)):
            self._rows, self._known = _RowParser(layout), KnownRows()
        rows, earlier, known = self._rows, self._known, KnownRows()
        durations = _Parsing(values.optional_duration)
        last_row = b""

        def read(row: bytes) -> None:
            nonlocal last_row
            cells, _, time_used = row.rpartition(layout.separator)
            fingerprint, elapsed = hash(cells), durations[time_used]
            if job := earlier.find(fingerprint) or rows.job(cells, elapsed):
                known.add(fingerprint, job if job.elapsed == elapsed else replace(job, elapsed=elapsed))
            last_row = row

        rows.begin(now)
        earlier.rewind()
        try:
            shortfalls = parse_rows(layout.rows(output), read).shortfalls
            self._known = known
        finally:
            rows.end(self._known.jobs)
        # The rows are sorted by id, and a federation's ids carry the origin in the top bits.
        self.is_federated = int(last_row.partition(layout.separator)[0] or 0) >= FIRST_FEDERATED_ID
        if "bad_rows" in shortfalls:
            self.separator = new_separator()
        if rows.truncated:
            shortfalls["truncated_array"] = TRUNCATED_REMEDY
        return Parsed(known.jobs, shortfalls)


class _RowParser:
    """Makes jobs of rows. Alike jobs share one JobSpec, also with those that arrived in recent lists."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._spec_fields = [field for field in layout.fields if field not in (*OWN_FIELDS, ELAPSED_FIELD)]
        self.truncated: set[tuple[int, int]] = set()  # the id and size of each array whose task ids were cut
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
            self.truncated.intersection_update((job.id, job.tasks) for job in jobs)
        self._specs = dict(deque(self._specs.items(), maxlen=_SPECS_KEPT))
        self._times.clear()
        self._hosts.clear()

    def job(self, cells: bytes, elapsed: int | None) -> Job | None:
        """The job of a row, given without its last cell; None if another cluster counts it."""
        job_id, array_id, task_ids, submit, eligible, start, end, nodes, rest = cells.split(
            self._layout.separator, len(OWN_FIELDS)
        )
        if (spec := self._shared_spec(rest)) is None:
            return None
        times = self._times
        began = start_time(times[start], spec.state == "pending" and spec.cause != "deferred", self._now)
        if began != times[start]:
            self._valid_until = min(self._valid_until, (times[start] or 0) - PLACEHOLDER_FROM)
        tasks, array, array_task = 1, None, None
        if task_ids != b"N/A":
            tasks, is_truncated = count_tasks(task_ids.decode())
            array, array_task = values.count(array_id), int(task_ids) if task_ids.isdigit() else None
            if is_truncated:
                self.truncated.add((int(job_id), tasks))
        ended = times[end] if spec.finished else None
        hosts = self._hosts[nodes]
        return Job(
            int(job_id),
            spec,
            tasks,
            array,
            times[submit],
            times[eligible],
            began,
            elapsed,
            hosts,
            ended,
            array_task,
        )

    def _shared_spec(self, cells: bytes) -> JobSpec | None:
        fingerprint = hash(cells)
        if fingerprint in self._specs:
            spec = self._specs.pop(fingerprint)
        else:
            texts = cells.decode(errors="replace").split(self._layout.separator.decode())
            spec = _spec(dict(zip(self._spec_fields, texts, strict=True)))
        self._specs[fingerprint] = spec
        return spec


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
