"""Licences in use."""

from collections.abc import Iterator

from otel_slurm.metrics.family import Family
from otel_slurm.metrics.points import Breakdown, Item, Point
from otel_slurm.metrics.view import View
from otel_slurm.model import License

family = Family("licenses", "Local and remote licences.")

COUNT = family.amount(
    "slurm.license.count", "{license}", ("license", "state"), "Licences used, free and reserved."
)


@family.reads("licenses")
def count_licenses(view: View) -> Iterator[Item]:
    def points(name: str, pool: License) -> Iterator[Point]:
        for state, count in (("used", pool.used), ("free", pool.free), ("reserved", pool.reserved)):
            if count is not None:
                yield COUNT, (name, state), count

    yield Breakdown({pool.name: pool for pool in view.snapshot.licenses}, points, lambda pool: pool.used)
