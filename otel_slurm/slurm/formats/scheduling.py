"""Slurm's words for how nodes are shared and reserved, which both backends meet."""

from collections.abc import Iterable

from otel_slurm.slurm.formats import values
from otel_slurm.slurm.formats.tres import split_tres


def oversubscription(text: str) -> tuple[int, bool]:
    """From NO, EXCLUSIVE, YES:4 or FORCE:4, the jobs that a CPU may have and whether that is forced."""
    word, _, jobs = text.partition(":")
    return max(1, values.count(jobs or "1")), word == "FORCE"


def exclusivity(word: str) -> str:
    """A job that takes a whole part of the topology takes its nodes whole too."""
    return {"NODE": "node", "TOPO": "node", "USER": "user"}.get(word, "")


def counts_memory(select_parameters: Iterable[str]) -> bool | None:
    """Whether the parameters make memory consumable, or None if they do not name what is."""
    words = {word.upper().removeprefix("CR_") for word in select_parameters}
    if any(word.endswith("MEMORY") for word in words):
        return True
    return False if words & {"CPU", "CORE", "SOCKET"} else None


def gives_whole_nodes(select_type: str | None) -> bool:
    return select_type == "select/linear"


def count_cores(core_ids: str) -> int:
    """Counts the cores in a list such as 0-3,8."""
    ranges = (part.partition("-") for part in values.names(core_ids))
    return sum(max(0, values.count(last or first) - values.count(first) + 1) for first, _, last in ranges)


def reserved_gpus(tres: str) -> int:
    """The entries with a type overlap the one without."""
    amounts = split_tres(tres)
    by_type = sum(values.quantity(n) for name, n in amounts.items() if name.startswith("gres/gpu:"))
    return max(by_type, values.quantity(amounts.get("gres/gpu", "0")))
