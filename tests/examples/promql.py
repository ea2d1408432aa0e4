"""The queries of the shipped dashboards and alerts, and what they refer to."""

import json
import re

import yaml

from tests.examples.stack import EXAMPLES

ALERTS = EXAMPLES / "prometheus/alerts.yaml"
NODE_RULE_FILE = EXAMPLES / "prometheus/node-rules.yaml"
DASHBOARD_FOLDER = EXAMPLES / "grafana/dashboards"
ALL_DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(DASHBOARD_FOLDER.glob("*.json"))}
# These need node agents too.
NODE_DASHBOARDS = {name: ALL_DASHBOARDS[name] for name in ("slurm-job", "slurm-waste")}
DASHBOARDS = {name: dashboard for name, dashboard in ALL_DASHBOARDS.items() if name not in NODE_DASHBOARDS}


def _alerts(path):
    rules = (rule for group in yaml.safe_load(path.read_text())["groups"] for rule in group["rules"])
    return {rule["alert"]: rule for rule in rules if "alert" in rule}


RULES = _alerts(ALERTS)
NODE_RULES = _alerts(NODE_RULE_FILE)

_SELECTOR = re.compile(r"\b(slurm_\w+)(\{[^}]*\})?")
_LABEL_LIST = re.compile(r"\b(?:by|without|on|ignoring) \(([^)]*)\)")


def targets(dashboard):
    """(panel, query)"""
    return [(panel, target) for panel in dashboard["panels"] for target in panel.get("targets", ())]


def variable_queries(dashboard):
    """Each variable's selector, and the label whose values it offers."""
    return {
        variable["name"]: re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        for variable in dashboard["templating"]["list"]
        if variable["type"] == "query"
    }


def selectors(query):
    """(metric name, matchers in braces)"""
    return _SELECTOR.findall(query)


def matched_labels(matchers):
    return set(re.findall(r'(\w+)(?:=|!=|=~|!~)"', matchers))


def grouping_labels(query):
    return {label.strip() for labels in _LABEL_LIST.findall(query) for label in labels.split(",")}


def filled(query, cluster, pool=".*", queue=".*", **more):
    """As Grafana would send it."""
    values = {"cluster": cluster, "pool": pool, "queue": queue, "__rate_interval": "4m", "__range": "6h"}
    values |= {"ancestor": ".*", "__rate_interval_ms": "240000", "__interval": "1m", "__interval_ms": "60000"}
    return re.sub(r"\$(\w+)", lambda match: (values | more)[match[1]], query)
