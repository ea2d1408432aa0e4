"""What the terminal and HTML show alike: titles, the columns for people, and each value as text."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from otel_slurm.model import words
from otel_slurm.report.period import HOUR, Period
from otel_slurm.report.table import Column, Kind, Report, Row, Table
from otel_slurm.support.text import printable

TITLES = {
    "overview": "Overview",
    "days": "Use against capacity",
    "usage": "Usage",
    "users": "Largest users",
    "waits": "Waits",
    "efficiency": "Efficiency",
    "losses": "Hours of runs that ended badly",
    "nodes": "Node outages",
    "jobs": "Jobs",
}
NOTHING = {
    "waits": "No job started or waited.",
    "efficiency": "No run ended.",
    "losses": "No run ended badly.",
    "nodes": "No node was out of service.",
}
GENERATED = "This is the demo's generated history: none of these jobs ever ran."
ROWS_IN_OVERVIEW = 10
SCALES: dict[Kind, int] = {"hours": HOUR, "gib_hours": HOUR * 2**30, "energy": HOUR * 1000}
_MOST_ADVICE = 5
WRITERS: dict[Kind, Callable[[Any], str]] = {
    "text": printable,
    "code": str,
    "count": "{:,}".format,
    "size": words.size,
    "duration": words.duration,
    "share": "{:.0%}".format,
    "fine_share": lambda share: f"{int(share * 10_000 + 1e-6) / 100:.2f}%",  # never rounded up to 100%
    "money": "{:,.2f}".format,
    "time": lambda moment: time.strftime("%m-%d %H:%M:%S", time.localtime(moment)),
}
_UNKNOWN_IF_ABSENT = ("count", "money", "hours", "gib_hours")  # in the others, there is nothing to tell


class ShownTable(NamedTuple):
    columns: list[Column]
    rows: list[Row]
    cells: list[list[str]]  # of each row
    total: list[str]  # empty if the table has none to show
    more: int  # rows that are left out


def shown_table(table: Table, most: int | None) -> ShownTable:
    columns = [
        column
        for column in table.columns
        if column.heading and (not column.is_optional or any(row[column.key] for row in table.rows))
    ]
    writers = [_writer(column, table.rows) for column in columns]
    rows = table.rows[:most]
    cells = [[write(row) for write in writers] for row in rows]
    total = [
        write(table.total) if column.key in table.total and column.kind != "text" else ""
        for column, write in zip(columns, writers, strict=True)
    ]
    has_total = any(total) and len(table.rows) > 1
    return ShownTable(
        columns, rows, cells, ["total", *total[1:]] if has_total else [], len(table.rows) - len(rows)
    )


def heading(report: Report) -> str:
    return printable(TITLES[report.subject] + (f" of {report.cluster}" if report.cluster else ""))


def scope(report: Report) -> str:
    """The period and the filters."""
    period = f"{words.moment(report.period.start)} to {words.moment(report.period.end)}"
    return printable(f"{period}; {report.selection}" if report.selection else period)


def advice(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """The worst job of the first rows that have advice, and that advice."""
    found = [(row["worst_job"], printable(" ".join(row["advice"]))) for row in rows if row.get("advice")]
    return found[:_MOST_ADVICE]


def timeline_span(rows: Sequence[Row], period: Period) -> Period:
    """The part of the period in which these jobs were queued or ran."""
    start = max(period.start, min(row["submit"] for row in rows))
    return Period(start, max(start + 1, min(period.end, max(row["end"] or period.end for row in rows))))


def timeline_of(row: Row, span: Period) -> tuple[float, float, float]:
    """Where in the span, from 0 to 1, a job was submitted, started and ended."""
    end = row["end"] or span.end
    submit, start, end = (
        min(max((moment - span.start) / span.seconds, 0), 1)
        for moment in (row["submit"], row["start"] or end, end)
    )
    return min(submit, start), start, end


def _writer(column: Column, rows: Sequence[Row]) -> Callable[[Row], str]:
    write_value = _value_writer(column, rows)

    def write(row: Row) -> str:
        if (value := row[column.key]) is not None:
            return write_value(value)
        return "?" if column.kind in _UNKNOWN_IF_ABSENT or row.get(column.share_of) else "-"

    return write


def _value_writer(column: Column, rows: Sequence[Row]) -> Callable[[Any], str]:
    if scale := SCALES.get(column.kind):
        largest = max((row[column.key] or 0 for row in rows), default=0) / scale
        digits = 0 if largest >= 10_000 else 1 if largest >= 10 else 2 if largest >= 0.1 else 4
        return lambda value: f"{value / scale:,.{digits}f}"
    return WRITERS[column.kind]
