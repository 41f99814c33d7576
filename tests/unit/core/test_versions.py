from itertools import pairwise

import pytest

from mcplock.core.packages import order
from mcplock.core.release import LockedPackage, Release, Tree
from mcplock.core.release_changes import lowered_packages, release_change

RISING = {
    "pypi": "? 1.9 1.10 2.0.0.dev3 2.0.0a2.dev1 2.0.0a2 2.0.0b1 2.0.0rc1 2.0 2.0+cpu 2.0.post1 2.0.1 1!0.1",
    "npm": "? 1.9.0 1.10.0 2.0.0-2 2.0.0-10 2.0.0-alpha 2.0.0-alpha.2 2.0.0-alpha.10 2.0.0-alpha.x 2.0.0-beta.1 2.0.0",
}


def tree(ecosystem, *versions):
    packages = frozenset(LockedPackage("dep", version, frozenset({version})) for version in versions)
    return Tree(Release(f"{ecosystem}:srv", "1", ""), {}, packages)


@pytest.mark.parametrize("ecosystem", RISING)
def test_each_ecosystem_has_its_own_order(ecosystem):
    versions = RISING[ecosystem].split()
    for low, high in pairwise(versions):
        assert lowered_packages(tree(ecosystem, high), tree(ecosystem, low)) == [("dep", high)]
        assert lowered_packages(tree(ecosystem, low), tree(ecosystem, high)) == []
    assert release_change(tree(ecosystem), tree(ecosystem, *versions)).added[0].new == tuple(versions)


@pytest.mark.parametrize("ecosystem", RISING)
def test_commits_have_no_order(ecosystem):
    assert order(ecosystem, f"1.0.0+git.{'f' * 12}") == order(ecosystem, f"1.0.0+git.{'0' * 12}")
