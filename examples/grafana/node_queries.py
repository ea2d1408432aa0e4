"""PromQL for the node agents' metrics.

Each node has an agent of its own, so these add up across agents. A series that arrives twice, both pushed
and scraped, counts once.
"""

from queries import STEP

from otel_slurm.families.node.catalogue import NODE_ONLY

_ATTRIBUTES = {metric.prometheus_name: metric.attributes for family in NODE_ONLY for metric in family.metrics}


def of_job(name: str, by: str = "", operator: str = "sum") -> str:
    """Of the job that the dashboard shows."""
    return _combined(name, _selector(name, 'job_id="$jobid"'), by, operator)


def rate_of_job(name: str, by: str = "") -> str:
    selector = _selector(name, 'job_id="$jobid"')
    return _combined(name, f"rate({selector}[{STEP}])", by, "sum")


def of_nodes(name: str, by: str = "", **labels: str) -> str:
    """Obeys the dashboard's variables. "a|b" is either value."""
    return _combined(name, filtered(name, **labels), by, "sum")


def filtered(name: str, **labels: str) -> str:
    matchers = (f'{key}{"=~" if "|" in value else "="}"{value}"' for key, value in labels.items())
    return _selector(name, 'pool=~"$pool"', 'queue=~"$queue"', *matchers)


def _selector(name: str, *matchers: str) -> str:
    return name + "{" + ", ".join(['cluster="$cluster"', *matchers]) + "}"


def _combined(name: str, expression: str, by: str, operator: str) -> str:
    once = f"max by ({', '.join(_ATTRIBUTES[name])}) ({expression})"
    return f"{operator} by ({by}) ({once})" if by else f"{operator}({once})"
