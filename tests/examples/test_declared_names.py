"""Dashboards and alerts use only the metrics and attributes that the default families declare."""

import re

import pytest

from otel_slurm.families.catalogue import FAMILIES, NODE_ONLY
from tests.examples import promql


def declared():
    families = [family for family in (*FAMILIES, *NODE_ONLY) if family.role == "default"]
    for metric in (metric for family in families for metric in family.metrics):
        labels = {"cluster", *metric.attributes}
        if "queue" in labels:
            labels.add("ancestor")  # matched where it is absent on purpose: see in_branch in queries.py
        if metric.kind == "histogram":
            yield f"{metric.prometheus_name}_bucket", labels | {"le"}
        else:
            yield metric.prometheus_name, labels


# Who calls slurmctld can only be told with the family users.
LABELS = dict(declared()) | {
    name: {"cluster", "user"} for name in ("slurm_user_rpc_calls_total", "slurm_user_rpc_time_seconds_total")
}


def undeclared(query):
    found = promql.selectors(query)
    assert found, f"no metric in {query}"
    wrong = {name for name, _ in found} - LABELS.keys()
    available = {"job", "instance"}
    for name, matchers in found:
        wrong |= promql.matched_labels(matchers) - LABELS.get(name, set())
        available |= LABELS.get(name, set())
    return wrong | (promql.grouping_labels(query) - available)


def test_a_wrong_name_would_be_found():
    query = 'sum by (user) (slurm_job_count{partition="a"}) / slurm_jobs'
    assert undeclared(query) == {"user", "partition", "slurm_jobs"}


@pytest.mark.parametrize("name", promql.ALL_DASHBOARDS)
def test_dashboard(name):
    dashboard = promql.ALL_DASHBOARDS[name]
    for panel, target in promql.targets(dashboard):
        assert not undeclared(target["expr"]), panel["title"]
        in_legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert in_legend <= promql.grouping_labels(target["expr"]), panel["title"]
    for selector, label in promql.variable_queries(dashboard).values():
        assert not undeclared(f"count by ({label}) ({selector})")


@pytest.mark.parametrize("name", promql.RULES | promql.NODE_RULES)
def test_alert(name):
    assert not undeclared((promql.RULES | promql.NODE_RULES)[name]["expr"])
