import gc
import sys
import time
import weakref

import pytest
from opentelemetry.sdk.metrics import MeterProvider, ObservableGauge
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import DropAggregation, View

import otel_slurm
from otel_slurm.cli.options import DEMO
from tests.support.agent import ROOT
from tests.support.collector import FileCollector
from tests.support.daemons import Daemon, wait_until
from tests.support.readings import collect
from tests.support.stand_in import StandIn, demo_jobs


def jobs_of_accounts(count):
    job = demo_jobs()[4]
    return [job | {"JobID": str(10_000 + n), "Account": f"a{n}"} for n in range(count)]


def instrumented(slurm, readers, **settings):
    provider = MeterProvider(readers, views=otel_slurm.views(), shutdown_on_exit=False)
    cluster = otel_slurm.Cluster(bin_dir=str(slurm.folder))
    return otel_slurm.instrument(provider, otel_slurm.Config(clusters=[cluster], **settings))


def test_readers_share_one_snapshot_for_the_interval_until_it_is_closed(tmp_path):
    slurm, readers = StandIn(tmp_path), [InMemoryMetricReader(), InMemoryMetricReader()]
    with instrumented(slurm, readers, max_series=200_000, interval=3600):
        slurm.set_jobs(jobs_of_accounts(2500))
        assert len(collect(readers[0])["slurm.job.count"]) == 2500  # so views() held
        slurm.set_jobs([])
        assert len(collect(readers[1])["slurm.job.count"]) == 2500
    assert collect(readers[0]) == {}


def test_histograms_are_recorded_once(tmp_path):
    slurm, reader = StandIn(tmp_path), InMemoryMetricReader()
    slurm.set_jobs([])
    with instrumented(slurm, [reader], interval=1):
        collect(reader)
        slurm.set_jobs([demo_jobs()[0] | {"TimeUsed": "2:00"}])
        wait_until(lambda: "slurm.job.run.duration" in collect(reader), "the next reading")
        time.sleep(1)  # so that a further reading is due
        [point] = collect(reader)["slurm.job.run.duration"]
    assert (point.count, point.sum, point.explicit_bounds[:3]) == (1, 120, (10, 60, 300))


def test_a_hanging_slurm_does_not_break_the_applications_collection(tmp_path):
    slurm, reader = StandIn(tmp_path), InMemoryMetricReader()
    provider = MeterProvider([reader], views=otel_slurm.views(), shutdown_on_exit=False)
    provider.get_meter("application").create_counter("requests").add(7)
    cluster = otel_slurm.Cluster(bin_dir=str(slurm.folder))
    with otel_slurm.instrument(provider, otel_slurm.Config(clusters=[cluster], timeout=600, interval=1)):
        before = collect(reader)
        slurm.behave("jobs", "sleep 600")
        time.sleep(1)  # so that a further reading is due
        during = collect(reader, is_stuck=True)
    assert during["requests"][0].value == 7
    for metrics in (before, during):
        assert sum(point.value for point in metrics["slurm.job.count"]) == 1016


def demo(**settings):
    return otel_slurm.Config(clusters=[DEMO], **settings)


def test_slurm_is_read_at_most_once_a_second(tmp_path, caplog):
    slurm, reader = StandIn(tmp_path), InMemoryMetricReader()
    slurm.behave("jobs", f"echo >> {tmp_path}/asked")
    began = time.monotonic()
    with instrumented(slurm, [reader], interval=0.001):
        for _ in range(30):
            collect(reader)
    assert 1 <= (tmp_path / "asked").read_text().count("\n") <= time.monotonic() - began + 1
    assert "at most once a second" in caplog.text


def test_a_provider_is_instrumented_again_after_closing_but_not_before():
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], views=otel_slurm.views(), shutdown_on_exit=False)
    with otel_slurm.instrument(provider, demo()) as first:
        assert "slurm.user.job.count" not in collect(reader)
        with pytest.raises(otel_slurm.ConfigError, match="instrumented already"):
            otel_slurm.instrument(provider, demo())
    with otel_slurm.instrument(provider, demo(enable=["users"], disable=["agent"])):
        first.close()
        metrics = collect(reader)
    for name in ("slurm.job.count", "slurm.user.job.count"):
        assert sum(point.value for point in metrics[name]) == 1016
    assert "slurm.agent.source.up" not in metrics
    assert collect(reader) == {}


def test_an_instrumented_provider_can_be_freed():
    provider = MeterProvider([InMemoryMetricReader()], shutdown_on_exit=False)
    otel_slurm.instrument(provider, demo()).close()
    reference = weakref.ref(provider)
    del provider
    gc.collect()
    assert reference() is None


def test_an_application_with_views_of_its_own_lifts_the_limit_on_its_reader(tmp_path):
    own = [
        View(instrument_name="slurm.job.pending.*", aggregation=DropAggregation()),
        View(instrument_name="slurm.job.count", name="jobs", attribute_keys={"queue"}),
    ]
    slurm, reader = StandIn(tmp_path), InMemoryMetricReader(cardinality_limits={ObservableGauge: 10**9})
    slurm.set_jobs([*demo_jobs(), *jobs_of_accounts(2500)])
    config = otel_slurm.Config(clusters=[otel_slurm.Cluster(bin_dir=str(slurm.folder))], max_series=200_000)
    with otel_slurm.instrument(MeterProvider([reader], views=own, shutdown_on_exit=False), config):
        metrics = collect(reader)
    names = metrics.keys()
    assert len(metrics["jobs"]) == 2503  # with the demo's three accounts
    assert {"jobs", "slurm.cluster.job.count"} <= names
    assert not {"slurm.job.count", "slurm.job.pending.count", "slurm.job.pending.age"} & names


def test_a_path_is_no_config():
    with pytest.raises(otel_slurm.ConfigError, match="see load_config"):
        otel_slurm.instrument(MeterProvider(shutdown_on_exit=False), "agent.toml")


def test_the_example_pushes_to_a_collector(tmp_path, needs_collector):
    with FileCollector(tmp_path) as collector:
        command = [sys.executable, ROOT / "examples/library.py", DEMO.replay]
        with Daemon(
            command, tmp_path / "example.log", {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url}
        ) as example:
            points = example.wait_until(lambda: collector.points("slurm.user.job.count"), "a reading")
            assert sum(value for _, value, _ in points) == 1016
