"""A report as plain text. Its tables are never narrowed to the terminal, as that would cut figures."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from otel_slurm.model import words
from otel_slurm.report.formats import cells
from otel_slurm.report.period import Period
from otel_slurm.report.table import Report, Row, Table
from otel_slurm.support.text import printable

_TIMELINE_WIDTH = 30
_DAY_BAR_WIDTH = 20
_WIDEST_PROSE = 110
_WIDEST_TEXT = 40  # in a cell; CSV and JSON have it whole
_QUEUED, _RUNNING = "·", "█"


def report_lines(report: Report) -> Iterator[str]:
    yield f"{cells.heading(report)}, {cells.scope(report)}"
    if report.is_generated:
        yield cells.GENERATED
    is_overview = len(report.tables) > 1
    for name, table in report.tables.items():
        yield ""
        if is_overview:
            yield cells.TITLES[name]
        most = cells.ROWS_IN_OVERVIEW if is_overview and name != "days" else None
        yield from _section(name, table, most, report.period)
    if report.unknown:
        yield ""
    for sentence in report.unknown.values():
        yield from _wrapped(f"Note: {printable(sentence)}")


def _section(name: str, table: Table, most: int | None, period: Period) -> Iterator[str]:
    if not table.rows:
        yield cells.NOTHING.get(name, "No runs.")
        return
    shown = cells.shown_table(table, most)
    lines = [[column.heading for column in shown.columns], *shown.cells]
    is_text = [column.kind in ("text", "time") for column in shown.columns]
    pictures = _pictures(name, shown.rows, period)
    heading, *rows, total = _aligned([*lines, shown.total or [""] * len(is_text)], is_text)
    for line, picture in zip([heading, *rows], pictures, strict=True):
        yield f"{line}  {picture}".rstrip()
    if shown.more:
        yield f"and {shown.more:,} more"
    if shown.total:
        yield total.rstrip()
    if name == "jobs":
        span = cells.timeline_span(shown.rows, period)
        yield ""
        yield f"{_QUEUED} queued, {_RUNNING} running; from {' to '.join(map(words.moment, span))}"
    if advice := cells.advice(shown.rows):
        yield ""
        for job, text in advice:
            yield from _wrapped(f"Job {job}: {text}")


def _pictures(name: str, rows: Sequence[Row], period: Period) -> list[str]:
    """What stands after the heading, and after each row."""
    if name == "jobs":
        span = cells.timeline_span(rows, period)
        return ["timeline", *(_timeline(row, span) for row in rows)]
    if name == "days":
        return [
            "CPUs",
            *(_RUNNING * round(_DAY_BAR_WIDTH * min(row["cpu_utilization"] or 0, 1)) for row in rows),
        ]
    return [""] * (len(rows) + 1)


def _timeline(row: Row, span: Period) -> str:
    """Even the shortest run gets a cell."""
    submit, start, end = (
        min(int(at * _TIMELINE_WIDTH), _TIMELINE_WIDTH - 1) for at in cells.timeline_of(row, span)
    )
    last = _RUNNING * (end - start + 1) if row["start"] else _QUEUED
    return " " * submit + _QUEUED * (start - submit) + last


def _aligned(lines: Sequence[Sequence[str]], is_text: Sequence[bool]) -> list[str]:
    lines = [
        [cell if len(cell) <= _WIDEST_TEXT else cell[: _WIDEST_TEXT - 1] + "…" for cell in line]
        for line in lines
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(cell: str, width: int, left: bool) -> str:
        padding = " " * (width - cell_len(cell))
        return cell + padding if left else padding + cell

    return ["  ".join(map(padded, line, widths, is_text)) for line in lines]


def _wrapped(text: str) -> list[str]:
    width = min(shutil.get_terminal_size((_WIDEST_PROSE, 0)).columns, _WIDEST_PROSE)
    return textwrap.wrap(text, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
