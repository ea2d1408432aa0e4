"""Asks squeue for jobs in a form that no user's text can break, and reads the answer."""

import math
import secrets
import string
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.arrays import TRUNCATED_REMEDY, count_tasks
from otel_slurm.slurm.formats.jobs import Federation, exit_status, job_spec, start_time
from otel_slurm.slurm.formats.tres import Request, job_resources, sockets_per_node
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.units import MIB

Value = TypeVar("Value")
_Time = int | None
_Details = tuple[JobSpec, _Time, _Time, _Time, _Time, str, _Time]

# What differs from job to job comes first. The rest of a row repeats, and is parsed once.
_OWN_FIELDS = (
    "JobID",
    "ArrayJobID",
    "ArrayTaskID",
    "SubmitTime",
    "EligibleTime",
    "StartTime",
    "EndTime",
    "TimeUsed",
    "NodeList",
)
_SPEC_FIELDS = (
    "State",
    "Partition",
    "Account",
    "QOS",
    "UserID",
    "TimeLimit",
    "RestartCnt",
    "exit_code",
    "NumNodes",
    "NumTasks",
    "Sockets",
    "tres-alloc",
    "tres-per-job",
    "tres-per-node",
    "tres-per-socket",
    "tres-per-task",
    "Licenses",
    "Feature",
    "Reservation",
    "Reason",
)
_FEDERATION_FIELDS = ("Cluster", "Origin", "SiblingsViable", "SiblingsActive")
_FIRST_FEDERATED_ID = 2**26


class Layout(NamedTuple):
    fields: Sequence[str]
    separator: bytes
    row_end: bytes

    @classmethod
    def of(cls, reply: Reply) -> "Layout":
        """Taken from the command line, so that a recording with other fields stays readable."""
        columns = [column.partition(":0") for column in reply.request[-1].split(",")]
        return cls([field for field, _, _ in columns], columns[0][2].encode(), f"{columns[-1][2]}\n".encode())

    def rows(self, body: bytes) -> Iterator[bytes]:
        """Splits a megabyte at a time, which halves the peak memory. A cut last row comes out short."""
        start = 0
        while start < len(body):
            end = body.find(self.row_end, start + MIB)
            end = len(body) if end < 0 else end + len(self.row_end)
            *whole, rest = body[start:end].split(self.row_end)
            yield from whole
            if rest.strip():
                yield rest.rpartition(self.separator)[0]
            start = end


def jobs_command(user_names: bool, federation: bool = True, version: str | None = None) -> tuple[str, ...]:
    # Each field costs squeue 10 ms for 100,000 jobs, and each name a look-up in the site's directory.
    more = [*(_FEDERATION_FIELDS if federation else ()), *(["UserName"] if user_names else [])]
    if (version or "") >= "25.05":
        more.append("CronJob")
    return _command([*_OWN_FIELDS, *_SPEC_FIELDS, *more])


def has_federated_jobs(reply: Reply) -> bool:
    """Their ids carry the origin in the top bits, and the rows are sorted by id."""
    layout = Layout.of(reply)
    start = reply.body.rfind(layout.row_end, 0, -len(layout.row_end))
    last_id = reply.body[start + len(layout.row_end) if start >= 0 else 0 :].partition(layout.separator)[0]
    return last_id.isdigit() and len(last_id) <= 10 and int(last_id) >= _FIRST_FEDERATED_ID


def names_command() -> tuple[str, ...]:
    return _command(["JobID", "Name"])


def _command(fields: Sequence[str]) -> tuple[str, ...]:
    # squeue escapes nothing, so the delimiters are new each time: text typed earlier cannot hold them.
    letters = "".join(secrets.choice(string.ascii_letters) for _ in range(10))
    columns = [*(f"{field}:0\x1f{letters[:2]}" for field in fields[:-1]), f"{fields[-1]}:0\x1e{letters[2:]}"]
    return ("squeue", "--noheader", "--all", "--local", "--states=all", "--sort=i", "-O", ",".join(columns))


class _Parsing(dict[bytes, Value], Generic[Value]):
    """Parses each distinct cell once."""

    def __init__(self, parse: Callable[[str], Value]) -> None:
        self._parse = parse

    def __missing__(self, cell: bytes) -> Value:
        value = self[cell] = self._parse(cell.decode(errors="replace"))
        return value


def parse_jobs(reply: Reply, now: float = math.inf) -> Parsed[list[Job]]:
    layout = Layout.of(reply)
    separator = layout.separator
    spec_fields = [field for field in layout.fields if field not in _OWN_FIELDS]
    delimiter = separator.decode()
    specs = _Parsing(lambda text: _spec(dict(zip(spec_fields, text.split(delimiter), strict=True))))
    times, durations = _Parsing(values.timestamp), _Parsing(values.optional_duration)
    hosts = _Parsing(values.name)
    truncated = False

    @lru_cache(maxsize=64)  # jobs that were submitted together differ only in their ids
    def details(cells: bytes) -> _Details | None:
        submit, eligible, start, end, used, nodes, rest = cells.split(separator, 6)
        if (spec := specs[rest]) is None:
            return None
        began = start_time(times[start], spec.state == "pending" and spec.cause != "deferred", now)
        ended = times[end] if spec.finished else None
        return spec, times[submit], times[eligible], began, durations[used], hosts[nodes], ended

    def parse(row: bytes) -> Job | None:
        nonlocal truncated
        job, array, task_ids, cells = row.split(separator, 3)
        if (found := details(cells)) is None:
            return None
        spec, submit, eligible, start, elapsed, nodes, end = found
        tasks, array_id, task = 1, None, None
        if task_ids != b"N/A":
            tasks, cut = count_tasks(task_ids.decode())
            array_id = values.count(array)
            task = int(task_ids) if task_ids.isdigit() else None
            truncated |= cut
        return Job(int(job), spec, tasks, array_id, submit, eligible, start, elapsed, nodes, end, task)

    if tuple(layout.fields[: len(_OWN_FIELDS)]) == _OWN_FIELDS:
        parsed = parse_rows(layout.rows(reply.body), parse)
    else:
        parsed = parse_rows(layout.rows(reply.body), lambda row: parse(_reordered(row, layout, spec_fields)))
    if truncated:
        parsed.shortfalls["truncated_array"] = TRUNCATED_REMEDY
    return parsed


def _reordered(row: bytes, layout: Layout, spec_fields: Sequence[str]) -> bytes:
    cells = dict(zip(layout.fields, row.split(layout.separator), strict=True))
    return layout.separator.join(cells.get(field, b"N/A") for field in (*_OWN_FIELDS, *spec_fields))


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
        federation=Federation(*(cells.get(field, "") for field in _FEDERATION_FIELDS)),
        cron={"Yes": True, "No": False}.get(cells.get("CronJob", "")),
        exit=exit_status(cells.get("exit_code", "")),
    )


@lru_cache(maxsize=256)
def _at_least_one(text: str) -> int:
    """The lower end of a range. `*` and N/A mean that the job does not say."""
    low = text.partition("-")[0]
    number = values.quantity(low) if low[:1].isdigit() else 1
    return 1 if number in values.UNSET else max(1, number)


def parse_job_names(reply: Reply) -> Parsed[list[tuple[int, str]]]:
    layout = Layout.of(reply)

    def parse(row: bytes) -> tuple[int, str]:
        job, name = row.split(layout.separator, 1)
        return values.count(job), name.decode(errors="replace")

    return parse_rows(layout.rows(reply.body), parse)
