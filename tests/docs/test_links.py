"""Every link leads somewhere, and so does every path that the docs or the code name."""

import re

import pytest

from tests.docs.markdown import PAGES, anchors_of, name_of, prose_of, text_of
from tests.support.agent import ROOT

EVERY_PAGE = pytest.mark.parametrize("page", PAGES, ids=name_of)
FOLDERS = ("otel_slurm", "examples", "collector-config", "benchmarks", "tests", "docs", ".ci")
TEXT_SUFFIXES = ("", ".py", ".html", ".css", ".json", ".yaml", ".toml", ".service", ".sh")


def links_of(page):
    """Each relative link's file and anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def leads_somewhere(target, anchor):
    return target.exists() and (not anchor or anchor in anchors_of(target))


@EVERY_PAGE
def test_its_links_lead_somewhere(page):
    assert [link for link in links_of(page) if not leads_somewhere(*link)] == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links_of(ROOT / "README.md")}
    assert set((ROOT / "docs").rglob("*.md")) - linked == set()


def test_the_pages_that_code_examples_and_dashboards_name_exist():
    files = [path for folder in FOLDERS if folder != "tests" for path in (ROOT / folder).rglob("*")]
    named = {
        (name_of(path), target, anchor)
        for path in (*files, ROOT / "Makefile", ROOT / "pyproject.toml")
        if path.is_file() and path.suffix in TEXT_SUFFIXES and path.parent != ROOT / "docs"
        for target, anchor in re.findall(r"(\w[\w/-]*\.md)\b#?([\w-]*)", path.read_text(errors="replace"))
    }
    assert len(named) > 10
    assert [found for found in named if not leads_somewhere(ROOT / found[1], found[2])] == []


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "CHANGELOG.md"], ids=name_of)
def test_the_files_that_it_names_exist(page):
    named = re.findall(rf"(?<![\w/.-])(?:{'|'.join(map(re.escape, FOLDERS))})/[\w/.-]*\w", text_of(page))
    assert [path for path in named if "NAME" not in path and not (ROOT / path).exists()] == []


def test_the_source_files_and_names_in_the_guide_for_contributors_exist():
    guide = prose_of("CONTRIBUTING.md")
    sources = [
        path for folder in ("otel_slurm", "tests", "examples") for path in (ROOT / folder).rglob("*.py")
    ]
    paths = [f"/{name_of(path)}" for folder in FOLDERS for path in (ROOT / folder).rglob("*")]
    named = re.findall(r"`([\w/]+(?:\.py|/))`", guide)
    assert len(named) > 40
    assert [name for name in named if not any(f"/{name}" in path for path in paths)] == []

    words = set(re.findall(r"\w+", " ".join(map(text_of, (*sources, "Makefile")))))
    names = [part for name in re.findall(r"`([A-Za-z_][\w.]*)`", guide) for part in name.split(".")]
    assert [name for name in names if name not in words] == []
