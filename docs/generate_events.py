"""Writes the reference at the end of events.md from the declarations. Run it with `make docs`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from otel_slurm.events.declarations import EVENTS, OF_EVERY_EVENT

PAGE = Path(__file__).with_name("events.md")
_NOTE = "<!-- From here on, made by generate_events.py from the declarations in otel_slurm/. Do not edit. -->"


def page() -> str:
    written = PAGE.read_text(encoding="utf-8").partition(_NOTE)[0]
    return written + "\n\n".join([_NOTE, *_reference()]) + "\n"


def _reference() -> Iterator[str]:
    yield "## Reference"
    yield "Every event has these attributes. Ids are strings, amounts are integers, and unknown is absent."
    yield _table(OF_EVERY_EVENT)
    for before, event in zip((None, *EVENTS), EVENTS, strict=False):
        yield f"### {event.name}"
        yield f"{event.description} Severity: {event.severity}."
        if before and before.attributes.keys() <= event.attributes.keys():
            yield f"It has the attributes of `{before.name}`, and:"
            yield _table({k: v for k, v in event.attributes.items() if k not in before.attributes})
        else:
            yield _table(event.attributes)


def _table(attributes: Mapping[str, str]) -> str:
    rows = [f"| `{name}` | {meaning} |" for name, meaning in attributes.items()]
    return "\n".join(["| Attribute | Meaning |", "|---|---|", *rows])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
