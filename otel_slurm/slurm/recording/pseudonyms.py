"""Gives each of a site's names a stand-in, the same wherever it occurs."""

import re
from collections import defaultdict
from collections.abc import Callable

from otel_slurm.slurm.formats.reasons import classify_reason

Rewrite = Callable[[str], str]

_SLURMS_OWN = ("", "(null)", "N/A", "root", "nobody")
_TRES_LICENSE = re.compile(r"(?<=license[/:])[^=,:]+")
_GRES_WORD = re.compile(r"[A-Za-z0-9_.:/=,()+-]*")


def verbatim(text: str) -> str:
    return text


def masked(text: str) -> str:
    """Keeps the shape of a text, which is often what a bug report is about, and none of its content."""
    return re.sub(r"\d", "0", re.sub(r"[^\W\d]|[^\x00-\x7f]", "x", text))


class Pseudonyms:
    def __init__(self) -> None:
        self._given: dict[str, dict[str, str]] = defaultdict(dict)

    def _number(self, kind: str, name: str) -> int:
        given = self._given[kind]
        return int(given.setdefault(name, str(len(given) + 1)))

    def one(self, kind: str) -> Rewrite:
        return lambda name: name if name in _SLURMS_OWN else f"{kind}{self._number(kind, name)}"

    def each(self, kind: str, pattern: str = r"[^,]+") -> Rewrite:
        one = self.one(kind)
        return lambda text: (
            text if text in _SLURMS_OWN else re.sub(pattern, lambda match: one(match[0]), text)
        )

    def uid(self, text: str) -> str:
        return text if text in ("0", "65534", *_SLURMS_OWN) else str(1000 + self._number("uid", text))

    def hosts(self, text: str) -> str:
        """The numbers stay, so that host lists still expand to the nodes' new names."""

        def letters(match: re.Match[str]) -> str:
            return "h" + "".join(chr(ord("a") + int(digit)) for digit in str(self._number("host", match[0])))

        return text if text in ("(null)", "N/A") else re.sub(r"[^\W\d]+", letters, text)

    def tres(self, text: str) -> str:
        """Device names and types stay: they are hardware, and what most counting bugs are about."""
        license_name = self.one("license")
        text = _TRES_LICENSE.sub(lambda match: license_name(match[0]), text)
        return text if _GRES_WORD.fullmatch(text) else masked(text)

    def licenses(self, text: str) -> str:
        return self.each("license", r"(?:^|(?<=[,;|]))[^,;|:=*]+")(text)

    def features(self, text: str) -> str:
        return self.each("feature", r"[^,&|\[\]()*]+")(text)

    @staticmethod
    def reason(text: str) -> str:
        return classify_reason(text)[0] if text else text
