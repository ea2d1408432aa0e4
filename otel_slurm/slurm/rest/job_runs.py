"""Reads one job's runs from the accounting database, with what the job goes by."""

from itertools import groupby

from msgspec import Struct

from otel_slurm.model.job_records import Identity, PastRun
from otel_slurm.slurm.rest import accounting, fields
from otel_slurm.slurm.rest.fields import Number, decode_object
from otel_slurm.slurm.rest.replies import Envelope, rows
from otel_slurm.support.errors import SourceError


class _Heterogeneous(Struct, frozen=True):
    job_id: Number = None


class _Names(Struct):
    cluster: str | None = None
    name: str | None = None
    array: accounting.Array = accounting.Array()
    het: _Heterogeneous = _Heterogeneous()


def parse_past_runs(envelope: Envelope, cluster: str | None) -> list[PastRun]:
    """The database answers for all its clusters."""
    named = [(decode_object(row, _Names, "job"), row) for row in rows(envelope.jobs, "jobs")]
    if not cluster and len({names.cluster for names, _ in named}) > 1:
        raise SourceError(
            "several clusters have a job with this id, and this API does not say which it serves"
        )
    found = []
    for names, row in named:
        if accounting.is_of_another_cluster(names.cluster, cluster):
            continue
        for run in accounting.parse_runs(Envelope(jobs=[row])).value:
            tasks = _task_list(names.array.task or "") if run.array_task is None else str(run.array_task)
            leader = fields.integer(names.het.job_id) or None
            found.append(PastRun(Identity(run.id, run.array_id, tasks, leader, names.name), run))
    return found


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
