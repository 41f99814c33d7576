"""What a review says of two trees with the same versions."""

import pytest

from mcplock.commands.release_text import dependency_lines, release_lines
from mcplock.core.release import LockedPackage, Release, Tree
from mcplock.core.release_changes import lowered_packages, release_change
from mcplock.report.terminal import plain


def tree(digest, hashed="a"):
    package = LockedPackage("dep", "1.0.0", frozenset({hashed}), has_script=True)
    return Tree(Release("npm:srv", "1.0.0", digest, frozenset({"dep"})), {}, frozenset({package}))


@pytest.mark.parametrize(
    ("new", "alarms"),
    [
        (tree("1"), []),
        (tree("2"), ["its packages are the same, and its native files are not: compare those too"]),
        (
            tree("2", "b"),
            [
                "dep 1.0.0 keeps its version, and has other bytes",
                "dep has a new install script, which is allowed to run",
            ],
        ),
    ],
)
def test_no_difference_goes_unmentioned(new, alarms):
    _, *lines = release_lines(release_change(tree("1"), new), 80, stat=True)
    assert [line[-1] for line in lines] == alarms


@pytest.mark.parametrize(
    ("package", "old", "new", "lowered"),
    [
        ("npm:srv", "1.10.0", "1.9.0", "1.10.0"),
        ("npm:srv", "1.9.0", "1.10.0", ""),
        ("npm:srv", "2.0.0", "2.0.0-rc.1", "2.0.0"),
        ("pypi:srv", "2.0", "2.0rc1", "2.0"),
        ("pypi:srv", "2.0rc1", "2.0", ""),
        ("pypi:srv", "2.0", "2.0.post1", ""),
        ("npm:srv", "1.0.1 2.0.0", "1.0.0 2.0.0", "1.0.1"),
        ("npm:srv", "1.0.0", "", ""),
    ],
)
def test_versions_that_an_upgrade_would_go_back_from(package, old, new, lowered):
    def holding(versions):
        packages = frozenset(LockedPackage("dep", each, frozenset({each})) for each in versions.split())
        return Tree(Release(package, "1.0.0", ""), {}, packages)

    assert lowered_packages(holding(old), holding(new)) == [("dep", each) for each in lowered.split()]


@pytest.mark.parametrize(
    ("old", "new", "added"),
    [([""], ["a"], True), ([""], ["", "a"], True), ([""], [""], False), (["", "a"], ["a"], False)],
)
def test_a_package_that_was_only_bundled_is_added_once_it_is_downloaded(old, new, added):
    def holding(version, hashes):
        packages = frozenset(LockedPackage("dep", "1.0.0", frozenset(each)) for each in hashes)
        return Tree(Release("npm:srv", version, version), {}, packages)

    change = release_change(holding("1", old), holding("2", new))
    assert (change.added, change.dependency_count) == (((("dep", (), ("1.0.0",)),), 1) if added else ((), 0))


def test_another_copy_of_a_package_is_told_with_the_one_that_stays():
    def holding(*versions):
        packages = frozenset(LockedPackage("dep", each, frozenset({each})) for each in versions)
        return Tree(Release("npm:srv", "1.0.0", ""), {}, packages)

    one, two = holding("1.0.0"), holding("1.0.0", "2.1.0")
    lines = [list(dependency_lines(release_change(*pair), 80, in_full=True))[-1] for pair in ((one, two), (two, one))]
    assert list(map(plain, lines)) == [
        "    + dep 2.1.0, as another copy beside 1.0.0",
        "    - dep 2.1.0; its copy of 1.0.0 stays",
    ]
