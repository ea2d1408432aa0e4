"""What the two backends do alike in building jobs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_slurm.model.jobs import Job, JobSpec
from otel_slurm.model.names import ANY, NONE
from otel_slurm.model.nodes import Node
from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.slurm.formats.reasons import classify_reason
from otel_slurm.slurm.formats.tres import Resources

_STATE = re.compile(r"[A-Z_]{2,32}")
_NO_CLUSTER = ("", "NA")


class Federation(NamedTuple):
    """A job's place in a federation; all empty outside one."""

    cluster: str
    origin: str
    viable: str  # the clusters that may run it
    active: str = ""  # those that hold a copy; only the origin knows

    def state_here(self, state: str) -> str | None:
        """None if another cluster counts the job."""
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
) -> JobSpec | None:
    """None for a federation's copy of a job that another cluster counts."""
    if not _STATE.fullmatch(state):
        raise ValueError(f"{state[:40]!r} is not a job state")
    if not (counted_as := federation.state_here(state)):
        return None
    word, cause = classify_reason(reason)
    return JobSpec(
        state=counted_as.lower(),
        partitions=values.names(partition) or (NONE,),
        account=values.name(account) or NONE,
        qos=values.names(qos) or (NONE,),
        user=user_name(user, uid),
        reason=word,
        cause=cause,
        resources=resources.amounts,
        gpus=resources.gpus,
        gpus_estimated=resources.gpus_estimated,
        time_limit=time_limit,
        restarts=restarts,
        constraints=values.name(constraints),
        reservation=values.name(reservation),
    )


def user_name(name: str | None, uid: int | None) -> str:
    # Slurm calls every uid that it cannot look up "nobody".
    known = values.name(name) and (name != "nobody" or uid in (None, 65534))
    return str(name) if known else NONE if uid is None else str(uid)


def fill_in_gpu_types(jobs: Sequence[Job], nodes: Sequence[Node]) -> None:
    """A job's GPUs of unknown type get the type of its nodes, if those have just one."""
    untyped = [job for job in jobs if job.nodes and ANY in job.spec.gpus]
    if not untyped:
        return
    types = {node.name: [gres.type for gres in node.gres if gres.name == "gpu"] for node in nodes}
    retyped: dict[tuple[JobSpec, str], JobSpec] = {}
    for job in untyped:
        try:
            found = {kind for host in expand_hosts(job.nodes) for kind in types[host]}
        except (ValueError, KeyError):
            continue
        if len(found) == 1 and (kind := found.pop()) != ANY:
            if (job.spec, kind) not in retyped:
                gpus = dict(job.spec.gpus)
                gpus[kind] = gpus.get(kind, 0) + gpus.pop(ANY)
                retyped[job.spec, kind] = replace(job.spec, gpus=gpus)
            job.spec = retyped[job.spec, kind]
