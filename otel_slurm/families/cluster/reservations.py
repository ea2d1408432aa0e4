"""Reservations that are active or still to come."""

from collections.abc import Iterator

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Point
from otel_slurm.model.cluster import Reservation

family = Family("reservations", "Active and upcoming reservations.")

NODES = family.amount(
    "slurm.reservation.node.count",
    "{node}",
    ("reservation", "state"),
    "Nodes of an active or upcoming reservation.",
)
START = family.gauge("slurm.reservation.start.time", "s", ("reservation",), "When it starts, in Unix time.")
END = family.gauge("slurm.reservation.end.time", "s", ("reservation",), "When it ends, in Unix time.")


@family.reads("reservations")
def describe_reservations(context: FamilyContext) -> Iterator[Item]:
    def points(name: str, reservation: Reservation) -> Iterator[Point]:
        yield (
            NODES,
            (name, "upcoming" if reservation.is_upcoming(context.view.now) else "active"),
            reservation.nodes,
        )
        for metric, time in ((START, reservation.start), (END, reservation.end)):
            if time is not None:
                yield metric, (name,), time + round(context.view.replay_shift)

    current = {reservation.name: reservation for reservation in context.view.reservations}
    yield Foldable(current, points, lambda reservation: reservation.nodes)
