"""What the two backends do alike in building jobs."""

import re
from functools import lru_cache
from typing import NamedTuple

from otel_slurm.model.jobs import FINISHED_STATES, JobSpec, Placement
from otel_slurm.model.names import NONE
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.reasons import classify_reason, is_merged
from otel_slurm.slurm.formats.tres import Request, Resources, devices_per_node
from otel_slurm.support.units import MIB

_STATE = re.compile(r"[A-Z_]{2,32}")
# The placeholder is a year after a running job started, or after backfill last looked, so it ages.
PLACEHOLDER_FROM = 180 * 86400
_NO_CLUSTER = ("", "NA")


class Federation(NamedTuple):
    """A job's place in a federation; all empty outside one."""

    cluster: str
    origin: str
    viable: str  # the clusters that may run it
    active: str = ""  # those that hold a copy; only the origin knows

    def state_here(self, state: str) -> str | None:
        """The job's state in this cluster, or None if another cluster counts the job."""
        viable = self.viable.split(",")
        if state == "REVOKED":
            # An origin that cannot run a job revokes it at once, but passes it on only when it is
            # neither held nor waiting for another.
            only_for_others = self.viable not in _NO_CLUSTER and self.cluster not in viable
            kept_back = only_for_others and self.cluster == self.origin and self.active in _NO_CLUSTER
            return "PENDING" if kept_back else None
        if state == "PENDING" and self.viable and self.cluster in viable:
            # Every cluster that may run it has a copy. The origin counts it, or else the first by name.
            return state if self.cluster == (self.origin if self.origin in viable else min(viable)) else None
        return state


def job_spec(
    *,
    state: str,
    partition: str,
    account: str,
    qos: str,
    user: str,
    uid: int | None,
    reason: str,
    resources: Resources,
    time_limit: int | None,
    restarts: int,
    constraints: str,
    reservation: str,
    federation: Federation,
    cron: bool | None = None,
    exit: tuple[int | None, int | None] = (None, None),
    sharing: str = "",
    placement: Placement | None = None,
) -> JobSpec | None:
    """Makes a job's spec. None for a federation's copy of a job that another cluster counts."""
    if not _STATE.fullmatch(state):
        raise ValueError(f"{state[:40]!r} is not a job state")
    if not (counted_as := federation.state_here(state)):
        return None
    word, cause = classify_reason(reason)
    exit_code, signal = exit if counted_as.lower() in FINISHED_STATES else (None, None)
    return JobSpec(
        state=values.shared(counted_as.lower()),
        partitions=_names(partition),
        account=values.shared(values.name(account) or NONE),
        qos=_names(qos),
        user=values.shared(user_name(user, uid)),
        reason=word,
        cause=cause,
        resources=resources.amounts,
        gpus=resources.gpus,
        gpus_estimated=resources.gpus_estimated,
        time_limit=time_limit,
        restarts=restarts,
        constraints=values.name(constraints),
        reservation=values.name(reservation),
        billing=resources.billing,
        cron=cron,
        exit_code=exit_code,
        signal=signal,
        sharing=sharing,
        placement=placement if counted_as == "PENDING" else None,
        mixed_reasons=counted_as == "PENDING" and is_merged(reason),
    )


@lru_cache(maxsize=1024)  # also makes alike jobs share one
def placement_of(
    request: Request, most_nodes: int, required: str, memory: int | None, memory_per: str, per_device: str
) -> Placement:
    """What a job says about its nodes. `per_device` is --mem-per-gpu, worded as a request for devices."""
    if per_gpu := sum(number for (name, _), number in devices_per_node(per_device) if name == "gpu"):
        memory, memory_per = per_gpu * MIB, "gpu"
    if most_nodes == request.tasks:  # where the job sets no limit, newer releases put its tasks there
        most_nodes = request.nodes
    return Placement(
        request.nodes,
        max(request.nodes, most_nodes),
        request.tasks,
        values.name(required),
        devices_per_node(request.per_node),
        memory,
        memory_per,
    )


@lru_cache(maxsize=1024)
def _names(text: str) -> tuple[str, ...]:
    """Cached so that many jobs share one tuple."""
    return tuple(map(values.shared, values.names(text))) or (NONE,)


@lru_cache(maxsize=256)
def exit_status(text: str) -> tuple[int | None, int | None]:
    """The exit code and the signal, out of CODE:SIGNAL or the wait status that 22.05's squeue prints."""
    code, colon, signal = text.partition(":")
    if not code.isdecimal() or (colon and not signal.isdecimal()):
        return None, None
    return (int(code), int(signal) or None) if colon else wait_status(int(code))


def wait_status(status: int | None) -> tuple[int | None, int | None]:
    if status is None or status in values.UNSET:
        return None, None
    return status >> 8 & 0xFF, status & 0x7F or None


def start_time(start: int | None, is_pending: bool, now: float) -> int | None:
    """The job's start, real or expected.

    When backfill finds no start for a job, it sets one a year ahead. That is no estimate.
    """
    return None if is_pending and start and start > now + PLACEHOLDER_FROM else start


def looks_like_cron(submit: int | None, eligible: int | None) -> bool:
    """Guesses whether a run is a scrontab entry's.

    For where Slurm does not say: a scrontab entry waits for a whole minute, a requeued job for 121 s.
    """
    return bool(submit and eligible and eligible > submit and eligible % 60 == 0 and eligible - submit != 121)


def user_name(name: str | None, uid: int | None) -> str:
    # Slurm calls every uid that it cannot look up "nobody".
    known = values.name(name) and (name != "nobody" or uid in (None, 65534))
    return str(name) if known else NONE if uid is None else str(uid)
