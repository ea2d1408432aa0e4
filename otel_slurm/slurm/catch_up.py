"""Reads a long stretch of accounting in one reading, as small queries, one at a time."""

import logging
import time
from dataclasses import replace

from otel_slurm.model.runs import AccountedRuns
from otel_slurm.slurm.backend import Backend, Parsed, PollContext
from otel_slurm.support.errors import SourceError

log = logging.getLogger(__name__)

_WIDEST = 6 * 3600
_FULL_QUERIES = 25  # a reading keeps its runs in memory, so it stops at as many as these would hold


def read_accounting(backend: Backend, poll: PollContext, seconds: float) -> Parsed[AccountedRuns]:
    """Reads the query's window, and then the following ones up to `catch_up_to`, for about `seconds`."""
    query = poll.accounting
    first: Parsed[AccountedRuns] = backend.read("accounting", poll)
    runs, shortfalls = list(first.value.runs), first.shortfalls
    end, width, last_count = query.end, query.end - query.start, len(runs)
    most_runs = _FULL_QUERIES * query.runs_per_query
    while end < query.catch_up_to and len(runs) < most_runs and time.monotonic() < poll.began + seconds:
        if last_count > query.runs_per_query:
            width = max(1, width * query.runs_per_query // last_count)
        elif last_count < query.runs_per_query // 2:
            width = min(_WIDEST, 2 * width)
        window = query._replace(start=end - 1, end=min(query.catch_up_to, end + width), job_ids=())
        try:
            found: Parsed[AccountedRuns] = backend.read("accounting", replace(poll, accounting=window))
        except SourceError as error:  # the next reading starts here, and reports a fault that lasts
            log.debug("catching up stops for this reading: %s", error)
            break
        runs += found.value.runs
        shortfalls = found.shortfalls | shortfalls
        end, last_count = window.end, len(found.value.runs)
    return Parsed(first.value._replace(query=query._replace(end=end), runs=runs), shortfalls)
