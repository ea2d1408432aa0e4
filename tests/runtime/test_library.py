import sys

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import otel_slurm
from otel_slurm.cli.options import DEMO
from tests.support.agent import ROOT
from tests.support.collector import FileCollector
from tests.support.daemons import Daemon
from tests.support.stand_in import StandIn, demo_jobs


def collect(reader, timeout_millis=60_000):
    reader.collect(timeout_millis)
    data, reader._metrics_data = reader._metrics_data, None
    scopes = data.resource_metrics[0].scope_metrics if data else []
    return {metric.name: metric.data.data_points for scope in scopes for metric in scope.metrics}


def instrumented(slurm, readers, **settings):
    provider = MeterProvider(readers, views=otel_slurm.views(), shutdown_on_exit=False)
    cluster = otel_slurm.Cluster(bin_dir=str(slurm.folder))
    return otel_slurm.instrument(provider, otel_slurm.Config(clusters=[cluster], **settings))


def test_readers_share_one_snapshot_for_the_interval_until_it_is_closed(tmp_path):
    slurm, readers = StandIn(tmp_path), [InMemoryMetricReader(), InMemoryMetricReader()]
    with instrumented(slurm, readers):
        slurm.set_jobs([demo_jobs()[4] | {"JobID": str(n), "Account": f"a{n}"} for n in range(2500)])
        assert len(collect(readers[0])["slurm.job.count"]) == 2500  # so the callback asked, and views() held
        slurm.set_jobs([])
        assert len(collect(readers[1])["slurm.job.count"]) == 2500
    assert collect(readers[0]) == {}


def test_histograms_are_recorded_once(tmp_path):
    slurm, reader = StandIn(tmp_path), InMemoryMetricReader()
    slurm.set_jobs([])
    with instrumented(slurm, [reader], interval=0.001):
        collect(reader)
        slurm.set_jobs([demo_jobs()[0] | {"TimeUsed": "2:00"}])
        collect(reader)
        [point] = collect(reader)["slurm.job.run.duration"]
    assert (point.count, point.sum, point.explicit_bounds[:3]) == (1, 120, (10, 60, 300))


def test_a_hanging_slurm_does_not_break_the_applications_collection(tmp_path):
    slurm, reader = StandIn(tmp_path), InMemoryMetricReader()
    provider = MeterProvider([reader], views=otel_slurm.views(), shutdown_on_exit=False)
    provider.get_meter("application").create_counter("requests").add(7)
    cluster = otel_slurm.Cluster(bin_dir=str(slurm.folder))
    with otel_slurm.instrument(provider, otel_slurm.Config(clusters=[cluster], timeout=600, interval=0.001)):
        before = collect(reader)
        slurm.behave("jobs", "sleep 600")
        during = collect(reader, timeout_millis=2000)
    assert during["requests"][0].value == 7
    for metrics in (before, during):
        assert sum(point.value for point in metrics["slurm.job.count"]) == 1016


def test_the_example_pushes_to_a_collector(tmp_path, needs_collector):
    with FileCollector(tmp_path) as collector:
        command = [sys.executable, ROOT / "examples/library.py", DEMO.replay]
        with Daemon(
            command, tmp_path / "example.log", {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url}
        ) as example:
            points = example.wait_until(lambda: collector.points("slurm.user.job.count"), "a reading")
            assert sum(value for _, value, _ in points) == 1016
