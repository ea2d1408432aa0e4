"""Reads finished runs from the accounting database."""

from urllib.parse import urlencode

from msgspec import Struct

from otel_slurm.model.jobs import FINISHED_STATES
from otel_slurm.model.names import NONE
from otel_slurm.model.runs import Run
from otel_slurm.slurm.backend import Parsed
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.runs import with_steps
from otel_slurm.slurm.rest import fields
from otel_slurm.slurm.rest.fields import Number, decode_rows
from otel_slurm.slurm.rest.replies import Envelope, rows

_END_STATES = [state.upper() for state in (*FINISHED_STATES, "requeued", "resizing")]


class Tres(Struct):
    type: str
    name: str | None = None
    count: Number = None

    @property
    def key(self) -> str:
        return f"{self.type}/{self.name}" if self.name else self.type


class CpuTime(Struct, frozen=True):
    seconds: Number = None
    microseconds: Number = None


class Times(Struct, frozen=True):
    start: Number = None
    end: Number = None
    elapsed: Number = None
    total: CpuTime = CpuTime()


class Totals(Struct, frozen=True):
    total: tuple[Tres, ...] = ()


class TresLists(Struct, frozen=True):
    allocated: tuple[Tres, ...] = ()
    requested: Totals | tuple[Tres, ...] = ()  # on a step, this is what sacct calls TRESUsageIn


class Step(Struct):
    time: Times = Times()
    tres: TresLists = TresLists()


class RestRun(Struct):
    job_id: Number
    time: Times
    tres: TresLists
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    user: str | None = None
    steps: list[Step] | None = None


def runs_path(version: int, cluster: str | None, start: int, end: int) -> str:
    search: dict[str, object] = {"start_time": f"uts{start}", "end_time": f"uts{end}"}
    # An older API cannot be asked for requeued runs by state, so it lists the unfinished jobs too.
    if version >= 40:
        search |= {"state": _END_STATES, "show_duplicates": "true"}
    return "/slurmdb/{}/jobs?" + urlencode(search | ({"cluster": cluster} if cluster else {}), doseq=True)


def parse_runs(envelope: Envelope) -> Parsed[list[Run]]:
    return decode_rows(rows(envelope.jobs, "jobs"), RestRun, _run)


def _amount(tres: tuple[Tres, ...], key: str) -> int | None:
    return next((fields.integer(item.count) for item in tres if item.key == key), None)


def _run(run: RestRun) -> Run | None:
    start, end = fields.timestamp(run.time.start), fields.timestamp(run.time.end)
    cpus = _amount(run.tres.allocated, "cpu")
    if not (start and end and cpus):
        return None
    cpu_time = 0.0
    peaks: list[int | None] = []
    for step in run.steps or ():
        spent = step.time.total
        cpu_time += (fields.number(spent.seconds) or 0) + (fields.number(spent.microseconds) or 0) / 1e6
        used = step.tres.requested.total if isinstance(step.tres.requested, Totals) else ()
        peaks.append((_amount(used, "mem") or 0) if used else None)
    whole = Run(
        id=fields.required(run.job_id, "job_id"),
        start=start,
        end=end,
        elapsed=fields.required(run.time.elapsed, "elapsed"),
        account=run.account or NONE,
        partition=run.partition or NONE,
        qos=run.qos or NONE,
        user=run.user or NONE,
        cpus=cpus,
        memory=values.mebibytes(_amount(run.tres.allocated, "mem")),
        cpu_time=int(cpu_time * 1000) / 1000,  # as sacct prints it
        peak_memory=None,
    )
    return with_steps(whole, peaks)
