"""Host lists such as cpu[01-04,07],gpu1."""

import itertools
import re

from otel_slurm.slurm.formats.values import count

_MOST_HOSTS = 1_000_000
_ITEM = re.compile(r"(?:[^,\[]+|\[[^\]]*\]?)+")
_BRACKETS = re.compile(r"\[([^\]\[]*)\]")


def expand_hosts(hosts: str) -> list[str]:
    """Every name, in Slurm's order and with leading zeros kept."""
    expanded: list[str] = []
    for item in _ITEM.findall(hosts):
        # Splitting on a group alternates plain text with the inside of a bracket.
        pieces = _BRACKETS.split(item)
        choices, size = [], 1
        for index, piece in enumerate(pieces):
            if "[" in piece or "]" in piece:
                raise ValueError(f"{item[:60]!r} has an unmatched bracket")
            choices.append(_numbers(piece) if index % 2 else [piece])
            size *= len(choices[-1])
            if len(expanded) + size > _MOST_HOSTS:
                raise ValueError(f"a host list names more than {_MOST_HOSTS} nodes")
        expanded.extend(map("".join, itertools.product(*choices)))
    return expanded


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        first, _, last = part.partition("-")
        low, high = count(first), count(last or first)
        if not 0 <= high - low < _MOST_HOSTS - len(numbers):
            raise ValueError(f"{part[:40]!r} is not a range of nodes")
        numbers.extend(str(number).zfill(len(first)) for number in range(low, high + 1))
    return numbers
