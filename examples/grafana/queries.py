"""PromQL that is right however many agents report a cluster.

Each query adds up within one agent, then takes the largest agent's answer.

An upgraded agent may count as two for five minutes, as Grafana Cloud makes its version a label. So a
gauge is added up over its own attributes only. A counter's growth under both versions does add up.
"""

from otel_slurm.families.catalogue import FAMILIES

_ATTRIBUTES = {metric.prometheus_name: metric.attributes for family in FAMILIES for metric in family.metrics}
STEP = "$__rate_interval"
RANGE = "$__range"


def series(name: str, suffix: str = "", **labels: str) -> str:
    """A selector that obeys the dashboard's variables. "a|b" is either value, and "!a" any other."""
    matchers = ['cluster="$cluster"']
    matchers += [f'{key}=~"${key}"' for key in ("pool", "queue") if key in _ATTRIBUTES[name]]
    for key, value in labels.items():
        operator = "!=" if value.startswith("!") else "=~" if "|" in value else "="
        matchers.append(f'{key}{operator}"{value.removeprefix("!")}"')
    return f"{name}{suffix}{{{', '.join(matchers)}}}"


def total(name: str, by: str = "", **labels: str) -> str:
    return _gauge_total(name, series(name, **labels), by)


def in_each_cluster(selector: str) -> str:
    """A gauge's total, whichever cluster the dashboard shows."""
    return _gauge_total(selector.partition("{")[0], selector, "cluster")


def largest(name: str, by: str = "", **labels: str) -> str:
    return _aggregate("max", by, series(name, **labels))


def share(name: str, by: str = "", *, state: str, **labels: str) -> str:
    """The part of a metric that is in `state`."""
    return f"{total(name, by, state=state, **labels)} / ({total(name, by, **labels)} > 0)"


def per_second(name: str, by: str = "", **labels: str) -> str:
    return summed(f"rate({series(name, **labels)}[{STEP}])", by)


def per_minute(name: str, by: str = "", **labels: str) -> str:
    return f"60 * {per_second(name, by, **labels)}"


def in_range(name: str, by: str = "", **labels: str) -> str:
    """How much a counter grew in the dashboard's time range."""
    return f"round({summed(f'increase({series(name, **labels)}[{RANGE}])', by)})"


def quantile(fraction: float, histogram: str, by: str = "", **labels: str) -> str:
    """Over the last hour, since a small cluster starts few jobs in one step of a graph."""
    return bucket_quantile(fraction, f"rate({series(histogram, '_bucket', **labels)}[1h])", by)


def bucket_quantile(fraction: float, buckets: str, by: str = "") -> str:
    of_each_agent = _aggregate("sum", _with_agent(f"le, {by}" if by else "le"), buckets)
    return _aggregate("max", by, f"histogram_quantile({fraction}, {of_each_agent})")


def summed(expression: str, by: str = "") -> str:
    """For a rate or an increase; a gauge takes `total`."""
    return _aggregate("max", by, _aggregate("sum", _with_agent(by), expression))


def top(expression: str) -> str:
    """Keeps a graph readable on a cluster with hundreds of queues."""
    return f"topk(10, {expression})"


def _gauge_total(name: str, selector: str, by: str) -> str:
    kept = {label.strip() for label in by.split(",")}
    others = ", ".join(attribute for attribute in _ATTRIBUTES[name] if attribute not in kept)
    return _aggregate("max", by, f"sum without ({others}) ({selector})" if others else selector)


def _with_agent(by: str) -> str:
    return f"job, instance, {by}" if by else "job, instance"


def _aggregate(operator: str, by: str, expression: str) -> str:
    return f"{operator} by ({by}) ({expression})" if by else f"{operator}({expression})"
