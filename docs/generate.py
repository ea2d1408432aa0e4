"""Writes the pages of docs/reference/ that follow from the code. Run it with `make docs`."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import click
import yaml

from otel_slurm.cli import commands
from otel_slurm.engine.family import Family
from otel_slurm.events.declarations import EVENTS, OF_EVERY_EVENT
from otel_slurm.families.catalogue import FAMILIES, NODE_ONLY

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/reference"
NOTE = "<!-- Made by docs/generate.py. Do not edit; run `make docs`. -->"


def pages() -> dict[Path, str]:
    paragraphs = {
        "alerts.md": _alerts(),
        "commands.md": _commands(),
        "events.md": _events(),
        "metrics.md": _metrics(),
        "profiles.md": _profiles(),
    }
    return {REFERENCE / name: "\n\n".join([NOTE, *parts]) + "\n" for name, parts in paragraphs.items()}


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(heads), *lines[1:]])


def _metrics() -> Iterator[str]:
    yield "# Metrics"
    yield (
        "[Concepts](../concepts.md) explains the attributes and states. Every series also has `cluster`.\n"
        "`Q` stands for `queue`, `pool`, `priority_class`, and `J` for `node`, `job_id`, `user` and `Q`.\n"
        "The second name of each metric is the one in Prometheus.\n"
        "A gauge marked † is sent once more, as 0, when its series vanishes."
    )
    of_clusters = [family for family in FAMILIES if family.role != "profile"]
    of_clusters.sort(key=lambda family: (family.role, family.name == "agent"))
    for family in (*of_clusters, *NODE_ONLY):
        yield f"## {family.name}"
        yield f"{family.summary} {_how_to_get(family)}"
        yield _table(("Name", "Type", "Unit", "Attributes", "Meaning"), _metric_rows(family))


def _how_to_get(family: Family) -> str:
    if family in NODE_ONLY:
        return "From [`otel-slurm node`](../guides/nodes.md), which also has the family agent."
    return "On by default." if family.role == "default" else f"Off by default: `--enable {family.name}`."


def _metric_rows(family: Family) -> Iterator[Sequence[str]]:
    for metric in family.metrics:
        attributes = ", ".join(metric.attributes).replace("queue, pool, priority_class", "Q")
        attributes = attributes.replace("node, job_id, user, Q", "J")
        bounds = f" Bounds: {', '.join(map(str, metric.bounds))}." if metric.bounds else ""
        names, kind = f"`{metric.name}`<br>`{metric.prometheus_name}`", metric.kind + "†" * metric.final_zero
        yield names, kind, metric.unit, attributes, metric.description + bounds


def _profiles() -> Iterator[str]:
    yield "# Profile metrics"
    yield (
        "`--profile NAME` adds these series. All are gauges without a unit, and have the label `cluster`.\n"
        "[Migrate from another exporter](../guides/migrate.md) has the differences from each tool."
    )
    for family in FAMILIES:
        if family.role == "profile":
            yield f"## {family.name}"
            yield family.summary
            rows = [(f"`{m.name}`", ", ".join(m.attributes), m.description) for m in family.metrics]
            yield _table(("Name", "Labels", "Meaning"), rows)


def _events() -> Iterator[str]:
    yield "# Events"
    yield (
        "[Search job and node events](../guides/events.md) says how to turn them on. Ids are strings,\n"
        "amounts are integers, and an attribute whose value is unknown is absent. Every event has these:"
    )
    yield _attributes(OF_EVERY_EVENT)
    for before, event in zip((None, *EVENTS), EVENTS, strict=False):
        yield f"## {event.name}"
        yield f"{event.description} Severity: {event.severity}."
        if before and before.attributes.keys() <= event.attributes.keys():
            yield f"It has the attributes of `{before.name}`, and:"
            yield _attributes({k: v for k, v in event.attributes.items() if k not in before.attributes})
        else:
            yield _attributes(event.attributes)


def _attributes(meanings: Mapping[str, str]) -> str:
    return _table(("Attribute", "Meaning"), [(f"`{name}`", meaning) for name, meaning in meanings.items()])


def _alerts() -> Iterator[str]:
    yield "# Alerts"
    yield "[Set up dashboards and alerts](../guides/dashboards.md#load-the-alerts) says how to load them."
    for name in ("alerts.yaml", "node-rules.yaml"):
        text = (ROOT / "examples/prometheus" / name).read_text(encoding="utf-8")
        conditions = dict(re.findall(r"- alert: (\w+)\n +# Fires when (.*)", text))
        for group in yaml.safe_load(text)["groups"]:
            rows = [
                (
                    f"`{rule['alert']}`",
                    rule["labels"]["severity"],
                    conditions[rule["alert"]][0].upper() + conditions[rule["alert"]][1:],
                    rule.get("for", ""),
                    re.sub(r"{{ \$labels\.(\w+) }}", lambda m: m[1].upper(), rule["annotations"]["action"]),
                )
                for rule in group["rules"]
                if "alert" in rule
            ]
            if rows:
                yield f"## {group['name']}"
                yield f"These are in [{name}](../../examples/prometheus/{name})."
                yield _table(("Alert", "Severity", "Fires when", "For", "What to do"), rows)


def _commands() -> Iterator[str]:
    context = click.Context(commands)
    by_name = {name: commands.get_command(context, name) for name in commands.list_commands(context)}
    shared = set.intersection(*({flag.opts[0] for flag in command.params} for command in by_name.values()))
    yield "# Commands"
    yield (
        "Every command exits with status 2 for a wrong flag or setting, and with 1 when it cannot do its\n"
        "work, as when jobs or nodes cannot be read or a finding of `check` is `FAIL`. Either way it names\n"
        "the cause. The log goes to standard error. SIGTERM or Ctrl-C ends an agent with status 0."
    )
    for name, command in by_name.items():
        usage = command.collect_usage_pieces(click.Context(command))
        yield f"## {name}"
        yield f"```\notel-slurm {name} {' '.join(usage)}\n```"
        yield _help_as_markdown(command)
        if own := [f for f in command.params if isinstance(f, click.Option) and f.opts[0] not in shared]:
            yield _flags(own)
    yield "## Flags of every command"
    yield (
        "Flags override the environment, which overrides [the config file](settings.md).\n"
        "A flag that is repeatable also takes names with commas between them.\n"
        "`node` refuses `--demo`, `--replay`, `--rest-url` and `--profile`."
    )
    yield _flags([flag for flag in by_name["run"].params if flag.opts[0] in shared])


def _help_as_markdown(command: click.Command) -> str:
    """Click keeps the lines of a paragraph that starts with a backspace, so that becomes a code block."""
    return "\n\n".join(
        f"```{paragraph[1:]}\n```" if paragraph.startswith("\b") else paragraph
        for paragraph in inspect.cleandoc(command.help).split("\n\n")
    )


def _flags(flags: Iterable[click.Option]) -> str:
    context = click.Context(commands)
    rows = [
        (
            f"`{flag.opts[0]}`" if flag.is_flag else f"`{flag.opts[0]} {flag.make_metavar(context)}`",
            " ".join((flag.help or "").split()),
            f"`{flag.envvar}`" if flag.envvar else "",
        )
        for flag in flags
    ]
    if not any(variable for *_, variable in rows):
        return _table(("Flag", "Meaning"), [row[:2] for row in rows])
    return _table(("Flag", "Meaning", "Variable"), rows)


if __name__ == "__main__":
    for path, page in pages().items():
        path.write_text(page, encoding="utf-8")
