"""One line of `check`'s output, with its remedy."""

from typing import Literal, NamedTuple

import click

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
