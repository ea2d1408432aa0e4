"""A series that vanishes gets one staleness marker."""

import gzip
import math
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics import export as sdk

from otel_slurm.export.collection import Collection
from otel_slurm.export.otlp.metrics import MetricsEncoder
from otel_slurm.export.resource import agent_resource
from tests.examples.stack import ShippedCollector, write_url
from tests.support.agent import RunningAgent, get, session
from tests.support.daemons import free_port
from tests.support.page import Page
from tests.support.prometheus import Prometheus
from tests.support.stand_in import DEMO_RECORDING, StandIn, demo_jobs

CUMULATIVE = sdk.AggregationTemporality.CUMULATIVE
RESOURCE = agent_resource()
KINDS = ("gauge", "sum", "histogram")
SECOND = 10**9


def collection(series, now):
    """`series` are (kind, queue). Each metric is named after its kind, and every value is 5."""
    metrics = []
    for kind in KINDS:
        labels = [{"queue": queue} for of_kind, queue in series if of_kind == kind]
        numbers = [sdk.NumberDataPoint(attributes, 1, now, 5) for attributes in labels]
        histograms = [sdk.HistogramDataPoint(a, 1, now, 5, 9.0, [2, 3], [60], None, None) for a in labels]
        data = {
            "gauge": sdk.Gauge(numbers),
            "sum": sdk.Sum(numbers, CUMULATIVE, True),
            "histogram": sdk.Histogram(histograms, CUMULATIVE),
        }
        if labels:
            metrics.append(sdk.Metric(f"test.{kind}", "", "", data[kind]))
    return Collection(RESOURCE, metrics)


def points_in(batches):
    for batch in batches:
        request = ExportMetricsServiceRequest.FromString(gzip.decompress(batch))
        for metric in request.resource_metrics[0].scope_metrics[0].metrics:
            kind = metric.WhichOneof("data")
            assert metric.name == f"test.{kind}"
            for point in getattr(metric, kind).data_points:
                yield (kind, point.attributes[0].value.string_value), point


@given(st.lists(st.lists(st.tuples(st.sampled_from(KINDS), st.sampled_from("abcd")), unique=True)))
def test_exactly_the_vanished_series_are_marked_once_and_never_as_0(readings):
    encoder, before, last_time = MetricsEncoder(), set(), 0
    for series in readings:
        now = max(time.time_ns(), last_time + SECOND)
        for batches in encoder.encode(collection(series, now), {1, 3, 5000}).values():
            points = list(points_in(batches))
            assert sorted(key for key, point in points if not point.flags) == sorted(series)
            assert sorted(key for key, point in points if point.flags == 1) == sorted(before - set(series))
            for (kind, _), point in points:
                assert point.time_unix_nano == now if series else point.time_unix_nano > last_time
                if kind == "histogram":
                    assert (point.count, point.sum, point.bucket_counts) == (5, 9, [2, 3])
                else:
                    assert math.isnan(point.as_double) if point.flags else point.as_int == 5
        before, last_time = set(series), now


def test_a_marker_has_the_start_time_of_its_own_series():
    encoder, now = MetricsEncoder(), time.time_ns()
    points = [sdk.NumberDataPoint({"queue": queue}, start, now, 5) for queue, start in (("a", 1), ("b", 2))]
    encoder.encode(
        Collection(RESOURCE, [sdk.Metric("test.sum", "", "", sdk.Sum(points, CUMULATIVE, True))]), {9}
    )
    markers = points_in(encoder.encode(Collection(RESOURCE, []), {9})[9])
    assert {queue: point.start_time_unix_nano for (_, queue), point in markers} == {"a": 1, "b": 2}


def test_after_the_clock_is_set_back_a_marker_follows_its_series_and_no_later_one_is_in_the_future():
    encoder, now = MetricsEncoder(), time.time_ns()

    def marker_times(queues, at):
        batches = encoder.encode(collection([("gauge", queue) for queue in queues], at), {10})[10]
        return [point.time_unix_nano for _, point in points_in(batches) if point.flags]

    marker_times("abc", now + 180 * SECOND)
    assert marker_times("ab", now) > [now + 180 * SECOND]
    assert marker_times("a", now + 60 * SECOND) == [now + 60 * SECOND]


@pytest.fixture(scope="module")
def stack(tmp_path_factory, needs_collector, needs_prometheus):
    """A Collector that writes to Prometheus, and serves a page too."""
    folder, address = tmp_path_factory.mktemp("stack"), f"127.0.0.1:{free_port()}"
    with Prometheus(folder) as store:
        settings = {"REMOTE_WRITE_URL": write_url(store), "PROMETHEUS_LISTEN": address}
        with ShippedCollector(folder, "push-and-pull.yaml", **settings) as collector:
            yield store, collector, lambda: Page.parse(get(f"http://{address}/metrics").content)


def test_a_failed_reading_ends_gauges_counters_and_every_bucket(stack):
    store, collector, collectors_page = stack
    encoder, series = MetricsEncoder(), [(kind, queue) for kind in KINDS for queue in "ab"]

    def push_and_expect(reading, count):
        [batch] = encoder.encode(collection(reading, time.time_ns()), {5000})[5000]
        headers = {"Content-Type": "application/x-protobuf"}
        with session() as plain:
            answer = plain.post(f"{collector.url}/v1/metrics", gzip.decompress(batch), headers=headers)
        assert answer.ok
        collector.wait_until(lambda: len(store.query('{__name__=~"test_.+"}')) == count, f"{count} series")
        collector.wait_until(
            lambda: sum(name.startswith("test_") for name, _, _ in collectors_page().samples) == count,
            "the Collector's page",
        )

    for reading, count in ((series, 12), (series[::2], 6), ([], 0), (series, 12)):
        push_and_expect(reading, count)


@pytest.mark.parametrize(("protocol", "cluster"), [("http/protobuf", "by-http"), ("grpc", "by-grpc")])
def test_what_vanishes_is_gone_from_prometheus_with_the_same_reading(stack, tmp_path, protocol, cluster):
    store, collector, _ = stack
    slurm = StandIn(tmp_path)
    slurm.set_jobs([*demo_jobs(), demo_jobs()[4] | {"JobID": "9999", "Account": "brief"}])
    url = f"http://{collector.grpc_address}" if protocol == "grpc" else collector.url
    flags = ("--interval", 1, "--otlp-endpoint", url, "--otlp-protocol", protocol)
    config = f'[[clusters]]\nname = "{cluster}"'
    env = slurm.env | {"OTEL_RESOURCE_ATTRIBUTES": f"service.instance.id={cluster}"}

    def select(name, matchers=""):
        return f'{name}{{instance="{cluster}", {matchers}}}'

    def samples(selector):
        [row] = store.query(f"{selector}[10m]")
        return [(at, float(value)) for at, value in row["values"]]

    def assert_ends_with_the_next_reading(selector):
        agent.wait_until(lambda: not store.query(selector), f"{selector} to go")
        last, _ = samples(selector)[-1]
        readings = select("slurm_agent_source_up", 'source="config"')
        later = agent.wait_until(lambda: [at for at, _ in samples(readings) if at > last + 0.5], "a reading")
        assert store.query(selector, time=last)
        assert not store.query(selector, time=later[0] + 0.5)

    with RunningAgent(tmp_path, *flags, config=config, env=env) as agent:
        fault = select("slurm_node_fault_age_seconds", 'node="cpu04"')
        brief = select("slurm_job_count", 'queue="brief"')
        agent.wait_until(lambda: store.query(fault) and store.query(brief), "the first reading")

        nodes = DEMO_RECORDING.replies["nodes"].text.replace("State=DOWN ", "State=IDLE ")
        slurm.answer("nodes", re.sub(r" Reason=no power \S+", "", nodes))
        slurm.set_jobs(demo_jobs())
        assert_ends_with_the_next_reading(fault)
        assert_ends_with_the_next_reading(brief)
        assert [value for _, value in samples(brief)[-2:]] == [1, 0]

        slurm.behave("jobs", "echo 'squeue: error: no' >&2; exit 1")
        running = select("slurm_cluster_job_count", 'state="running"')
        assert_ends_with_the_next_reading(running)
        assert samples(running)[-1][1] > 0  # unknown is not 0

        def same_series():
            pushed = store.page(select("", '__name__=~"slurm_.+"')).series(ignoring=("job", "instance"))
            return pushed.keys() == {key for key in agent.page().series() if key[0] != "target_info"}

        assert agent.wait_until(same_series, "the push to equal the page")
