"""Brings the replies of an older recording into the form that the backends expect today."""

from dataclasses import replace

from otel_slurm.slurm.commands.accounting import COLUMNS, STEP_COLUMNS
from otel_slurm.slurm.commands.squeue import ELAPSED_FIELD, OWN_FIELDS, Layout
from otel_slurm.slurm.commands.tables import delimiter_of, table_rows
from otel_slurm.slurm.run_use import STEPS_REPLY
from otel_slurm.slurm.transport import Reply

# Where a recording lacks the first reply, the second holds what it has of the answer.
_ANSWERED_BY = {
    STEPS_REPLY: "accounting",  # the steps used to come with the list of runs
    "job_details": "jobs",
}


def upgraded(replies: dict[str, Reply], failures: dict[str, str]) -> tuple[dict[str, Reply], dict[str, str]]:
    replies, failures = dict(replies), dict(failures)
    for name in replies.keys() & {"jobs", "job_details"}:
        if replies[name].request[:1] == ("squeue",):
            replies[name] = _in_todays_order(replies[name])
    if "accounting" in replies and replies["accounting"].request[:1] == ("sacct",):
        replies["accounting"] = with_todays_columns(replies["accounting"])
    for lacking, instead in _ANSWERED_BY.items():
        if lacking not in replies and lacking not in failures:
            if instead in replies:
                replies[lacking] = replies[instead]
            elif instead in failures:
                failures[lacking] = failures[instead]
    return replies, failures


def with_todays_columns(runs: Reply) -> Reply:
    """Adds to sacct's table, as empty cells, the columns that were not asked for then."""
    header, *rows = table_rows(runs)
    wanted = f"{COLUMNS},{STEP_COLUMNS}" if "TotalCPU" in header else COLUMNS
    lacking = [column for column in wanted.split(",") if column not in header]
    if runs.status or not lacking or header[0] != "JobIDRaw":
        return runs
    table = [header + lacking, *(row + [""] * len(lacking) for row in rows)]
    delimiter = delimiter_of(runs.text.partition("\n")[0])
    return replace(runs, body="".join(delimiter.join(row) + "\n" for row in table).encode())


def _in_todays_order(jobs: Reply) -> Reply:
    """Puts squeue's columns in the order that the parser reads: a job's own, its spec, and its run time."""
    old = Layout.of(jobs)
    spec_fields = [field for field in old.fields if field not in (*OWN_FIELDS, ELAPSED_FIELD)]
    new = old._replace(fields=[*OWN_FIELDS, *spec_fields, ELAPSED_FIELD])
    if new == old or not old.separator or jobs.status:
        return jobs

    def reordered(row: bytes) -> bytes:
        cells = row.split(old.separator)
        if len(cells) != len(old.fields):
            return b" ".join(cells)  # it stays unreadable
        by_field = dict(zip(old.fields, cells, strict=True))
        return new.separator.join(by_field.get(field, b"N/A") for field in new.fields)

    body = b"".join(reordered(row) + new.row_end for row in old.rows(jobs))
    return replace(jobs, request=(*jobs.request[:-1], new.columns()), body=body)
