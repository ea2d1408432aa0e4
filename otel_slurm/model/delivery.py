"""What became of the readings and events that were pushed."""

from typing import NamedTuple


class DeliveryCounts(NamedTuple):
    """Readings, or events, of one cluster, at one destination."""

    sent: int = 0
    rejected: int = 0
    dropped: int = 0
    backlog: int = 0
