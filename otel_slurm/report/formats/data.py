"""A report for programs: JSON in seconds and bytes, and CSV in hours and GiB."""

import csv
import json
import re
from datetime import datetime
from decimal import Decimal
from typing import Any, TextIO

from otel_slurm.report.formats.cells import SCALES
from otel_slurm.report.period import HOUR
from otel_slurm.report.table import Column, Report
from otel_slurm.support.text import printable

_CSV_SCALES = SCALES | {"duration": HOUR, "size": 2**30}
_CSV_ENDINGS = {"_byte_seconds": "_gib_hours", "_seconds": "_hours", "_bytes": "_gib", "_joules": "_kwh"}
# A spreadsheet runs a cell that starts so. In many countries it also starts a cell after a semicolon.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def write_json(report: Report, output: TextIO) -> None:
    first, *others = report.tables
    document: dict[str, Any] = {
        "cluster": report.cluster,
        "generated": report.is_generated,
        "from": report.period.start,
        "to": report.period.end,
        "rows": report.tables[first].rows,
        "total": report.tables[first].total,
        "unknown": report.unknown,
    }
    for name in others:
        document[name] = {"rows": report.tables[name].rows, "total": report.tables[name].total}
    json.dump(document, output, indent=1, default=_number)
    output.write("\n")


def write_csv(report: Report, output: TextIO) -> None:
    """Only the rows, so that a column's sum is the total."""
    table = next(iter(report.tables.values()))
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_csv_name, table.columns))
    writer.writerows([_csv_cell(row[column.key], column) for column in table.columns] for row in table.rows)


def _number(money: Decimal) -> float:
    """JSON gets the same digits, for up to 15 of them."""
    return float(money)


def _csv_name(column: Column) -> str:
    for ending, in_csv in _CSV_ENDINGS.items():
        if column.kind != "text" and column.key.endswith(ending):
            return column.key.removesuffix(ending) + in_csv
    return column.key


def _csv_cell(value: Any, column: Column) -> object:
    if value is None:
        return ""
    if column.kind == "text":
        return _FORMULA.sub(r"\1'", printable(value if isinstance(value, str) else " ".join(value)))
    if column.kind == "time":
        return datetime.fromtimestamp(value).astimezone().isoformat()
    return f"{value / _CSV_SCALES[column.kind]:.4f}" if column.kind in _CSV_SCALES else value
