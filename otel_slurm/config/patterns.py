"""The lists of names and shell patterns that settings hold."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache

_NAME = re.compile(r"(?:[^,\[]+|\[[^\[\]]*\]|\[)+")  # up to a comma that is outside brackets
_WILDCARD = re.compile(r"[*?\[]")


def split_names(items: Iterable[str]) -> list[str]:
    """The names in a list. No name of Slurm's holds a comma, so "a,b" is two, as in slurm.conf."""
    return [name for item in items for name in map(str.strip, _NAME.findall(item)) if name]


def is_pattern(name: str) -> bool:
    return _WILDCARD.search(name) is not None


def pattern_weight(name: str) -> int:
    """What a name counts towards the limit on patterns: 1 for each 32 characters, as long ones are slow."""
    return 1 + len(name) // 32 if is_pattern(name) else 0


def matcher(patterns: Collection[str], any_case: bool = False) -> Callable[[str], bool]:
    """Tells whether a name matches any of the patterns."""
    return _matcher(tuple(patterns), any_case)


@lru_cache(maxsize=64)  # every cluster asks for the top-level lists
def _matcher(patterns: tuple[str, ...], any_case: bool) -> Callable[[str], bool]:
    fold = str.lower if any_case else str
    names = {fold(name) for name in patterns if not is_pattern(name)}
    expression = "|".join(map(fnmatch.translate, filter(is_pattern, patterns)))
    if not expression:
        return lambda name: fold(name) in names
    match = re.compile(expression, re.IGNORECASE if any_case else 0).match
    return lambda name: fold(name) in names or match(name) is not None
