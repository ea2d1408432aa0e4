"""PromQL that is right however many agents report a cluster.

Each query adds up within one agent, then takes the largest agent's answer.

An upgraded agent may count as two for five minutes, as Grafana Cloud makes its version a label. So a
gauge is added up over its own attributes only. A counter's growth under both versions does add up.

VictoriaMetrics's rate() of a series that is younger than the window is over the series' own age. So where
a series appears with its first event, what counts events takes increase(), which is over the whole window.
"""

from otel_slurm.families.catalogue import FAMILIES

_ATTRIBUTES = {metric.prometheus_name: metric.attributes for family in FAMILIES for metric in family.metrics}
STEP = "$__rate_interval"
RANGE = "$__range"
_CHOSEN_ACCOUNTS = 'queue=~"$queue"'
_CHOSEN_BRANCHES = 'ancestor=~"$ancestor"'
_TREE = f'slurm_queue_ancestor{{cluster="$cluster", {_CHOSEN_BRANCHES}}}'
# An account that has since been deleted keeps its hours in its branch.
TREE_OF_RANGE = f"last_over_time({_TREE}[{RANGE}])"


def series(name: str, suffix: str = "", **labels: str) -> str:
    """A selector that obeys the dashboard's variables, but for the branch: see `in_branch`.

    "a|b" is either value, and "!a" any other.
    """
    matchers = ['cluster="$cluster"']
    matchers += [f'{key}=~"${key}"' for key in ("pool", "queue") if key in _ATTRIBUTES[name]]
    for key, value in labels.items():
        operator = "!=" if value.startswith("!") else "=~" if "|" in value else "="
        matchers.append(f'{key}{operator}"{value.removeprefix("!")}"')
    return f"{name}{suffix}{{{', '.join(matchers)}}}"


def in_branch(expression: str, tree: str = _TREE) -> str:
    """Keeps the accounts of the chosen branches. The expression must still have the label queue.

    "All" is the pattern .*, which also matches a label that a series lacks. So the first half is everything
    under All, and otherwise nothing. That keeps what is in no tree: "(other)", and every account of a cluster
    without accounting.
    """
    if _CHOSEN_ACCOUNTS not in expression:
        return expression
    under_all = expression.replace(_CHOSEN_ACCOUNTS, f"{_CHOSEN_ACCOUNTS}, {_CHOSEN_BRANCHES}")
    return f"({under_all} or ({expression} and on (queue) {tree}))"


def by_branch(by_account: str, tree: str = _TREE) -> str:
    """Rolls up a result by queue, for each account that has others below it."""
    members = f"max by (queue, ancestor) ({tree})"
    rolled_up = f"sum by (ancestor) (({by_account}) * on (queue) group_right () {members})"
    return f"{rolled_up} and on (ancestor) (count by (ancestor) ({members}) > 1)"


def total(name: str, by: str = "", **labels: str) -> str:
    return _gauge_total(name, in_branch(series(name, **labels)), by)


def in_each_cluster(selector: str) -> str:
    """A gauge's total, whichever cluster the dashboard shows."""
    return _gauge_total(selector.partition("{")[0], selector, "cluster")


def largest(name: str, by: str = "", **labels: str) -> str:
    return _aggregate("max", by, in_branch(series(name, **labels)))


def share(name: str, by: str = "", *, state: str, **labels: str) -> str:
    """The part of a metric that is in `state`."""
    return f"{total(name, by, state=state, **labels)} / ({total(name, by, **labels)} > 0)"


def per_second(name: str, by: str = "", **labels: str) -> str:
    return summed(in_branch(f"rate({series(name, **labels)}[{STEP}])"), by)


def per_minute(name: str, by: str = "", **labels: str) -> str:
    return f"60 * {per_second(name, by, **labels)}"


def events_per_minute(name: str, by: str = "", **labels: str) -> str:
    """For a counter whose series appear with their first event."""
    grown = summed(in_branch(f"increase({series(name, **labels)}[{STEP}])"), by)
    return f"60000 * {grown} / {STEP}_ms"


def in_range(name: str, by: str = "", **labels: str) -> str:
    """How much a counter grew in the dashboard's time range."""
    return f"round({_growth(name, by, **labels)})"


def hours(name: str, by: str = "", **labels: str) -> str:
    """How much a counter of resource-seconds grew in the dashboard's time range, in resource-hours."""
    return f"{_growth(name, by, **labels)} / 3600"


def quantile(fraction: float, histogram: str, by: str = "", **labels: str) -> str:
    """Over the last hour, since a small cluster starts few jobs in one step of a graph."""
    return bucket_quantile(fraction, f"increase({series(histogram, '_bucket', **labels)}[1h])", by)


def bucket_quantile(fraction: float, buckets: str, by: str = "") -> str:
    of_each_agent = _aggregate("sum", _with_agent(f"le, {by}" if by else "le"), in_branch(buckets))
    return _aggregate("max", by, f"histogram_quantile({fraction}, {of_each_agent})")


def summed(expression: str, by: str = "") -> str:
    """For a rate or an increase; a gauge takes `total`."""
    return _aggregate("max", by, _aggregate("sum", _with_agent(by), expression))


def top(expression: str) -> str:
    """Keeps a graph readable on a cluster with hundreds of accounts."""
    return f"topk(10, {expression})"


def _growth(name: str, by: str, **labels: str) -> str:
    return summed(in_branch(f"increase({series(name, **labels)}[{RANGE}])", TREE_OF_RANGE), by)


def _gauge_total(name: str, selector: str, by: str) -> str:
    kept = {label.strip() for label in by.split(",")}
    others = ", ".join(attribute for attribute in _ATTRIBUTES[name] if attribute not in kept)
    return _aggregate("max", by, f"sum without ({others}) ({selector})" if others else selector)


def _with_agent(by: str) -> str:
    return f"job, instance, {by}" if by else "job, instance"


def _aggregate(operator: str, by: str, expression: str) -> str:
    return f"{operator} by ({by}) ({expression})" if by else f"{operator}({expression})"
