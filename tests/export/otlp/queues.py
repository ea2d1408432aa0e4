"""Readings whose requests are single words, to follow through a Delivery."""

import gzip

from tests.support.daemons import wait_until


def put(delivery, *readings):
    for reading in readings:
        delivery.send_queue.put("", [gzip.compress(batch) for batch in reading.split()])


def settled(delivery):
    """(sent, rejected, dropped), once the queue is empty."""
    wait_until(lambda: not delivery.send_queue.counts("").backlog, "the queue to empty")
    return delivery.send_queue.counts("")[:3]


def bodies(receiver):
    """Without the probes."""
    return b" ".join(request.body for request in receiver.requests if request.body)
