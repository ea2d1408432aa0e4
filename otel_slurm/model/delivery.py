"""What the running agent knows of itself: what became of what it pushed, and of its last reload."""

from collections.abc import Mapping
from typing import NamedTuple


class DeliveryCounts(NamedTuple):
    """Readings, or events, of one cluster, at one destination."""

    sent: int = 0
    rejected: int = 0
    dropped: int = 0
    backlog: int = 0


class DestinationStatus(NamedTuple):
    """How the readings, or the events, of all clusters fare at one destination."""

    name: str
    counted: str  # "readings" or "events"
    counts: DeliveryCounts
    problem: str  # of the last attempt; empty if it worked, or if there has been none
    remedy: str


class AgentStatus(NamedTuple):
    readings: Mapping[str, DeliveryCounts]  # both by destination
    events: Mapping[str, DeliveryCounts]
    reload_worked: bool  # also before the first
