"""The lines of `check`'s output, each with its remedy."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import click

from otel_slurm.config.cautions import Caution
from otel_slurm.support.text import printable, redact

Verdict = Literal["ok", "note", "warn", "FAIL"]

_COLOURS = {"ok": "green", "note": "cyan", "warn": "yellow", "FAIL": "red"}


class Finding(NamedTuple):
    verdict: Verdict
    text: str
    remedy: str = ""


def print_findings(heading: str, findings: list[Finding]) -> int:
    """Returns the number of failures."""
    click.secho(printable(heading), bold=True)
    for verdict, text, remedy in findings:
        click.echo(f"  {click.style(f'{verdict:4}', fg=_COLOURS[verdict])}  {printable(redact(text))}")
        if remedy:
            click.echo(f"        Remedy: {printable(redact(remedy))}")
    return sum(finding.verdict == "FAIL" for finding in findings)


def check_settings(cautions: Iterable[Caution]) -> list[Finding]:
    return [
        Finding("FAIL" if caution.fails_check else "warn", caution.problem, caution.remedy)
        for caution in cautions
    ]
