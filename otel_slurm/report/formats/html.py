"""A report as one HTML file with charts. It has no script and loads nothing, so that it can be mailed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from otel_slurm.model import words
from otel_slurm.report.formats import cells
from otel_slurm.report.period import HOUR, Period
from otel_slurm.report.table import Report, Row, Table
from otel_slurm.web.rendering import render

_MOST_ROWS = 2000
_MOST_DAY_LABELS = 8
_WENT_WELL = ("completed", "running", "suspended", "resizing")

Bar = list[tuple[float, str]]  # each part's width in percent, and its colour


class _Chart(NamedTuple):
    """A stacked bar in each row of a table."""

    legend: list[tuple[str, str]]  # a label and a colour for each part
    amounts: Callable[[Row], Sequence[float | None]]


class _Section(NamedTuple):
    name: str
    table: cells.ShownTable
    legend: list[tuple[str, str]]
    bars: list[Bar]  # of each row
    span: Period | None  # of a timeline


def _wait_parts(row: Row) -> Sequence[float]:
    median, p90 = row["median_seconds"] or 0, row["p90_seconds"] or 0
    return median, p90 - median


_CPU_HOURS = _Chart([("CPU-hours", "blue")], lambda row: [row["cpu_seconds"]])
_CHARTS = {
    "usage": _CPU_HOURS,
    "users": _CPU_HOURS,
    "waits": _Chart([("median", "blue"), ("up to the 90th percentile", "amber")], _wait_parts),
    "efficiency": _Chart(
        [("CPU-hours used", "green"), ("wasted", "amber")],
        lambda row: [row["cpu_seconds"] and row["cpu_used_seconds"], row["wasted_cpu_seconds"]],
    ),
    "losses": _Chart([("CPU-hours", "red")], lambda row: [row["cpu_seconds"]]),
    "nodes": _Chart([("hours out of service", "red")], lambda row: [row["outage_seconds"]]),
}


def report_html(report: Report) -> str:
    most = cells.ROWS_IN_OVERVIEW if len(report.tables) > 1 else _MOST_ROWS
    days = report.tables["days"].rows if "days" in report.tables else []
    return render(
        "report.html",
        report=report,
        cells=cells,
        figures=_figures(report),
        days=days,
        days_per_label=-(-len(days) // _MOST_DAY_LABELS),
        sections=[
            _section(name, table, most, report.period)
            for name, table in report.tables.items()
            if name != "days"
        ],
    )


def _section(name: str, table: Table, most: int, period: Period) -> _Section:
    shown = cells.shown_table(table, most)
    if name == "jobs":
        span = cells.timeline_span(shown.rows, period) if shown.rows else period
        legend = [("queued", "amber"), ("running", "blue"), ("ran, and did not complete", "red")]
        return _Section(name, shown, legend, [_timeline(row, span) for row in shown.rows], span)
    chart = _CHARTS[name]
    amounts = [[amount or 0 for amount in chart.amounts(row)] for row in shown.rows]
    longest = max(map(sum, amounts), default=0) or 1
    bars = [
        [
            (100 * amount / longest, colour)
            for amount, (_, colour) in zip(parts, chart.legend, strict=True)
            if amount
        ]
        for parts in amounts
    ]
    return _Section(name, shown, chart.legend, bars, None)


def _timeline(row: Row, span: Period) -> Bar:
    submit, start, end = (100 * at for at in cells.timeline_of(row, span))
    before = [(width, colour) for width, colour in ((submit, "gap"), (start - submit, "amber")) if width]
    return (
        [*before, (end - start, "blue" if row["state"] in _WENT_WELL else "red")] if row["start"] else before
    )


def _figures(report: Report) -> list[tuple[str, str, str]]:
    """The headline figures, each with a label and a remark. Those that are unknown are left out."""
    totals = {name: table.total for name, table in report.tables.items()}
    figures = []

    def add(table: str, key: str, label: str, write: Callable[[float], str], remark: str = "") -> None:
        if (value := totals.get(table, {}).get(key)) is not None:
            figures.append((label, write(value), remark))

    def of_capacity(key: str) -> str:
        share = totals.get("days", {}).get(key)
        return "" if share is None else f"{share:.0%} of the cluster"

    add("usage", "cpu_seconds", "CPU-hours", _hours, of_capacity("cpu_utilization"))
    if totals.get("usage", {}).get("gpu_seconds"):
        add("usage", "gpu_seconds", "GPU-hours", _hours, of_capacity("gpu_utilization"))
    add("usage", "cost", "Cost", "{:,.2f}".format)
    add("usage", "runs", "Runs", "{:,}".format)
    add("waits", "median_seconds", "Median wait", words.duration)
    add("efficiency", "cpu_efficiency", "CPU time used", "{:.0%}".format, "of what runs held")
    if report.subject != "overview":
        add("waits", "p90_seconds", "90th percentile", words.duration)
        add("waits", "waiting_jobs", "Still waiting", "{:,}".format, "jobs at the period's end")
        add("efficiency", "wasted_cpu_seconds", "CPU-hours wasted", _hours)
        add("efficiency", "memory_efficiency", "Memory used", "{:.0%}".format, "at each run's peak")
        add("nodes", "outages", "Outages", "{:,}".format)
        add("nodes", "lost_cpu_seconds", "CPU-hours lost", _hours, "in runs that nodes killed")
    add("nodes", "availability", "Nodes available", cells.WRITERS["fine_share"])
    return figures


def _hours(seconds: float) -> str:
    return f"{seconds / HOUR:,.{0 if seconds >= 100 * HOUR else 1}f}"
