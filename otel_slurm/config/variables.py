"""Reads OTEL_* variables by the specification's rules for each type.

An empty variable is unset. So is one with a value that cannot be used, after a warning: other programs
share these variables, and may know values that the agent does not.
"""

import math
import os
from collections.abc import Collection

from otel_slurm.config.cautions import Caution
from otel_slurm.config.schema import is_port
from otel_slurm.support.text import one_line

_MOST_CAUTIONS = 10  # for one variable


def text(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def first_set(*names: str) -> str | None:
    return next(filter(text, names), None)


class Variables:
    """Reads environment variables.

    A method that takes several names gives the first value that can be used.
    """

    def __init__(self) -> None:
        self.cautions: list[Caution] = []

    def ignore(self, name: str, remedy: str, value: str | None = None) -> None:
        shown = one_line(value or text(name) or "", 80)
        caution = Caution(f"{name}={shown} is ignored", remedy)
        if caution not in self.cautions:  # a general variable is read once for each signal
            self.cautions.append(caution)

    def is_true(self, *names: str) -> bool:
        name = first_set(*names)
        return name is not None and self.choice(("true", "false"), name) == "true"

    def choice(self, choices: Collection[str], *names: str) -> str | None:
        for name in names:
            if value := (text(name) or "").lower():
                if value in choices:
                    return value
                self.ignore(name, f"use {' or '.join(choices)}")
        return None

    def choices(self, choices: Collection[str], name: str) -> set[str]:
        """Of a list that is joined by commas."""
        values = {value.strip().lower() for value in (text(name) or "").split(",")} - {""}
        for value in sorted(values.difference(choices))[:_MOST_CAUTIONS]:
            self.ignore(name, f"use {' or '.join(choices)}", value)
        return values.intersection(choices)

    def milliseconds(self, *names: str) -> float | None:
        for name in filter(text, names):
            try:
                value = float(os.environ[name])
            except ValueError:
                value = math.nan
            if 0 <= value < math.inf:
                return value
            self.ignore(name, "give a number of milliseconds, such as 60000 for a minute")
        return None

    def port(self, name: str) -> str | None:
        value = text(name)
        if value and not is_port(value):
            self.ignore(name, "give a port's number, such as 9464")
            return None
        return value
