"""Groups things by a label."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain
from typing import TypeVar

Thing = TypeVar("Thing")
Label = TypeVar("Label", bound=Hashable)


def group_by(things: Iterable[Thing], label: Callable[[Thing], Label]) -> dict[Label, list[Thing]]:
    groups: dict[Label, list[Thing]] = defaultdict(list)
    for thing in things:
        groups[label(thing)].append(thing)
    return dict(groups)


def joined(groups: Iterable[Sequence[Thing]]) -> Sequence[Thing]:
    return list(chain.from_iterable(groups))
