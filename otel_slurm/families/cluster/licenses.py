"""Licences in use."""

from collections.abc import Iterator

from otel_slurm.engine.family import Family, FamilyContext
from otel_slurm.engine.series import Foldable, Item, Point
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
    def points(name: str, license: License) -> Iterator[Point]:
        return ((COUNT, (name, state), count) for state, count in _states(license).items())

    yield Foldable(
        {license.name: license for license in context.view.licenses}, points, lambda license: license.used
    )


def _states(license: License) -> dict[str, int]:
    """Splits a licence's total into used, free, reserved and external."""
    if license.total is None or license.free is None:
        return {"used": license.used}
    used = min(license.used, license.total)  # the total can be lowered while jobs hold more
    unused = min(license.free, license.total - used)
    # Slurm keeps a reservation's whole count from other jobs, even while its own jobs use some of it.
    reserved = min(license.reserved or 0, unused)
    states = {"used": used, "free": unused - reserved}
    if license.reserved is not None:
        states["reserved"] = reserved
    external = license.total - used - unused
    if license.remote or external:
        states["external"] = external
    return states
