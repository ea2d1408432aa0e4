"""Whether the licences that a job asks for are free."""

from collections.abc import Iterator

from otel_slurm.explain.lookup import Lookup
from otel_slurm.explain.report import AwaitedLicense, Obstacle
from otel_slurm.model import words
from otel_slurm.model.cluster import License
from otel_slurm.model.jobs import JobSpec

_PREFIX = "license/"


def _asked(spec: JobSpec, lookup: Lookup) -> Iterator[tuple[str, int, License | None]]:
    for resource, number in spec.resources.items():
        if resource.startswith(_PREFIX):
            name = resource.removeprefix(_PREFIX)
            yield name, number, next((item for item in lookup.licenses() or () if item.name == name), None)


def awaited_licenses(spec: JobSpec, lookup: Lookup) -> list[AwaitedLicense]:
    """Those of which too few are free; all of the job's if Slurm says that it waits for licences."""
    return [
        AwaitedLicense(name=name, requested=number, free=item.free, total=item.total)
        for name, number, item in _asked(spec, lookup)
        if item and item.free is not None and (item.free < number or spec.reason == "Licenses")
    ]


def lacking_licenses(spec: JobSpec, lookup: Lookup) -> Iterator[Obstacle]:
    for item in awaited_licenses(spec, lookup):
        if (item.free or 0) < item.requested:
            asked = words.amount(_PREFIX + item.name, item.requested)
            yield Obstacle("licenses", f"It asks for {asked}, and {item.free} of {item.total} are free.")


def unchecked_licenses(spec: JobSpec, lookup: Lookup) -> Iterator[str]:
    for name, _, item in _asked(spec, lookup):
        if not item or item.remote or item.layered:
            yield f"licence {name}"
        elif item.reserved or any(r.has_licenses for r in lookup.reservations() or ()):
            yield "licences that are reserved"
