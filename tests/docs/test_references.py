"""The references and the examples in the manual say what the code does."""

import json
import re
import runpy
import shlex

import pytest
from msgspec.structs import fields

from otel_slurm.cli import commands
from otel_slurm.config import load_config, schema
from otel_slurm.families.catalogue import FAMILIES, NODE_ONLY
from tests.docs.markdown import PAGES, blocks_in, commands_of, name_of, text_of
from tests.support.agent import ROOT, once

TABLES = {
    "Top level": schema.Config,
    "[[clusters]]": schema.Cluster,
    "[clusters.rest]": schema.Rest,
    "[server]": schema.Server,
    "[[destinations]]": schema.Destination,
    "[grafana_cloud]": schema.GrafanaCloud,
    "[events]": schema.Events,
    "[node]": schema.NodeSettings,
    "[prometheus]": schema.Prometheus,
    "[[prices]]": schema.Price,
}
MANUAL = [page for page in PAGES if page.name not in ("CHANGELOG.md", "CONTRIBUTING.md")]


def test_the_generated_pages_are_not_stale():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert text_of(path) == text, "run `make docs`"


def test_the_reference_has_the_names_that_prometheus_gets():
    page = once("--demo", "--enable", "users,nodes,job_detail,efficiency,usage")
    declared = {m.prometheus_name for family in FAMILIES if family.role != "profile" for m in family.metrics}
    assert page.names - declared == {"target_info"}
    assert len(page.names) > 60


def as_shown(default):
    if isinstance(default, str):
        return default
    return (
        json.dumps(default)
        if (default and isinstance(default, int | float | tuple)) or default is False
        else ""
    )


@pytest.mark.parametrize("heading", TABLES)
def test_every_setting_is_listed_with_its_default(heading):
    sections = text_of("docs/reference/settings.md").replace("`", "").split("\n## ")
    [section] = [section for section in sections if section.startswith(f"{heading}\n")]
    rows = re.findall(r"^\| ([a-z][\w, ]*) \| ?([^|]*?) \|", section, re.MULTILINE)
    listed = {key: default for keys, default in rows for key in keys.split(", ")}
    own_sections = {re.findall(r"\w+", name)[-1] for name in TABLES}
    keys = [field for field in fields(TABLES[heading]) if field.name not in own_sections]
    assert listed == {field.name: as_shown(field.default) for field in keys}


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks_in("toml", page)], ids=name_of)
def test_its_settings_load(page, tmp_path):
    for block in blocks_in("toml", page):
        (tmp_path / "config.toml").write_text(block)
        assert load_config(tmp_path / "config.toml") != schema.Config()


def test_the_commands_in_the_guides_have_flags_that_exist():
    lines = [line for page in MANUAL for block in blocks_in("sh", page) for line in commands_of(block)]
    calls = [found[1] for line in lines if (found := re.match(r"(?:sudo |\S+/)?otel-slurm ([^>|]*)", line))]
    assert len(calls) > 20
    for name, *arguments in map(shlex.split, calls):
        commands.get_command(None, name).make_context(name, arguments)


def test_the_metrics_that_the_manual_names_exist():
    metrics = [metric for family in (*FAMILIES, *NODE_ONLY) for metric in family.metrics]
    known = {name for metric in metrics for name in (metric.name, metric.prometheus_name)}
    known |= set(re.findall(r"^## (slurm\.\S+)", text_of("docs/reference/events.md"), re.MULTILINE))
    known |= {"slurm.conf", "slurm_conf", "slurm.example.org", "slurm.close"}
    named = {
        name
        for page in MANUAL
        for name in re.findall(r"(?<![\w./-])slurm[._][\w.*]*[\w*]", text_of(page))
        if "*" not in name
    }
    assert len(named) > 100
    assert named - known == set()


def test_the_listed_reasons_are_in_the_code():
    listed = text_of("docs/reference/sources.md").partition("## Reasons")[2]
    reasons = {
        name for cell in re.findall(r"^\| (`.*?) \|", listed, re.MULTILINE) for name in cell.split("`")[1::2]
    }
    source = " ".join(map(text_of, (ROOT / "otel_slurm").rglob("*.py")))
    assert len(reasons) > 40
    made_from_parts = {"no_memory_controller", "no_cpuacct_controller"}
    assert {reason for reason in reasons - {"reason"} if f'"{reason}"' not in source} <= made_from_parts
