from decimal import Decimal

import pytest

from otel_slurm.config import load_config
from otel_slurm.support.errors import ConfigError
from tests.report.accounting import Accounting, MadeUp

START, HOUR = 1_750_000_000, 3600
PRICES = """
[[prices]]
gpu_type = "A100"
gpu_hour = 1.10
cpu_hour = 0.01

[[prices]]
partition = ["gpu", "big*"]
gpu_hour = "2.5"

[[prices]]
partition = "batch,debug"
qos = "low"
cpu_hour = 0

[[prices]]
partition = "batch"
cpu_hour = 0.1
memory_gib_hour = 0.02
billing_hour = 0.003
"""


def usage(tmp_path, prices, *runs, by=("job",), places=2):
    (tmp_path / "prices.toml").write_text(prices)
    config = load_config(tmp_path / "prices.toml")
    report = Accounting(runs).report("usage", START, START + 10 * HOUR, by, places, config)
    table = report.tables["usage"]
    return {row[by[0]]: row["cost"] for row in table.rows} | {"total": table.total["cost"]}, report.unknown


def run(**fields):
    return MadeUp(START, [HOUR], **fields)


def test_the_first_price_that_matches_holds(tmp_path):
    costs, unknown = usage(
        tmp_path,
        PRICES,
        run(cpus=3, gpus=(("a100", 2),), partition="gpu"),
        run(cpus=3, gpus=(("h100", 2),), partition="bigmem"),
        run(cpus=3, qos="low"),
        run(cpus=10),
        run(cpus=3, gpus=(("a100", 3), ("h100", 1)), partition="gpu"),
    )
    expected = {"0": "2.23", "1": "5.00", "2": "0.00", "3": "1.26", "4": "5.83", "total": "14.32"}
    assert ({job: str(cost) for job, cost in costs.items()}, list(unknown)) == (expected, ["prices"])
    assert "names the partition 'debug', which" in unknown["prices"]  # no run had it, and no controller tells


def test_use_without_a_price_has_an_unknown_cost(tmp_path):
    costs, unknown = usage(
        tmp_path, PRICES, run(cpus=10), run(partition="debug", account="ml"), by=["account"]
    )
    assert costs == {"physics": Decimal("1.26"), "ml": None, "total": None}
    assert "partition debug with QOS normal" in unknown["cost"] and "costs 1.26" in unknown["cost"]
    assert usage(tmp_path, "", run()) == ({"0": None, "total": None}, {})


def test_money_is_decimal_and_rounded_once_for_each_row(tmp_path):
    assert usage(tmp_path, "[[prices]]\ncpu_hour = 1.005", run())[0]["total"] == Decimal("1.01")
    seconds = [MadeUp(START + number, [1]) for number in range(HOUR)]
    assert usage(tmp_path, "[[prices]]\ncpu_hour = 0.1", *seconds, by=["user"])[0]["bin"] == Decimal("0.10")


def test_a_mistyped_name_in_a_price_is_named(tmp_path):
    prices = '[[prices]]\nqos = ["low.", "high"]\ncpu_hour = 1\n[[prices]]\ncpu_hour = 2'
    costs, unknown = usage(tmp_path, prices, run(qos="low"))
    assert (costs["total"], "names the qos 'low.', which" in unknown["prices"]) == (2, True)


def test_gpus_without_a_type_are_named_where_prices_go_by_type(tmp_path):
    costs, unknown = usage(tmp_path, PRICES, run(gpus=(("any", 1),), partition="gpu"))
    assert (costs["total"], "gpu_types" in unknown) == (Decimal("2.50"), True)


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("cpu_hour = -1", "cpu_hour must be an amount of money such as 0.05, not -1"),
        ("cpu_hour = nan", "cpu_hour must be an amount"),
        ("cpu_hour = inf", "cpu_hour must be an amount"),
        ('cpu_hour = "1e999999"', "cpu_hour must be an amount"),
        ('cpu_hour = "1e-999999"', "cpu_hour must be an amount"),
        ('gpu_hour = "0,05"', r"prices\[0\].gpu_hour: Expected a number such as 0.05"),
        ('gpu_hour = "$2"', r"prices\[0\].gpu_hour: Expected a number such as 0.05"),
        ("gpu_hour = true", r"prices\[0\].gpu_hour: Expected a number"),
        ("cpu_hours = 1", "the nearest valid one is 'prices.cpu_hour'"),
        ('partition = "gpu"', "a price needs one of cpu_hour"),
        ('partition = ""\ncpu_hour = 1', "partition is empty"),
    ],
)
def test_a_bad_price_is_named(tmp_path, lines, named):
    with pytest.raises(ConfigError, match=named):
        usage(tmp_path, f"[[prices]]\n{lines}\n")
