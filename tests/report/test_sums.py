"""Usage adds up exactly, however a period is cut and its rows are grouped."""

from datetime import datetime, timezone
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_slurm.config import Config
from otel_slurm.config.prices import Price
from tests.report.accounting import GIB, Accounting, MadeUp
from tests.support.reports import AMOUNTS

HOUR, DAY = 3600, 86400
BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
SANTIAGO = "<-04>4<-03>,M9.1.6/24,M4.1.6/24"  # its clocks change at midnight
KEYS = ("account", "user", "partition", "qos", "gpu_type", "day", "month", "department", "job")
CONFIG = Config(
    account_attributes={"department": {"science": "science"}},
    prices=[Price(gpu_type="a100", gpu_hour=Decimal("1.7")), Price(cpu_hour=Decimal("0.07"))],
)


def utc(*parts):
    return int(datetime(*parts, tzinfo=timezone.utc).timestamp())


# Whole hours are likely, so that runs and periods begin and end on the same second, and at midnight.
LENGTHS = st.integers(0, DAY) | st.integers(0, 24).map(lambda hours: hours * HOUR)
OFFSETS = st.integers(0, 5 * DAY) | st.integers(0, 5 * 24).map(lambda hours: hours * HOUR)
RUNS = st.lists(
    st.builds(
        MadeUp,
        start=OFFSETS,
        stretches=st.sampled_from([1, 1, 3, 5]).flatmap(lambda n: st.lists(LENGTHS, min_size=n, max_size=n)),
        cpus=st.integers(1, 64),
        gpus=st.sampled_from([(), (("a100", 2),), (("h100", 1),), (("a100", 1), ("h100", 3))]),
        account=st.sampled_from(["physics", "chem", "ml"]),
        user=st.sampled_from(["bin", "man"]),
        partition=st.sampled_from(["batch", "gpu"]),
        qos=st.sampled_from(["normal", "high"]),
    ),
    max_size=15,
)


@pytest.mark.parametrize(
    ("rule", "origin"),
    [
        (BERLIN, utc(2025, 3, 28)),
        (BERLIN, utc(2025, 10, 24)),
        (SANTIAGO, utc(2025, 9, 5)),
        (SANTIAGO, utc(2025, 4, 3)),
    ],
)
@settings(max_examples=60)
@given(
    runs=RUNS, cuts=st.sets(OFFSETS, min_size=3, max_size=3), by=st.lists(st.sampled_from(KEYS), unique=True)
)
def test_adjoining_periods_and_the_rows_of_any_grouping_add_up(zone, rule, origin, runs, cuts, by):
    zone(rule)
    runs = [run._replace(start=origin + run.start) for run in runs]
    first, middle, last = sorted(origin + cut for cut in cuts)
    spans = ((first, last), (first, middle), (middle, last))
    whole, before, after = (
        Accounting(runs).report("usage", *span, by, config=CONFIG).tables["usage"] for span in spans
    )

    for table, span in zip((whole, before, after), spans, strict=True):
        assert table.total["cpu_seconds"] == sum(run.cpus * run.seconds_in(*span) for run in runs)
        assert table.total["gpu_seconds"] == sum(
            n * run.seconds_in(*span) for run in runs for _, n in run.gpus
        )
        assert table.total["memory_byte_seconds"] == table.total["cpu_seconds"] * GIB
        for amount in (*AMOUNTS, "cost", *(() if {"day", "month"} & set(by) else ["runs"])):
            assert sum(row[amount] for row in table.rows) == table.total[amount]

    def by_row(table, amount):
        return {tuple(row[key] for key in by or ["account"]): row[amount] for row in table.rows}

    for amount in AMOUNTS:
        halves = by_row(before, amount), by_row(after, amount)
        for key, value in by_row(whole, amount).items():
            assert value == sum(half.get(key, 0) for half in halves)
    rounding = Decimal("0.000002") * len(whole.rows)
    assert abs(before.total["cost"] + after.total["cost"] - whole.total["cost"]) <= rounding


@pytest.mark.parametrize(
    ("rule", "day", "hours"),
    [
        (BERLIN, "2025-03-30", 23),
        (BERLIN, "2025-10-26", 25),
        (SANTIAGO, "2025-09-07", 23),
        (SANTIAGO, "2025-04-05", 25),
    ],
)
def test_a_day_on_which_the_clocks_change_is_as_long_as_it_was(zone, rule, day, hours):
    zone(rule)
    noon = utc(*map(int, day.split("-")), 12)
    accounting = Accounting([MadeUp(noon - 9 * DAY, [18 * DAY])])
    rows = accounting.report("usage", noon - 3 * DAY, noon + 3 * DAY, ["day"]).tables["usage"].rows[1:-1]
    assert {row["day"]: row["cpu_seconds"] // HOUR for row in rows if row["cpu_seconds"] != DAY} == {
        day: hours
    }


@settings(max_examples=40)
@given(runs=RUNS, cuts=st.sets(OFFSETS, min_size=3, max_size=3))
def test_each_start_and_each_end_is_in_one_of_adjoining_periods(runs, cuts):
    origin = utc(2025, 1, 1)
    runs = [run._replace(start=origin + run.start) for run in runs]
    first, middle, last = sorted(origin + cut for cut in cuts)
    for span in ((first, middle), (middle, last)):
        waits, efficiency = (
            Accounting(runs).report(name, *span).tables[name] for name in ("waits", "efficiency")
        )
        started = [number for number, run in enumerate(runs) if span[0] <= run.start < span[1]]
        assert (waits.total["jobs"], waits.total["longest_seconds"]) == (
            len(started),
            max(started, default=None),
        )
        assert efficiency.total["runs"] == sum(span[0] <= run.end < span[1] for run in runs)
