"""A value stays on its own series, whatever the official exporter does with the lines."""

import pytest
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics.export import Gauge, Metric, NumberDataPoint
from opentelemetry.sdk.resources import Resource

from otel_slurm.export.collection import Collection
from otel_slurm.export.prometheus.exposition import Exposition
from otel_slurm.export.prometheus.page import join_sections
from otel_slurm.support.private_api import LibraryChanged, PrometheusTranslator
from tests.support.page import Page

# The known series change places, new ones come between them, and one goes and comes back.
READINGS = [
    {"b": 20, "c": 30, "a": 10},
    {"a": 11, "e": 51, "c": 31, "d": 41, "b": 21},
    {"d": 42, "a": 12},
    {"b 7": 73, "c": 33, "d": 43, "a": 13},
]


def rendered(exposition, jobs_by_queue):
    points = [NumberDataPoint({"queue": queue}, 0, 1, jobs) for queue, jobs in jobs_by_queue.items()]
    collection = Collection(Resource({"service.name": "test"}), [Metric("jobs", "Jobs.", "", Gauge(points))])
    return Page.parse(join_sections([exposition.render(collection)])).by("jobs", "queue")


def change_the_exporters_lines(monkeypatch, change):
    translate = PrometheusTranslator.translate

    def changed(self, data):
        target_info, family = translate(self, data)
        family.samples = change(family.samples)
        return target_info, family

    monkeypatch.setattr(PrometheusTranslator, "translate", changed)


@pytest.mark.parametrize(
    "reorder",
    [list, lambda lines: lines[::-1], lambda lines: sorted(lines, key=lambda line: line.labels["queue"])],
    ids=["as given", "reversed", "sorted"],
)
def test_each_value_is_on_its_series_in_any_order_of_lines(monkeypatch, reorder):
    change_the_exporters_lines(monkeypatch, reorder)
    exposition = Exposition()
    assert [rendered(exposition, reading) for reading in READINGS] == READINGS


@pytest.mark.parametrize("lost", ["e", "d"])
def test_a_line_that_is_left_out_fails_the_page_and_spoils_no_later_one(monkeypatch, lost):
    exposition = Exposition()
    rendered(exposition, READINGS[0])
    with monkeypatch.context() as patch:
        change_the_exporters_lines(patch, lambda lines: [x for x in lines if x.labels["queue"] != lost])
        with pytest.raises(LibraryChanged, match="left out series of jobs"):
            rendered(exposition, READINGS[1])
    assert rendered(exposition, READINGS[1]) == READINGS[1]


def test_an_exporter_that_leaves_out_the_whole_metric_is_named(monkeypatch):
    monkeypatch.setattr(PrometheusMetricReader, "_receive_metrics", lambda *_, **__: None)
    with pytest.raises(LibraryChanged, match="opentelemetry-exporter-prometheus"):
        rendered(Exposition(), READINGS[0])
