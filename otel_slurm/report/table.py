"""A finished report, before it has a format. Amounts are in seconds and bytes, and None is unknown."""

from typing import Any, Literal, NamedTuple

from otel_slurm.report.period import Period

Row = dict[str, Any]
Kind = Literal[
    "text",
    "count",
    "code",
    "hours",
    "gib_hours",
    "size",
    "duration",
    "share",
    "fine_share",
    "money",
    "time",
    "energy",
]


class Column(NamedTuple):
    key: str  # in a row, and in JSON
    heading: str  # for people. Without one, the column is only in CSV and JSON
    kind: Kind
    is_optional: bool = False  # people see it only if some row has a value in it
    share_of: str = ""  # the key of the whole. Where there is one, an absent share is unknown


class Table(NamedTuple):
    columns: list[Column]
    rows: list[Row]
    total: Row


class Report(NamedTuple):
    subject: str
    cluster: str | None
    period: Period
    selection: str  # the filters, as they were typed
    tables: dict[str, Table]  # by subject. The page for a manager has several, and its first is by day
    unknown: dict[str, str]
    is_generated: bool


def share(part: float | None, whole: float | None) -> float | None:
    return round(part / whole, 4) if whole and part is not None else None
