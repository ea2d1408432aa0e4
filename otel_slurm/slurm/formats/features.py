"""Which nodes a job's --constraint allows."""

import re
from collections.abc import Collection

_TOKEN = re.compile(r"[^&,|()\[\]]+|.")


def allows(constraint: str, features: Collection[str]) -> bool:
    """Whether the job may get a node with these features. Slurm reads & and | from left to right."""
    if "*" in constraint or "!" in constraint:  # a count binds only some of the job's nodes
        return True
    holds, operator = True, "&"
    outer: list[tuple[bool, str]] = []
    for token in _TOKEN.findall(constraint):
        if token in ("&", ",", "|"):
            operator = token
        elif token in ("(", "["):
            outer.append((holds, operator))
            holds, operator = True, "&"
        else:
            value = token in features
            if token in (")", "]") and outer:
                value, (holds, operator) = holds, outer.pop()
            holds = holds or value if operator == "|" else holds and value
    return holds
