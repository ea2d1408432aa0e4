"""Whether the nodes of a partition have room for a job now."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.need import Need
from otel_slurm.explain.node_fit import NodeFit, node_fit
from otel_slurm.explain.report import Obstacle
from otel_slurm.model import words
from otel_slurm.model.cluster import Reservation
from otel_slurm.slurm.formats.features import allows
from otel_slurm.slurm.formats.hostlist import expand_hosts
from otel_slurm.support.grouping import group_by


class Space(NamedTuple):
    """What a job finds on the nodes of one partition."""

    fits: list[NodeFit]  # of the nodes that its request allows
    roomy: int  # the nodes that are sure to take an even share of it
    is_spread: bool  # it fits only unevenly, on more nodes than it asks for
    obstacles: list[Obstacle]
    unchecked: list[str]


def space_for(need: Need, pool: str, lookup: Lookup) -> Space | None:
    """None if the nodes could not be read."""
    if not (view := lookup.nodes()):
        return None
    members = [node for node in view.nodes if pool in node.partitions]
    reserved = _by_node(lookup.reservations() or ())
    names_all = len(need.required) >= need.most_nodes
    ruled_out: dict[str, list[str]] = defaultdict(list)
    fits = []
    for node in members:
        if names_all and node.name not in need.required:
            continue
        if node.name in need.excluded:
            ruled_out["left out by --exclude"].append(node.name)
        elif not allows(need.constraints, node.features):
            ruled_out[f"without the features {need.constraints}"].append(node.name)
        else:
            states = view.access.resource_states(node, [pool])
            fits.append(node_fit(node, need, states, reserved.get(node.name, ()), lookup.now))
    for refusal, alike in group_by((fit for fit in fits if fit.refusal), lambda fit: fit.refusal).items():
        ruled_out[refusal] = [fit.node.name for fit in alike]
    if outside := need.required - {node.name for node in members}:
        ruled_out["not in this partition"] = sorted(outside)

    roomy = {fit.node.name for fit in fits if fit.sure_tasks >= need.share(need.tasks)}
    is_even = len(roomy) >= need.nodes and _binding(need) <= roomy
    is_spread = not is_even and _fits_spread(need, fits)
    space = Space(fits, len(roomy), is_spread, [], [])
    if len(members) < need.nodes:
        asked = words.counted(need.nodes, "node")
        text = f"It asks for {asked}, and partition {pool} has only {len(members):,}."
        space.obstacles.append(Obstacle("partition", text))
    elif not _may_fit(need, fits):
        space.obstacles.extend(_lack_of_room(need, pool, fits, ruled_out))
    elif not (is_even or is_spread):
        doubts = [fit.doubt for fit in fits if fit.doubt]
        space.unchecked.extend(dict.fromkeys(doubts or ["how Slurm would share out cores and memory"]))
    return space


def _by_node(reservations: Sequence[Reservation]) -> dict[str, list[Reservation]]:
    """The earliest first."""
    found: dict[str, list[Reservation]] = defaultdict(list)
    for reservation in sorted(reservations, key=lambda reservation: reservation.start or 0):
        for name in expand_hosts(reservation.node_list):
            found[name].append(reservation)
    return found


def _binding(need: Need) -> frozenset[str]:
    """The nodes that it must get. Of a --nodelist that is longer than the job, Slurm takes some."""
    return need.required if len(need.required) <= need.most_nodes else frozenset()


def _fits_spread(need: Need, fits: Sequence[NodeFit]) -> bool:
    """A job that asks only for tasks may have them wherever there are CPUs."""
    if need.required or need.tasks_per_node or need.devices_per_job or need.devices_per_node:
        return False
    if need.most_nodes < min(need.tasks, sum(fit.most_tasks > 0 for fit in fits)):
        return False
    takes = [fit.sure_tasks for fit in fits if fit.sure_tasks]
    return len(takes) >= need.nodes and sum(takes) >= need.tasks


def _may_fit(need: Need, fits: Sequence[NodeFit]) -> bool:
    """False only if no choice of nodes has enough."""
    open_nodes = [fit for fit in fits if not fit.refusal]

    def best_sum(amounts: list[int]) -> int:
        return sum(sorted(amounts, reverse=True)[: need.most_nodes])

    return (
        len(open_nodes) >= need.nodes
        and _binding(need) <= {fit.node.name for fit in open_nodes}
        and best_sum([fit.most_tasks for fit in open_nodes]) >= need.tasks
        and all(
            best_sum([number if fit.doubt else fit.idle[name] for fit in open_nodes]) >= number
            for name, number in need.devices_per_job.items()
        )
    )


def _lack_of_room(
    need: Need, pool: str, fits: Sequence[NodeFit], ruled_out: dict[str, list[str]]
) -> Iterator[Obstacle]:
    named = {why: [name for name in names if name in _binding(need)] for why, names in ruled_out.items()}
    if any(named.values()):
        causes = _causes({why: names for why, names in named.items() if names})
        yield Obstacle("nodes", f"It names nodes with --nodelist that cannot take it now: {causes}.")
        return
    left = sum(not fit.refusal for fit in fits)
    if left < need.nodes:
        needed = words.counted(need.nodes, "node")
        lack = f"It needs {needed} of partition {pool}, and {left or 'none'} can take it"
    else:
        lack = f"The nodes of partition {pool} that have room have too little idle for all of it"
    yield Obstacle("nodes", f"{lack} now: {_causes(ruled_out)}." if ruled_out else f"{lack} now.")


def _causes(ruled_out: dict[str, list[str]]) -> str:
    return "; ".join(f"{words.listed(names)} ({why})" for why, names in ruled_out.items())
