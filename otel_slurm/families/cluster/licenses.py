"""Licences in use."""

from collections.abc import Iterator

from otel_slurm.engine.context import FamilyContext
from otel_slurm.engine.family import Family
from otel_slurm.engine.spec import Foldable, Item, Point
from otel_slurm.model.cluster import License

family = Family("licenses", "Local and remote licences.")

COUNT = family.amount(
    "slurm.license.count",
    "{license}",
    ("license", "state"),
    "Licences used, external (in use outside Slurm), reserved and free. The states sum to the total.",
)


@family.reads("licenses")
def count_licenses(context: FamilyContext) -> Iterator[Item]:
    def points(name: str, pool: License) -> Iterator[Point]:
        return ((COUNT, (name, state), count) for state, count in _states(pool).items())

    yield Foldable({pool.name: pool for pool in context.snapshot.licenses}, points, lambda pool: pool.used)


def _states(pool: License) -> dict[str, int]:
    if pool.total is None or pool.free is None:
        return {"used": pool.used}
    used = min(pool.used, pool.total)  # the total can be lowered while jobs hold more
    unused = min(pool.free, pool.total - used)
    # Slurm keeps a reservation's whole count from other jobs, even while its own jobs use some of it.
    reserved = min(pool.reserved or 0, unused)
    states = {"used": used, "free": unused - reserved}
    if pool.reserved is not None:
        states["reserved"] = reserved
    external = pool.total - used - unused
    if pool.remote or external:
        states["external"] = external
    return states
