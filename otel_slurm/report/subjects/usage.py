"""What runs held during the period, and what that costs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cached_property

from msgspec import Struct

from otel_slurm.model import words
from otel_slurm.model.names import ANY, NONE
from otel_slurm.model.periods import ListedRun
from otel_slurm.model.runs import known_sum
from otel_slurm.report.calendar import Calendar
from otel_slurm.report.context import ReportContext
from otel_slurm.report.grouping import UNKNOWN, Key, main_gpu_type
from otel_slurm.report.period import HOUR
from otel_slurm.report.prices import PriceList, exact_cost, rounded
from otel_slurm.report.reservations import IdleReservations
from otel_slurm.report.subjects.subject import Subject
from otel_slurm.report.table import Column, Row, Table
from otel_slurm.support.grouping import group_by

_COLUMNS = [
    Column("runs", "runs", "count"),
    Column("cpu_seconds", "CPU-hours", "hours"),
    Column("gpu_seconds", "GPU-hours", "hours"),
    Column("memory_byte_seconds", "GiB-hours", "gib_hours"),
    Column("node_seconds", "node-hours", "hours"),
    Column("billing_seconds", "billing-hours", "hours"),
]
_IDLE_COLUMNS = {
    "cpu": Column("idle_reserved_cpu_seconds", "idle reserved CPU-h", "hours", is_optional=True),
    "gpu": Column("idle_reserved_gpu_seconds", "idle reserved GPU-h", "hours", is_optional=True),
}


class _Sums(Struct, gc=False):
    """Seconds of each resource, in one row and at one price."""

    runs: int = 0
    cpu: int = 0
    gpu: int = 0
    memory: int = 0
    node: int = 0
    billing: int = 0
    lacks_gpus: bool = False


class UsageSums:
    """Usage under one grouping. The calendar must have placed each batch."""

    def __init__(self, context: ReportContext, keys: Sequence[str], calendar: Calendar) -> None:
        self.grouping = context.grouping(*keys)
        self._context = context
        self._calendar = calendar
        self._prices = PriceList(context.config.prices)
        self._sums: dict[tuple[Key, int | None], _Sums] = defaultdict(_Sums)  # by row and price
        self._runs = 0
        self._has_untyped_gpus = False
        self._counted_twice: list[ListedRun] = []

    def add(self, runs: Iterable[ListedRun]) -> None:
        for run in runs:
            if parts := self._calendar.parts(run):
                self._runs += 1
                self._add_run(run, parts)

    def add_empty_row(self, key: Key) -> None:
        self._sums[key, None]

    def table(self) -> Table:
        by_row = group_by(self._sums, lambda place: place[0])
        rows = [self.grouping.row(key, **self._figures(places)) for key, places in by_row.items()]
        total: Row = {column.key: known_sum(row[column.key] for row in rows) for column in _COLUMNS}
        # The total is that of the rounded rows, as on an invoice.
        costs = [row["cost"] for row in rows]
        has_cost = self._prices.prices and None not in costs
        total |= {"runs": self._runs, "cost": sum(costs, self._rounded(Fraction())) if has_cost else None}
        self._add_notes()
        columns = [
            *self.grouping.columns,
            *_COLUMNS,
            Column("cost", "cost" if self._prices.prices else "", "money"),
        ]
        return Table(
            columns, self.grouping.in_order(rows, lambda row: (row["cost"] or 0, row["cpu_seconds"])), total
        )

    def _add_run(self, run: ListedRun, parts: Iterable[tuple[int, int]]) -> None:
        lacks_gpus = self._context.gpus.is_unknown(run)
        main_type = UNKNOWN if lacks_gpus else main_gpu_type(run)
        self._has_untyped_gpus |= ANY in run.gpus
        if run.start and run.start < run.submit and self._context.period.overlap(run.start, run.submit):
            self._counted_twice.append(run)
        held, last_row = run.resources, None
        for number, seconds in parts:
            day = self._calendar.days[number]
            sums = self._sums_of(run, day, main_type)
            sums.runs += sums is not last_row  # once in each row, however many of its days that has
            sums.cpu += held.get("cpu", 0) * seconds
            sums.memory += held.get("memory", 0) * seconds
            sums.node += held.get("node", 0) * seconds
            sums.billing += run.billing * seconds
            sums.lacks_gpus |= lacks_gpus
            for gpu_type, gpus in run.gpus.items():
                (sums if gpu_type == main_type else self._sums_of(run, day, gpu_type)).gpu += gpus * seconds
            last_row = sums

    def _sums_of(self, run: ListedRun, day: str, gpu_type: str) -> _Sums:
        price = self._prices.find(run.partition, run.qos, gpu_type) if self._prices.prices else None
        return self._sums[self.grouping.key(run, day, gpu_type), price]

    def _figures(self, places: Sequence[tuple[Key, int | None]]) -> Row:
        all_sums = [self._sums[place] for place in places]
        costs = [self._cost(self._sums[key, price], price) for key, price in places]
        has_cost = self._prices.prices and None not in costs
        return {
            "runs": sum(sums.runs for sums in all_sums),
            "cpu_seconds": sum(sums.cpu for sums in all_sums),
            "gpu_seconds": known_sum(None if sums.lacks_gpus else sums.gpu for sums in all_sums),
            "memory_byte_seconds": sum(sums.memory for sums in all_sums),
            "node_seconds": sum(sums.node for sums in all_sums),
            "billing_seconds": sum(sums.billing for sums in all_sums),
            "cost": self._rounded(sum(filter(None, costs), Fraction())) if has_cost else None,
        }

    def _cost(self, sums: _Sums, price: int | None) -> Fraction | None:
        if price is None:
            return None if sums.cpu or sums.gpu or sums.memory or sums.billing else Fraction()
        return exact_cost(self._prices.prices[price], sums.cpu, sums.gpu, sums.memory, sums.billing)

    def _rounded(self, cost: Fraction) -> Decimal:
        return rounded(cost, self._context.request.money_places)

    def _add_notes(self) -> None:
        source = self._context.source
        costs = [self._cost(sums, price) for (_, price), sums in self._sums.items()]
        if self._prices.prices and None in costs:
            rest = self._rounded(sum(filter(None, costs), Fraction()))
            source.note(
                "cost",
                f"The cost is unknown for {words.listed(self._prices.unpriced())}, which no [[prices]] table "
                f"can price. All other use costs {rest:,.2f}.",
            )
        if slips := self._prices.slips(source):
            source.note(
                "prices",
                f"[[prices]] names the {words.listed(slips)}, which no run had and Slurm does not show. "
                "If that is a slip, the runs that were meant got another price.",
            )
        if resized := self._counted_twice:
            overlap = self._context.period.overlap
            seconds = sum(
                run.resources.get("cpu", 0) * overlap(run.start or 0, run.submit) for run in resized
            )
            source.note(
                "resized_jobs",
                f"Job {words.listed([run.shown_id for run in resized], most=20)} was resized, and this "
                "release of Slurm records the new size from the job's start. "
                f"So {seconds / HOUR:,.2f} CPU-hours from before the resize count twice, here as in sacct.",
            )
        needs_types = "gpu_type" in self.grouping.keys or any(p.gpu_type for p in self._prices.prices)
        if self._has_untyped_gpus and needs_types:
            source.note(
                "gpu_types",
                f"Accounting has no type for some GPUs, so theirs is `{ANY}`, for prices too. "
                "Add each type, such as gres/gpu:a100, to AccountingStorageTRES in slurm.conf.",
            )


class Usage(Subject):
    needs_running = True
    detail = "amounts"

    def __init__(self, context: ReportContext) -> None:
        self._context = context
        self._keys = context.request.by or ["account"]
        self._idle = IdleReservations(context.source, context.period)

    @cached_property
    def _calendar(self) -> Calendar:
        return self._context.calendar(self._keys, self._idle.cuts)

    @cached_property
    def _sums(self) -> UsageSums:
        return UsageSums(self._context, self._keys, self._calendar)

    def add_unfiltered(self, runs: list[ListedRun]) -> None:
        if self._idle.cuts:
            self._calendar.place(runs)
            self._idle.add(runs, self._calendar)

    def add(self, runs: list[ListedRun]) -> None:
        if not self._idle.cuts:
            self._calendar.place(runs)
        self._sums.add(runs)

    def tables(self) -> dict[str, Table]:
        idle = self._idle_by_row()
        for key in idle or ():
            self._sums.add_empty_row(key)
        table = self._sums.table()
        for resource, column in _IDLE_COLUMNS.items():
            for row in table.rows:
                key = tuple(row[name] for name in self._keys)
                row[column.key] = None if idle is None else known_sum(idle.get(key, {}).get(resource, ()))
            table.total[column.key] = (
                None if idle is None else known_sum(row[column.key] for row in table.rows)
            )
            table.columns.append(column)
        return {"usage": table}

    def _idle_by_row(self) -> Mapping[Key, Mapping[str, list[int | None]]] | None:
        """Idle time has an account, maybe a user, and a day. For the other keys its value is `none`."""
        found = self._idle.find(self._calendar, by_day="day" in self._keys)
        if found is None:
            return None
        if found and (others := self._context.request.filters.keys() - {"account", "branch", "user"}):
            why = f"sreport cannot select it by --{min(others)}"
            self._context.source.unknown["idle_reserved"] = f"Idle reserved time is unknown, because {why}."
            return None
        rows: dict[Key, dict[str, list[int | None]]] = defaultdict(lambda: defaultdict(list))
        for idle in found:
            owner = ListedRun(id=0, submit=0, account=idle.account, user=idle.user, partition=NONE, qos=NONE)
            if self._context.selection.of([owner]):
                rows[self._sums.grouping.key(owner, idle.day, NONE)][idle.resource].append(idle.seconds)
        return rows
