"""Makes jobs of squeue's rows, and keeps those that do not change from one list to the next."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.commands.squeue import (
    ELAPSED_FIELD,
    FEDERATION_FIELDS,
    OWN_FIELDS,
    Layout,
    new_separator,
)
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.arrays import TRUNCATED_REMEDY, count_tasks
from otel_slurm.slurm.formats.jobs import PLACEHOLDER_FROM, Federation, exit_status, job_spec, start_time
from otel_slurm.slurm.formats.tres import Request, job_resources, sockets_per_node
from otel_slurm.slurm.transport import Reply

Value = TypeVar("Value")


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
        self._jobs: dict[int, Job] = {}  # of the last list
        self._sifted: dict[int, Job] = {}  # those of them that have been taken out of the next

    def sieve(self, command: Sequence[str], now: float) -> Callable[[bytes], bytes]:
        """Takes the known rows out of each piece of the reply as it arrives, so it is never in memory whole.

        `parse` gets what is left, and adds their jobs again.
        """
        layout = Layout.of_command(command)
        separator, row_end = layout.separator, layout.row_end
        self._jobs |= self._sifted  # of a command that failed
        self._sifted = sifted = {}
        earlier = self._jobs if self._rows and self._rows.is_valid_for(layout, now) else {}
        durations = _Parsing(values.optional_duration)

        def sift(piece: bytes) -> bytes:
            if not earlier or len(rows := piece.split(row_end)) <= 3:
                return piece
            kept = [rows[0]]  # the first and the last may be parts of rows
            for row in rows[1:-2]:
                cells, _, elapsed = row.rpartition(separator)
                fingerprint = hash(cells)
                try:
                    earlier[fingerprint].elapsed = durations[elapsed]
                    sifted[fingerprint] = earlier.pop(fingerprint)
                except (KeyError, ValueError):
                    kept.append(row)
            return row_end.join(kept + rows[-2:])  # the last whole row stays, for has_federated_jobs

        return sift

    def parse(self, reply: Reply, now: float) -> Parsed[list[Job]]:
        layout = Layout.of(reply)
        earlier, self._jobs, self._sifted = self._jobs, self._sifted, {}
        unchanged = list(self._jobs.values())
        if not (self._rows and self._rows.is_valid_for(layout, now)):
            self._rows, earlier = _RowParser(layout), {}
        rows, jobs, separator = self._rows, self._jobs, layout.separator
        rows.begin(now)
        durations = _Parsing(values.optional_duration)

        def parse(row: bytes) -> Job | None:
            cells, _, elapsed = row.rpartition(separator)
            fingerprint = hash(cells)
            job = earlier.pop(fingerprint, None) or rows.job(cells)
            if job:
                job.elapsed = durations[elapsed]
                if job not in rows.truncated:
                    jobs[fingerprint] = job
            return job

        if tuple(layout.fields) == rows.fields:
            parsed = parse_rows(layout.rows(reply.body), parse)
        else:
            parsed = parse_rows(
                layout.rows(reply.body), lambda row: parse(_reordered(row, layout, rows.fields))
            )
        parsed.value[:0] = unchanged
        if "bad_rows" in parsed.shortfalls:
            self.separator = new_separator()
        if rows.truncated:
            parsed.shortfalls["truncated_array"] = TRUNCATED_REMEDY
        rows.end(parsed.value)
        return parsed


class _RowParser:
    """Makes jobs of rows. Alike jobs share one JobSpec, also with those of earlier lists."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._spec_fields = [field for field in layout.fields if field not in (*OWN_FIELDS, ELAPSED_FIELD)]
        self.fields = (*OWN_FIELDS, *self._spec_fields, ELAPSED_FIELD)  # the order that it reads
        self.truncated: set[Job] = set()  # the arrays of this list whose task ids were cut short
        self._specs: dict[int, JobSpec | None] = {}  # by the hash of their cells
        self._times, self._hosts = _Parsing(values.timestamp), _Parsing(values.name)
        self._now = math.inf
        self._valid_until = math.inf  # then a start that was taken for a placeholder becomes an estimate

    def is_valid_for(self, layout: Layout, now: float) -> bool:
        same_columns = (layout.fields, layout.separator) == (self._layout.fields, self._layout.separator)
        return same_columns and now < self._valid_until

    def begin(self, now: float) -> None:
        self._now, self.truncated = now, set()

    def end(self, jobs: Sequence[Job]) -> None:
        in_use = {job.spec for job in jobs}
        self._specs = {fingerprint: spec for fingerprint, spec in self._specs.items() if spec in in_use}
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
        if fingerprint not in self._specs:
            texts = cells.decode(errors="replace").split(self._layout.separator.decode())
            self._specs[fingerprint] = _spec(dict(zip(self._spec_fields, texts, strict=True)))
        return self._specs[fingerprint]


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
    return job_spec(
        state=cells["State"],
        partition=cells["Partition"],
        account=cells["Account"],
        qos=cells["QOS"],
        user=cells.get("UserName", ""),
        uid=values.count(cells["UserID"]),
        reason=cells["Reason"],
        resources=job_resources(request),
        time_limit=values.optional_duration(cells["TimeLimit"]),
        restarts=values.count(cells["RestartCnt"]),
        constraints=cells["Feature"],
        reservation=cells["Reservation"],
        federation=Federation(*(cells.get(field, "") for field in FEDERATION_FIELDS)),
        cron={"Yes": True, "No": False}.get(cells.get("CronJob", "")),
        exit=exit_status(cells.get("exit_code", "")),
    )


@lru_cache(maxsize=256)
def _at_least_one(text: str) -> int:
    """The lower end of a range. `*` and N/A mean that the job does not say."""
    low = text.partition("-")[0]
    number = values.quantity(low) if low[:1].isdigit() else 1
    return 1 if number in values.UNSET else max(1, number)
