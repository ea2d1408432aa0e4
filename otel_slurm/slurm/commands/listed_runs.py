"""sacct's columns for a report, and the runs in its answer."""

from collections.abc import Sequence
from functools import lru_cache

from otel_slurm.model.periods import Detail, ListedRun
from otel_slurm.slurm.backend import Parsed, parse_rows
from otel_slurm.slurm.commands import accounting
from otel_slurm.slurm.commands.tables import parse_table, table_rows
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.job_options import memory_unit_in
from otel_slurm.slurm.formats.runs import NO_NODES
from otel_slurm.slurm.formats.tres import accounted_resources
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.errors import SourceError

_AMOUNTS = (
    "JobIDRaw,JobID,State,Submit,Start,End,ElapsedRaw,Suspended,NodeList,"
    "Account,Partition,QOS,User,UID,AllocTRES"
)
# A month's jobs have many more shapes than the agent can afford to remember.
_resources = lru_cache(maxsize=20_000)(accounted_resources)


def command(selection: Sequence[str], detail: Detail, version: str | None) -> tuple[str, ...]:
    if detail == "amounts":
        return accounting.command(selection, _AMOUNTS)
    text = ",JobName,SubmitLine" if detail == "text" else ""  # it may hold a line break, so it is not last
    return accounting.command(selection, f"{accounting.columns(version)}{text},Suspended")


def parse(reply: Reply, detail: Detail) -> Parsed[list[ListedRun]]:
    if detail != "amounts":
        return parse_table(reply, "JobIDRaw", _whole_run, all_may_be_bad=True)
    rows = table_rows(reply)
    if next(rows) != _AMOUNTS.split(","):
        raise SourceError("the output of sacct has no header")
    return parse_rows(rows, _amounts_of_run, all_may_be_bad=True)


def _whole_run(row: dict[str, str]) -> ListedRun:
    return accounting.build_run(
        row,
        ListedRun,
        shown_id=row["JobID"],
        suspended=_seconds(row["Suspended"]),
        name=row.get("JobName"),
        memory_per=memory_unit_in(row.get("SubmitLine", "")),
    )


def _amounts_of_run(cells: list[str]) -> ListedRun:
    """Reads only what a bill needs, in half the time. A bill may have a million runs."""
    job_id, shown_id, state, submit, start, end, elapsed, suspended, nodes, *owner, tres = cells
    if len(owner) != 5:
        raise ValueError(f"it has {len(cells)} columns")
    account, partition, qos, user = accounting.owner(*owner)
    started = values.timestamp(start) if tres and nodes != NO_NODES else None
    held = _resources(tres if started else "")
    return ListedRun(
        id=values.count(job_id),
        shown_id=shown_id,
        state=accounting.state_of(state),
        submit=values.timestamp(submit) or 0,
        start=started,
        end=values.timestamp(end),
        elapsed=values.count(elapsed) if started else 0,
        suspended=_seconds(suspended),
        nodes=nodes if started else "",
        account=account,
        partition=partition,
        qos=qos,
        user=user,
        resources=held.amounts,
        gpus=held.gpus,
        billing=held.billing,
    )


def _seconds(text: str) -> int:
    return 0 if text == "00:00:00" else int(values.duration(text))
