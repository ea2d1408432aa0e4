"""Reads what the project's Markdown pages show."""

import re

from tests.support.agent import ROOT

PAGES = sorted(
    path
    for pattern in ("*.md", "docs/**/*.md", "benchmarks/*.md", "collector-config/*.md", "examples/**/*.md")
    for path in ROOT.glob(pattern)
)
_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose_of(page):
    return _BLOCK.sub("", text_of(page))


def blocks(page):
    """Each code block's language and text, in order."""
    return [
        (language, re.sub(rf"(?m)^{indent}", "", text))
        for indent, language, text in _BLOCK.findall(text_of(page))
    ]


def blocks_in(language, page):
    return [text for found, text in blocks(page) if found == language]


def commands_of(block):
    """The commands of a shell block, without their comments."""
    return [re.sub(r"\s+# .*", "", line) for line in re.sub(r"\\\n *", "", block).splitlines()]


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
