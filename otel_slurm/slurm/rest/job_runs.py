"""Reads runs from the accounting database together with what their jobs go by, such as names."""

from itertools import groupby

import msgspec
from msgspec import Struct

from otel_slurm.model.job_records import Identity, PastRun
from otel_slurm.model.names import NONE
from otel_slurm.model.periods import ListedRun
from otel_slurm.model.runs import Run
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats.job_options import memory_unit_in, output_path
from otel_slurm.slurm.formats.runs import NO_NODES
from otel_slurm.slurm.rest import accounting, fields
from otel_slurm.slurm.rest.fields import Number, decode_object
from otel_slurm.slurm.rest.replies import Envelope, rows
from otel_slurm.support.errors import SourceError


class _Heterogeneous(Struct, frozen=True):
    job_id: Number = None


class _Required(Struct, frozen=True):
    memory_per_cpu: Number = None


class _Names(Struct):
    cluster: str | None = None
    name: str | None = None
    array: accounting.Array = accounting.Array()
    het: _Heterogeneous = _Heterogeneous()
    required: _Required = _Required()
    stdout: str | None = None
    submit_line: str | None = None
    working_directory: str | None = None


class _NamedRun(accounting.RestRun):
    name: str | None = None
    het: _Heterogeneous = _Heterogeneous()
    required: _Required = _Required()
    submit_line: str | None = None


def parse_listed_runs(envelope: Envelope, cluster: str | None) -> Parsed[list[ListedRun]]:
    def build(record: _NamedRun) -> ListedRun:
        return accounting.build_run(
            record,
            ListedRun,
            shown_id=str(_identity(fields.required(record.job_id, "job_id"), record)),
            suspended=fields.integer(record.time.suspended) or 0,
            name=record.name,
            memory_per=_memory_per(record),
        )

    return accounting.parse_own_runs(envelope, cluster, _NamedRun, build)


def parse_past_runs(envelope: Envelope, cluster: str | None) -> Parsed[list[PastRun]]:
    """The database answers for all its clusters."""
    named = [(decode_object(row, _Names, "job"), row) for row in rows(envelope.jobs, "jobs")]
    if not cluster and len({names.cluster for names, _ in named}) > 1:
        raise SourceError(
            "several clusters have a job with this id, and this API does not say which it serves"
        )
    found: Parsed[list[PastRun]] = Parsed([])
    for names, row in named:
        if accounting.is_of_another_cluster(names.cluster, cluster):
            continue
        ended = accounting.parse_runs(Envelope(jobs=[row]))
        found.shortfalls |= ended.shortfalls
        if not ended.shortfalls:
            found.value.append(_named(ended.value[0] if ended.value else _open_run(row), names))
    return found


def _named(run: Run, names: _Names) -> PastRun:
    identity = _identity(run.id, names)
    output = output_path(names.stdout or "", names.working_directory or "", identity, run.user)
    return PastRun(identity, run, output, _memory_per(names))


def _identity(job_id: int, record: _Names | _NamedRun) -> Identity:
    array_id = fields.integer(record.array.job_id) or None
    task = fields.integer(record.array.task_id) if array_id else None
    tasks = _task_list(record.array.task or "") if task is None else str(task)
    return Identity(job_id, array_id, tasks, fields.integer(record.het.job_id) or None, record.name)


def _memory_per(record: _Names | _NamedRun) -> str:
    per_cpu = fields.integer(record.required.memory_per_cpu)
    return memory_unit_in(record.submit_line or "") or ("cpu" if per_cpu else "")


def _open_run(row: msgspec.Raw) -> Run:
    """An outline of a record that has no end, or that a federation revoked."""
    record = decode_object(row, accounting.RestRun, "job")
    states = [word.lower() for word in fields.words(record.state.current)]
    nodes = "" if record.nodes == NO_NODES else record.nodes or ""
    array_id = fields.integer(record.array.job_id) or None
    return Run(
        id=fields.required(record.job_id, "job_id"),
        submit=fields.timestamp(record.time.submission) or 0,
        account=record.account or NONE,
        partition=record.partition or NONE,
        qos=record.qos or NONE,
        user=record.user or NONE,
        state="revoked" if "revoked" in states else next(iter(states), None),
        array_id=array_id,
        array_task=fields.integer(record.array.task_id) if array_id else None,
        nodes=nodes,
        start=fields.timestamp(record.time.start) if nodes else None,
    )


def _task_list(tasks: str) -> str:
    """Some releases give a mask in place of a list such as 1-5,9."""
    if not tasks.startswith("0x"):
        return tasks
    ranges, first = [], 0
    for bit, same in groupby(reversed(f"{int(tasks, 16):b}")):
        last = first + len(list(same)) - 1
        if bit == "1":
            ranges.append(f"{first}-{last}" if last > first else str(first))
        first = last + 1
    return ",".join(ranges)
