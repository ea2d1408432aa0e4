"""What the library gives while a reading is slow, and after one has crashed."""

import threading
import time

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import otel_slurm
from otel_slurm.runtime.monitor import ClusterMonitor
from tests.support.daemons import wait_until
from tests.support.readings import collect
from tests.support.stand_in import StandIn, demo_jobs


@pytest.fixture
def count_jobs(tmp_path):
    """Collects from a cluster of three jobs, whose reading is always due. None if there is no count."""
    slurm, reader = StandIn(tmp_path), InMemoryMetricReader()
    slurm.set_jobs([demo_jobs()[4] | {"JobID": str(n)} for n in range(3)])
    provider = MeterProvider([reader], views=otel_slurm.views(), shutdown_on_exit=False)

    def count(is_stuck=False):
        time.sleep(1)  # the interval
        points = collect(reader, is_stuck).get("slurm.job.count")
        return sum(point.value for point in points) if points else None

    cluster = otel_slurm.Cluster(bin_dir=str(slurm.folder))
    with otel_slurm.instrument(provider, otel_slurm.Config(clusters=[cluster], interval=1)):
        yield count


def test_a_slow_reading_is_not_waited_out_and_no_second_one_joins_it(count_jobs, monkeypatch):
    assert count_jobs() == 3
    release, begun, ended = threading.Event(), [], []

    def slow(monitor):
        begun.append(threading.current_thread())
        release.wait(120)
        ended.append(monitor)
        raise RuntimeError("too late")

    monkeypatch.setattr(ClusterMonitor, "take", slow)
    try:
        assert count_jobs(is_stuck=True) == 3
        wait_until(lambda: begun, "the slow reading")
        assert count_jobs(is_stuck=True) == 3
        assert (len(begun), len(ended)) == (1, 0)
    finally:
        release.set()
        for thread in begun:
            thread.join()


def test_a_reading_that_crashes_leaves_no_old_numbers(count_jobs, monkeypatch, caplog):
    assert count_jobs() == 3
    with monkeypatch.context() as patch:
        patch.setattr(ClusterMonitor, "take", lambda _: 1 / 0)
        assert count_jobs() is None
    assert "a reading failed" in caplog.text
    assert count_jobs() == 3
