"""Licences in use."""

from collections.abc import Iterator

from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Foldable, Item, Point
from otel_slurm.model.cluster import License

family = Family("licenses", "Local and remote licences.")

COUNT = family.amount(
    "slurm.license.count", "{license}", ("license", "state"), "Licences used, free and reserved."
)


@family.reads("licenses")
def count_licenses(context: FamilyContext) -> Iterator[Item]:
    def points(name: str, pool: License) -> Iterator[Point]:
        for state, count in (("used", pool.used), ("free", pool.free), ("reserved", pool.reserved)):
            if count is not None:
                yield COUNT, (name, state), count

    yield Foldable({pool.name: pool for pool in context.snapshot.licenses}, points, lambda pool: pool.used)
