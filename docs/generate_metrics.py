"""Writes the metric reference from the declarations. Run it with `make docs`."""

from collections.abc import Iterator
from pathlib import Path

from otel_slurm.engine.family import Family
from otel_slurm.families.catalogue import FAMILIES
from otel_slurm.families.node.catalogue import NODE_ONLY

_NOTE = "<!-- Made by generate_metrics.py from the declarations in otel_slurm/. Do not edit. -->"
_NATIVE = """# Metrics

Every series also has `cluster`. [Counting rules](interpret.md) explains the attributes and states.
`Q` stands for `queue`, `pool`, `priority_class`, and `J` for `node`, `job_id`, `user` and `Q`.
The second name of each metric is the one in Prometheus.
A gauge marked † is sent once more, as 0, when its series vanishes."""
_PROFILES = """# Profile metrics

The series that `--profile NAME` adds. All are gauges without a unit, and also have the label `cluster`.
[Moving from another exporter](migrate.md) has the differences from each tool."""


def pages() -> dict[str, str]:
    native = [family for family in FAMILIES if family.role != "profile"]
    native.sort(key=lambda family: (family.role, family.name == "agent"))
    native += NODE_ONLY
    profiles = [family for family in FAMILIES if family.role == "profile"]
    return {
        "metrics.md": "\n\n".join([_NOTE, _NATIVE, *("\n".join(_native(f)) for f in native)]) + "\n",
        "profile-metrics.md": "\n\n".join([_NOTE, _PROFILES, *("\n".join(_profile(f)) for f in profiles)])
        + "\n",
    }


def _native(family: Family) -> Iterator[str]:
    switch = "On by default." if family.role == "default" else f"Off by default: `--enable {family.name}`."
    if family in NODE_ONLY:
        switch = "From [`otel-slurm node`](nodes.md), which also has the family agent."
    yield f"## {family.name}\n\n{family.summary} {switch}\n"
    yield "| Name | Type | Unit | Attributes | Meaning |\n|---|---|---|---|---|"
    for metric in family.metrics:
        attributes = ", ".join(metric.attributes).replace("queue, pool, priority_class", "Q")
        attributes = attributes.replace("node, job_id, user, Q", "J")
        bounds = f" Bounds: {', '.join(map(str, metric.bounds))}." if metric.bounds else ""
        names, kind = f"`{metric.name}`<br>`{metric.prometheus_name}`", metric.kind + "†" * metric.final_zero
        yield f"| {names} | {kind} | {metric.unit} | {attributes} | {metric.description}{bounds} |"


def _profile(family: Family) -> Iterator[str]:
    yield f"## {family.name}\n\n{family.summary}\n\n| Name | Labels | Meaning |\n|---|---|---|"
    for metric in family.metrics:
        yield f"| `{metric.name}` | {', '.join(metric.attributes)} | {metric.description} |"


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
