"""Host lists such as cpu[01-04,07],gpu1. A few bytes can name millions of hosts, so count them first."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_slurm.slurm.formats.values import count

_MOST_HOSTS = 1_000_000
_LONGEST_NAME = 255
_ITEM = re.compile(r"(?:[^,\[]+|\[[^\]]*\]?)+")
_BRACKETS = re.compile(r"\[([^\]\[]*)\]")


class _Span(NamedTuple):
    first: int
    last: int
    width: int


class _Pattern(NamedTuple):
    """A name with brackets in it. There is one text more than there are brackets."""

    texts: Sequence[str]
    brackets: Sequence[Sequence[_Span]]

    def size(self) -> int:
        return math.prod(sum(span.last - span.first + 1 for span in spans) for spans in self.brackets)

    def names(self, start: str = "", position: int = 0) -> Iterator[str]:
        start += self.texts[position]
        if position == len(self.brackets):
            yield start
            return
        for first, last, width in self.brackets[position]:
            for number in range(first, last + 1):
                yield from self.names(start + str(number).zfill(width), position + 1)


def iter_hosts(hosts: str, most: int = _MOST_HOSTS) -> Iterator[str]:
    """Every name, in Slurm's order and with leading zeros kept. Give the cluster's size as `most`.

    A malformed or longer list raises ValueError at the call, before the first name.
    """
    patterns, size = [], 0
    for pattern in _patterns(hosts):
        patterns.append(pattern)
        size += pattern.size()
        if size > most:
            raise ValueError(f"a host list names more than {most} nodes")
    return (name for pattern in patterns for name in pattern.names())


def expand_hosts(hosts: str, most: int = _MOST_HOSTS) -> list[str]:
    return list(iter_hosts(hosts, most))


def _patterns(hosts: str) -> Iterator[_Pattern]:
    for match in _ITEM.finditer(hosts):
        # Splitting on a group alternates plain text with the inside of a bracket.
        pieces = _BRACKETS.split(match[0], _LONGEST_NAME)
        texts, brackets = pieces[::2], pieces[1::2]
        if sum(map(len, texts)) + len(brackets) > _LONGEST_NAME:
            raise ValueError(f"{match[0][:60]!r} is not a host: it has more than {_LONGEST_NAME} characters")
        if any("[" in text or "]" in text for text in texts):
            raise ValueError(f"{match[0][:60]!r} has an unmatched bracket")
        yield _Pattern(texts, [list(map(_span, ranges.split(","))) for ranges in brackets])


def _span(text: str) -> _Span:
    first, _, last = text.partition("-")
    span = _Span(count(first), count(last or first), len(first))
    if span.last < span.first:
        raise ValueError(f"{text[:40]!r} is not a range of nodes")
    return span
