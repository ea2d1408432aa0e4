"""The SDK times a collection by the host's clock, which may jump meanwhile."""

import itertools

from otel_slurm.runtime.bridge import open_bridge
from tests.support.readings import Families, job


def test_a_collection_outlasts_a_jump_of_the_clock(monkeypatch):
    families = Families()
    families(jobs=[job()])
    days = itertools.count(step=86400 * 10**9)
    monkeypatch.setattr("opentelemetry.sdk.metrics._internal.measurement_consumer.time_ns", days.__next__)
    collection = open_bridge(families.monitor).collect(families.reading, with_page=False)
    assert "slurm.agent.source.up" in [metric.name for metric in collection.metrics]
