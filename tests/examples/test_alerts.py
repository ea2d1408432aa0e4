"""The alert rules, against their promtool cases."""

import re
import subprocess

import pytest
import yaml

from tests.examples import promql

CASES = promql.ALERTS.with_name("alerts.test.yaml")
CHECKS = [check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["promql_expr_test"]]


def test_promtool_passes_every_case(needs_prometheus):
    done = subprocess.run(["promtool", "test", "rules", CASES], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", promql.RULES)
def test_alert_has_a_remedy_and_a_case_each_way(name):
    rule = promql.RULES[name]
    assert rule["labels"]["severity"] in ("critical", "warning", "info")
    assert rule["annotations"]["action"].endswith(".")

    outcomes = [check["exp_samples"] for check in CHECKS if f'alertname="{name}"' in check["expr"]]
    assert {bool(samples) for samples in outcomes} == {True, False}

    firing = next(samples for samples in outcomes if samples)[0]["labels"]
    assert set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])) <= promql.matched_labels(
        firing
    )
