import pytest

from otel_slurm.config import Destination
from otel_slurm.export.otlp.delivery import Delivery
from otel_slurm.export.otlp.destination import open_sender
from otel_slurm.export.otlp.metrics import METRICS


@pytest.fixture
def open_delivery():
    opened = []

    def open_one(url, max_bytes=10**6, interval=0.05, **settings):
        destination = Destination(endpoint=url, **settings)
        opened.append(Delivery(destination, open_sender(destination, METRICS), max_bytes, interval))
        return opened[-1]

    yield open_one
    for delivery in opened:
        delivery.begin_closing()
        delivery.finish(5)
