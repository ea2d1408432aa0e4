"""Fills in the templates of this package."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from otel_slurm.model import words
from otel_slurm.support.text import printable
from otel_slurm.version import __version__


def render(template_name: str, **values: object) -> str:
    """Gives a whole HTML document. Markup in a value is escaped, and control characters are spelled out."""
    lines = _environment().get_template(template_name).render(values).split("\n")
    return "\n".join(line if line.isprintable() else printable(line) for line in lines)


def compile_templates() -> None:
    """Does now what would otherwise make the first `render` take a fifth of a second."""
    for name in _environment().list_templates(filter_func=lambda name: name != "report.html"):
        _environment().get_template(name)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("otel_slurm.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=["jinja2.ext.do"],
        auto_reload=False,  # an upgrade in place must not give a running agent the new templates
    )
    environment.globals.update(version=__version__, zip=zip)
    environment.filters.update(
        age=words.age,
        amounts=words.amounts,
        counted=words.counted,
        duration=words.duration,
        gpu_choices=words.gpu_choices,
        listed=words.listed,
        moment=words.moment,
        size=words.size,
        size_rounded_down=words.size_rounded_down,
        number=_number,
        percent=_percent,
    )
    return environment


def _number(value: float | None, digits: int = 0) -> str:
    return "?" if value is None else f"{value:,.{digits}f}"


def _percent(share: float | None) -> str:
    """Rounds a share of 1, but never to 0% or 100% unless it is exactly that."""
    if share is None:
        return "?"
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"
