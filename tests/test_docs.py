"""The docs say what the code does."""

import re
import runpy

import pytest

from otel_slurm import config
from otel_slurm.cli.run import run
from otel_slurm.families.catalogue import FAMILIES
from tests.support.agent import ROOT, once

DOCS = ROOT / "docs"


def text_of(path):
    return path.read_text(encoding="utf-8")


def test_the_metric_reference_is_not_stale():
    for name, text in runpy.run_path(str(DOCS / "generate.py"))["pages"]().items():
        assert text_of(DOCS / name) == text, "run `make docs`"


def test_the_reference_has_the_names_that_prometheus_gets():
    page = once("--demo", "--enable", "users,nodes,job_detail,efficiency,usage")
    declared = {m.prometheus_name for family in FAMILIES if family.role != "profile" for m in family.metrics}
    assert page.names - declared == {"target_info"}
    assert len(page.names) > 60


def test_every_key_and_flag_is_documented():
    manual = text_of(DOCS / "reference/settings.md") + text_of(DOCS / "guides/send.md")
    tables = (
        config.Config,
        config.Cluster,
        config.Rest,
        config.Server,
        config.Destination,
        config.GrafanaCloud,
    )
    names = [key for table in tables for key in table.__struct_fields__] + [
        flag.opts[0] for flag in run.params
    ]
    assert [name for name in names if not re.search(rf"[`\[\n]{name}[` \]]", manual)] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))], ids=lambda path: path.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
