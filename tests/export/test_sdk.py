"""What goes through the SDK comes out whole."""

import gc
import gzip
import re
import time
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from otel_slurm.config import Config, Destination
from otel_slurm.export.otlp.metrics import encode_batches
from otel_slurm.export.otlp.send_queue import queue_bytes
from otel_slurm.export.prometheus.page import join_sections
from otel_slurm.export.resource import agent_resource
from otel_slurm.export.sdk import SdkBridge
from otel_slurm.families.catalogue import FAMILIES
from tests.support.agent import ROOT
from tests.support.page import Page
from tests.support.readings import NOW, Families, as_page, job

METRICS = [metric for family in FAMILIES if family.role == "default" for metric in family.metrics]


class Exporting:
    def __init__(self, **settings):
        self.families, self.bridge = Families(**settings), SdkBridge(METRICS, agent_resource())

    def __call__(self, jobs):
        self.families(jobs=jobs)
        self.collection = self.bridge.collect(self.families.reading)
        return Page.parse(join_sections([self.collection.page]))


def unpacked(batch):
    return ExportMetricsServiceRequest.FromString(gzip.decompress(batch))


def pushed_numbers(request):
    return {
        (metric.name, frozenset((pair.key, pair.value.string_value) for pair in point.attributes)): (
            point.as_int or point.as_double
        )
        for metric in request.resource_metrics[0].scope_metrics[0].metrics
        for point in (*metric.gauge.data_points, *metric.sum.data_points)
    }


accounts = st.text(
    st.characters(codec="utf-8", min_codepoint=10, exclude_categories=["Zl", "Zp"]), min_size=1, max_size=6
)


@settings(max_examples=25)
@given(st.lists(st.tuples(accounts, st.integers(1, 4_000_000)), max_size=3))
def test_the_page_and_the_request_both_hold_the_whole_reading(queues):
    export = Exporting()
    for state in ("pending", "running", "failed", "failed"):
        page = export([job(n, state, account=name, tasks=tasks) for n, (name, tasks) in enumerate(queues)])
        expected = as_page(export.families.reading).series()
        assert {key: value for key, value in page.series().items() if key[0] != "target_info"} == expected
        [batch] = encode_batches(export.collection, 10**6)
        reading = export.families.reading
        assert pushed_numbers(unpacked(batch)) == {
            (metric.name, frozenset(reading.attributes_of(metric, key).items())): value
            for metric, series in reading.series.items()
            for key, value in series.items()
        }


def test_series_that_keep_changing_never_overflow_and_counters_keep_their_start():
    export, starts = Exporting(disable=["statistics"]), set()
    export([])
    for turn in range(8):
        page = export([job(1000 * turn + n, "completed", account=f"{turn}-{n}") for n in range(600)])
        expected = as_page(export.families.reading).series()
        assert {key: value for key, value in page.series().items() if key[0] != "target_info"} == expected
        [endings] = [metric for metric in export.collection.metrics if metric.name == "slurm.job.endings"]
        starts |= {point.start_time_unix_nano for point in endings.data.data_points}
    assert len(starts) == 1


def test_no_counter_starts_after_its_point_when_the_clock_was_set_back():
    export = Exporting()
    export([])
    export([job(1, "completed")])
    reading = replace(export.families.reading, stored_since=time.time() + 180)
    points = [point for metric in export.bridge.collect(reading).metrics for point in metric.data.data_points]
    assert any(point.start_time_unix_nano for point in points)
    assert all((point.start_time_unix_nano or 0) <= point.time_unix_nano for point in points)


def test_all_points_of_a_reading_have_one_time():
    export = Exporting()
    export([])
    export([job(1, "running"), job(2, "pending"), job(3, "completed")])
    points = [point for metric in export.collection.metrics for point in metric.data.data_points]
    assert len({point.time_unix_nano for point in points}) == 1


def test_the_sdk_keeps_no_series_between_readings():
    export, objects = Exporting(disable=["statistics", "outcomes"]), []
    for turn in range(8):
        export([job(n, account=f"{turn}-{n}") for n in range(50)])
        gc.collect()
        objects.append(len(gc.get_objects()))
    assert objects[-1] - objects[3] < 200  # or there would be several for each of the 200 accounts


def test_histograms_come_out_when_nothing_else_does():
    export = Exporting()
    export([])
    export([job(1, "completed", end=NOW)])
    reading = replace(export.families.reading, series={})
    page = Page.parse(join_sections([export.bridge.collect(reading).page]))
    counts = {key: value for key, value in as_page(reading).series().items() if key[0].endswith("_count")}
    assert counts
    assert counts.items() <= page.series().items()


def test_no_private_name_of_another_library_is_imported():
    sources = (ROOT / "otel_slurm").rglob("*.py")
    private = re.compile(r"^\s*(?:from|import) (?!otel_slurm|__future__)(?:[\w.]*\.)?_\w+", re.MULTILINE)
    assert [found for path in sources for found in private.findall(path.read_text())] == []


def test_an_amount_beyond_64_bits_is_sent_as_a_float():
    export = Exporting()
    page = export([job(tasks=4_000_000, resources={"memory": 2**50})])
    assert page.total("slurm_job_resource_amount") == 4_000_000 * 2**50
    assert encode_batches(export.collection, 5000)


def test_long_names_make_smaller_batches_that_grpc_accepts():
    export = Exporting(disable=["statistics"])
    export([job(n, account=f"{n:x>1000}") for n in range(900)])
    requests = list(map(unpacked, encode_batches(export.collection, 5000)))
    assert max(request.ByteSize() for request in requests) < 4 * 2**20
    metrics = [
        metric for request in requests for metric in request.resource_metrics[0].scope_metrics[0].metrics
    ]
    assert sum(len(m.gauge.data_points) for m in metrics) == sum(
        map(len, export.families.reading.series.values())
    )


def test_the_default_queue_holds_two_hours_of_a_full_budget():
    export = Exporting()
    export([job(n, account=f"{hash((n, 1)):x}", tasks=n, submit=n * 7919) for n in range(1, 5000)])
    assert sum(export.families.reading.series_by_family.values()) > 18_000
    reading = sum(map(len, encode_batches(export.collection, 5000)))
    assert 120 * reading < queue_bytes(Config(), Destination(endpoint="http://127.0.0.1"))
