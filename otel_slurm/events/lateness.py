"""Makes late events acceptable to a log store, so that none has to wait for an older one.

Loki refuses a record that is an hour older than the newest of its stream, and it takes a stream's name from
the resource. So each hour's late events get a stream of their own, in which no two are an hour apart.
Loki and VictoriaLogs also refuse what is older than a week.
"""

import time

from msgspec.structs import replace

from otel_slurm.events.records import Event

_LATE = 1800  # half of Loki's hour; the rest allows for clocks that differ and for the way there
_TOO_OLD = 7 * 86400 - 3600


def with_acceptable_time(event: Event, observed: float) -> Event:
    """Gives the event a time that a log store takes.

    An event that is too old for a store is dated when it was `observed`, and keeps its true time.
    """
    if observed - event.time < _TOO_OLD:
        return event
    return replace(event, time=int(observed), attributes={**event.attributes, "happened_at": event.time})


def late_stream(event: Event, now: float) -> str | None:
    """The name of the stream for an event that is sent `now`, or None if it is in time."""
    if now - event.time < _LATE:
        return None
    return time.strftime("late-%Y%m%dT%H", time.gmtime(event.time))
