"""The manual's examples run, and its links resolve."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_examples(page):
    """All `python` blocks, in order and in one namespace. `py` marks a block that cannot run."""
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in CODE_BLOCK.finditer(text):
        if block[1] == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))  # so that tracebacks give the line
            exec(compile(padding + block[2], page, "exec"), namespace)


def read_text_without_code(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def list_anchors(page):
    titles = re.findall(r"^#+ (.*)", read_text_without_code(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def find_broken_links(page):
    broken = []
    for link in re.findall(
        r"\]\(([^):\s]+)\)", re.sub(r"`[^`\n]*`", "", read_text_without_code(page))
    ):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert find_broken_links(page) == []


def test_broken_links_and_examples_are_detected(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`\n[a](#a-title) [b](#other) [c](gone.md)\n"
        "```python\nx = 0\n```\n```py\nnot Python\n```\n```python\n1 / x\n```\n"
    )
    assert find_broken_links(page) == ["#other", "gone.md"]
    with pytest.raises(ZeroDivisionError):
        run_examples(page)
