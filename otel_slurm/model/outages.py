"""Stretches of time in which a node is out of service."""

from msgspec import Struct


class Outage(Struct, frozen=True, gc=False):
    node: str
    start: int
    end: int | None  # None while it lasts
    state: str  # down, drained or draining
    reason: str
    set_by: str | None = None
