"""The repository's own files agree with the code and with each other."""

import ast
import re
import tomllib

import pytest
import yaml
from support.world import REPOSITORY

from mcplock.core import verdict

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])


def test_the_workflow_runs_each_claimed_python():
    classifiers = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["classifiers"]
    claimed = [line.rpartition(" :: ")[2] for line in classifiers if line.startswith("Programming Language")]
    workflow = yaml.safe_load((REPOSITORY / ".github/workflows/ci.yml").read_text())
    assert workflow["jobs"]["test"]["strategy"]["matrix"]["python"] == claimed


def test_the_manual_lists_every_reason_with_its_outcomes():
    section = (REPOSITORY / "docs/reference/reasons.md").read_text().partition("## Verdicts")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `([\w-]+)` \| .* \| (\w+) \| (\w+) \|$", section, re.MULTILINE)
    assert {reason: (warn, strict) for reason, warn, strict in rows} == verdict._OUTCOMES


def prose_of(page):
    """The page without its code blocks, in which a comment looks like a heading."""
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], path


@pytest.mark.costly
def test_no_string_in_the_package_cites_the_manual():
    """The wheel does not ship it."""
    citation = re.compile("|".join([r"docs/\S*\.md", *(rf"\b{re.escape(page.name)}" for page in PAGES)]))
    citing = [
        f"{path.relative_to(REPOSITORY)}:{node.lineno}"
        for path in (REPOSITORY / "mcplock").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and citation.search(node.value)
    ]
    assert citing == []
