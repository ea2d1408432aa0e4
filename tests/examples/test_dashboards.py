"""The dashboards as files. test_live_queries.py runs their queries."""

import re
import subprocess
import sys

import pytest

from tests.examples import promql
from tests.examples.stack import EXAMPLES

each_dashboard = pytest.mark.parametrize(
    "dashboard", promql.ALL_DASHBOARDS.values(), ids=promql.ALL_DASHBOARDS
)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="grafana-foundation-sdk needs Python 3.11")
def test_the_json_is_what_the_code_generates(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "grafana/generate.py", tmp_path], check=True)
    fresh, committed = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (tmp_path, promql.DASHBOARD_FOLDER)
    )
    stale = [name for name in fresh | committed if fresh.get(name) != committed.get(name)]
    assert not stale, "run: python examples/grafana/generate.py"
    assert len(fresh) >= 6


@each_dashboard
def test_it_offers_exactly_the_variables_that_it_uses(dashboard):
    queries = " ".join(target["expr"] for _, target in promql.targets(dashboard))
    assert set(re.findall(r"\$([a-z]+)", queries)) == set(promql.variable_queries(dashboard))


@each_dashboard
def test_panels_do_not_overlap(dashboard):
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in dashboard["panels"])
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) == 23


@each_dashboard
def test_each_query_has_the_agents_interval_as_its_min_step(dashboard):
    """Without it Grafana makes the window of a rate too short for two readings."""
    assert {target.get("interval") for _, target in promql.targets(dashboard)} == {"1m"}


def unit_of(panel, target):
    if panel["type"] != "table":
        return panel["fieldConfig"]["defaults"]["unit"]
    column = panel["fieldConfig"]["overrides"][panel["targets"].index(target)]
    return column["properties"][0]["value"]


def units_that_fit(query):
    if query.endswith(" / $__rate_interval_ms"):
        return {"cpm"} if query.startswith("60000 * ") else set()
    if re.search(r" / 3600(000)?\b", query) and not query.endswith("> 0)"):
        return {"locale"}  # resource-hours, which `short` would abbreviate
    if "_cpu_time_seconds_total{" in query and query.startswith("sum by") and "last_over_time" in query:
        return {"s"}
    if query.startswith("count by"):
        return {"short"}
    if " / " not in query and "_node_job_" in query and "_ratio{" not in query:
        return {"bytes" if "_bytes{" in query else "watt" if "_joules_" in query else "short"}
    if query.endswith("> 0)") and " / " in query:
        return {"percentunit"}
    if "_resource_time_seconds_total{" in query:
        return {"short"}  # the mean of what is held
    if " / " in query or "_ratio{" in query or "_seconds_total{" in query:
        return {"percentunit"}
    if "_time_seconds{" in query:
        return {"dateTimeAsIso"} if query.startswith("1000 * ") else set()
    if "_seconds" in query or "_age_bucket" in query:
        return {"s"}
    if "rate(" in query:
        return {"cpm"} if query.startswith("60 * ") else {"ops"}
    return {"bytes"} if 'resource_type="memory"' in query else {"short", "bool_yes_no"}


@each_dashboard
def test_units_fit_the_queries(dashboard):
    for panel, target in promql.targets(dashboard):
        assert unit_of(panel, target) in units_that_fit(target["expr"]), panel["title"]
