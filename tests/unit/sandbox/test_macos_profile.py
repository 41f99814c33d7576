"""The macOS profile, read with its last matching rule deciding, allows what the Linux engine does. No Mac is asked."""

import json
import re

import pytest

from mcplock.sandbox.access import Access, Bounds, is_within
from mcplock.sandbox.macos import profile

HOME, ROOT = "/Users/al", '/Users/al/a "shop" (1)'
BOUNDS = Bounds(HOME, ROOT, hidden=(f"{HOME}/.mcplock",), protected=(f"{ROOT}/other.json",))
NAMES = ("a/b", ".env", "a/.env.local", ".env.example", "mcp-tools.lock", "other.json", "a/.mcp.json", ".git/hooks/x")
IN_HOME = ("notes/a", ".ssh/id_rsa", ".gitconfig", ".zshrc", "Library/a", ".mcplock/revoked.json", ".mcplock/own/a")
PATHS = [*(f"{ROOT}/{name}" for name in NAMES), *(f"{HOME}/{name}" for name in IN_HOME), "/usr/bin/env", "/opt/a"]
NOTHING = Access(BOUNDS, whole=("/usr/bin",), own=(f"{HOME}/.mcplock/own",))
GRANTS = {
    "nothing": NOTHING,
    "project": NOTHING._replace(screened=(ROOT,), writable=(ROOT,)),
    "home": NOTHING._replace(screened=(HOME,), writable=(HOME,)),
    "named": NOTHING._replace(screened=(ROOT,), files=(f"{ROOT}/.env", f"{HOME}/.gitconfig")),
    "trial": NOTHING._replace(screened=(ROOT,), is_trial=True),
}


def rules_in(text):
    open_lists = [[]]
    for token in re.findall(r'#?"(?:[^"\\]|\\.)*"|[()]|[^\s()]+', text):
        if token == "(":
            open_lists.append([])
        elif token == ")":
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        else:
            open_lists[-1].append(token)
    (rules,) = open_lists
    return rules


def matches(condition, path):
    kind, *parts = condition
    if kind == "require-all":
        return all(matches(part, path) for part in parts)
    if kind == "require-not":
        return not matches(parts[0], path)
    text = parts[0][2:-1] if parts[0].startswith("#") else json.loads(parts[0])
    if kind == "regex":
        return re.search(text, path) is not None
    return path == text if kind == "literal" else is_within(path, [text])


def allows(rules, operation, path):
    """The last rule that matches holds."""
    for verdict, *rest in reversed(rules):
        if operation in rest and any(matches(each, path) for each in rest if isinstance(each, list)):
            return verdict == "allow"
    return False


@pytest.mark.parametrize("access", GRANTS.values(), ids=GRANTS)
def test_it_allows_the_same_reads_and_writes(access):
    rules = rules_in(profile(access, ROOT, 4000))
    assert rules[1] == ["deny", "default"]
    assert [path for path in PATHS if allows(rules, "file-read*", path)] == list(filter(access.may_read, PATHS))
    assert [path for path in PATHS if allows(rules, "file-write*", path)] == list(filter(access.may_write, PATHS))


def test_its_only_way_to_a_host_is_the_proxy():
    assert re.findall(r"\(remote ip [^)]*\)", profile(NOTHING, ROOT, 4000)) == ['(remote ip "localhost:4000")']
