"""Grafana Cloud makes the agent's version a label, so after an upgrade every series is there twice."""

import pytest

from tests.examples import promql
from tests.examples.stack import ShippedCollector, write_url
from tests.support.agent import RunningAgent, session
from tests.support.prometheus import Prometheus
from tests.support.receiver import Receiver

pytestmark = pytest.mark.usefixtures("needs_collector", "needs_prometheus")


def demo_request(folder):
    with Receiver() as receiver:
        flags = ("--demo", "--no-listen", "--interval", 3600, "--otlp-endpoint", receiver.url)
        with RunningAgent(folder, *flags) as agent:
            return agent.wait_until(lambda: receiver.requests, "a reading")[0]


def push(request, version, collector, store):
    message, points = request.message, 0
    for metric in message.resource_metrics[0].scope_metrics[0].metrics:
        for point in getattr(metric, metric.WhichOneof("data")).data_points:
            point.attributes.add(key="service.version", value={"string_value": version})
            points += 1
    with session() as plain:
        headers = {"Content-Type": "application/x-protobuf"}
        assert plain.post(f"{collector.url}/v1/metrics", message.SerializeToString(), headers=headers).ok
    selector = f'{{service_version="{version}", cluster="demo"}}'
    collector.wait_until(lambda: len(store.query(selector)) >= points, "the reading")


def panels(store):
    """Each query's values. Not their labels, as topk chooses freely among equals."""
    return {
        target["expr"]: sorted(
            f"{float(row['value'][1]):.9g}" for row in store.query(promql.filled(target["expr"], "demo"))
        )
        for dashboard in promql.DASHBOARDS.values()
        for _, target in promql.targets(dashboard)
    }


def test_an_upgrade_changes_no_panel(tmp_path):
    request = demo_request(tmp_path)
    with (
        Prometheus(tmp_path) as store,
        ShippedCollector(tmp_path, "remote-write.yaml", REMOTE_WRITE_URL=write_url(store)) as collector,
    ):
        push(request, "1", collector, store)
        before = panels(store)
        push(request, "2", collector, store)
        assert sum(map(bool, before.values())) > 50
        assert panels(store) == before
