"""The pauses between attempts, and the readings that a pause or a stop must not lose."""

import gzip

from opentelemetry.sdk.metrics.export import Gauge, Metric, NumberDataPoint
from opentelemetry.sdk.resources import Resource

from otel_slurm.config import Destination
from otel_slurm.export.collection import Collection
from otel_slurm.export.otlp.delivery import Backoff, Delivery
from otel_slurm.export.otlp.destination import attempt, open_sender
from otel_slurm.export.otlp.metrics import METRICS, encode_batches
from otel_slurm.export.otlp.sender import Accepted, Retryable
from tests.support.daemons import wait_until
from tests.support.receiver import Receiver


def test_pauses_double_up_to_the_interval_and_start_again_after_a_success():
    backoff = Backoff(interval=10)
    for longest in (1, 2, 4, 8, 10, 10):
        assert 0.8 * longest <= backoff.next_pause(None) <= longest
    backoff.reset()
    assert backoff.next_pause(None) <= 1


def test_a_retry_after_of_a_year_pauses_for_an_hour():
    assert Backoff(interval=60).next_pause(365 * 86400) == 3600


def test_a_token_file_that_is_being_replaced_loses_no_reading(tmp_path):
    token, request = tmp_path / "token", gzip.compress(b"1")
    token.write_text("old")
    with Receiver() as receiver:
        sender = open_sender(Destination(endpoint=receiver.url, token_file=str(token)), METRICS)
        token.unlink()
        assert isinstance(attempt(sender, request), Retryable)
        token.write_text("new")
        assert attempt(sender, request) == Accepted()
    assert [request.headers["authorization"] for request in receiver.requests] == ["Bearer new"]


def test_a_stop_during_a_pause_makes_one_last_attempt(monkeypatch):
    monkeypatch.setattr(Backoff, "next_pause", lambda *_: 600)
    with Receiver((503, {}, b"")) as receiver:
        destination = Destination(endpoint=receiver.url)
        delivery = Delivery(destination, open_sender(destination, METRICS), 10**6, interval=60)
        delivery.send_queue.put("", [gzip.compress(b"1")])
        wait_until(lambda: receiver.requests, "the first attempt")
        delivery.begin_closing()
        delivery.finish(30)
    assert [request.body for request in receiver.requests] == [b"1", b"1"]
    assert delivery.send_queue.counts("").sent == 1


def test_a_batch_is_full_at_batch_size_points_of_whichever_metrics():
    points = [NumberDataPoint({"n": str(n)}, 0, 1, n) for n in range(9)]
    metrics = [Metric(f"m{n}", "", "", Gauge(points[n : n + 3])) for n in (0, 3, 6)]
    with Receiver() as receiver:
        sender = open_sender(Destination(endpoint=receiver.url), METRICS)
        for batch in encode_batches(Collection(Resource.get_empty(), metrics), 4):
            sender.send(batch)
    batches = [request.message.resource_metrics[0].scope_metrics[0].metrics for request in receiver.requests]
    values = [[point.as_int for metric in batch for point in metric.gauge.data_points] for batch in batches]
    assert values == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]
