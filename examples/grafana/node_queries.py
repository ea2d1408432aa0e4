"""PromQL for the node agents' metrics.

Each node has an agent of its own, so these add up across agents. A series that arrives twice, both pushed
and scraped, counts once.
"""

from queries import RANGE, STEP

from otel_slurm.families.catalogue import NODE_ONLY

_ATTRIBUTES = {metric.prometheus_name: metric.attributes for family in NODE_ONLY for metric in family.metrics}
_EACH_STEP = f"[{RANGE}:$__interval]"  # a subquery over the dashboard's time range


def of_job(name: str, by: str = "", operator: str = "sum") -> str:
    """Of the job that the dashboard shows."""
    return _combined(name, job_series(name), by, operator)


def rate_of_job(name: str, by: str = "") -> str:
    return _combined(name, f"rate({job_series(name)}[{STEP}])", by, "sum")


def of_jobs_life(function: str, name: str, by: str = "") -> str:
    """Such as max_over_time of each series in the time range, so also of a job that has ended."""
    return _combined(name, f"{function}({job_series(name)}[{RANGE}])", by, "sum")


def job_series(name: str) -> str:
    return _selector(name, 'job_id="$jobid"')


def once(name: str, expression: str) -> str:
    return f"max by ({', '.join(_ATTRIBUTES[name])}) ({expression})"


def over_range(function: str, expression: str) -> str:
    return f"{function}(({expression}){_EACH_STEP})"


def hours_of(amount: str) -> str:
    """An amount, added up over the time range. A job that used more than it held has wasted nothing."""
    return f"clamp_min({over_range('sum_over_time', amount)}, 0) * $__interval_ms / 3600000"


def of_nodes(name: str, by: str = "", **labels: str) -> str:
    """Obeys the dashboard's variables. "a|b" is either value."""
    return _combined(name, filtered(name, **labels), by, "sum")


def filtered(name: str, **labels: str) -> str:
    matchers = (f'{key}{"=~" if "|" in value else "="}"{value}"' for key, value in labels.items())
    chosen = (f'{key}=~"${key}"' for key in ("pool", "queue") if key in _ATTRIBUTES[name])
    return _selector(name, *chosen, *matchers)


def _selector(name: str, *matchers: str) -> str:
    return name + "{" + ", ".join(['cluster="$cluster"', *matchers]) + "}"


def _combined(name: str, expression: str, by: str, operator: str) -> str:
    each = once(name, expression)
    return f"{operator} by ({by}) ({each})" if by else f"{operator}({each})"
