"""The alert rules, against their promtool cases."""

import re
import subprocess

import pytest
import yaml

from tests.examples import promql

CASE_FILES = [path.with_suffix(".test.yaml") for path in (promql.ALERTS, promql.NODE_RULE_FILE)]
CASES = [case for path in CASE_FILES for case in yaml.safe_load(path.read_text())["tests"]]
CHECKS = [check for case in CASES for check in case["promql_expr_test"]]
RULES = promql.RULES | promql.NODE_RULES


def test_promtool_passes_every_case(needs_prometheus):
    done = subprocess.run(["promtool", "test", "rules", *CASE_FILES], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", RULES)
def test_alert_has_a_remedy_and_a_case_each_way(name):
    rule = RULES[name]
    assert rule["labels"]["severity"] in ("critical", "warning", "info")
    assert rule["annotations"]["action"].endswith(".")

    outcomes = [check["exp_samples"] for check in CHECKS if f'alertname="{name}"' in check["expr"]]
    assert {bool(samples) for samples in outcomes} == {True, False}

    firing = next(samples for samples in outcomes if samples)[0]["labels"]
    assert set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])) <= promql.matched_labels(
        firing
    )
