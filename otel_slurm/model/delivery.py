"""What became of the readings that were pushed."""

from typing import NamedTuple


class DeliveryCounts(NamedTuple):
    """Readings of one cluster, at one destination."""

    sent: int = 0
    rejected: int = 0
    dropped: int = 0
    backlog: int = 0
