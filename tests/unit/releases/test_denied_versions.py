import pytest

from mcplock.releases.denied import nearest
from mcplock.releases.npm.channels import in_channel_of
from mcplock.releases.pypi.detours import dependents_in


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ("1.2.2 1.2.10 1.2.4 1.3.0", "1.2.4"),
        ("1.2.1 1.2.2 1.3.0", "1.2.2"),
        ("1.1.9 1.3.0 1.4.0 2.0.0", "1.3.0"),
        ("1.0.0 1.1.9 2.0.0", "1.1.9"),
        ("0.9.0 2.0.0 3.0.0", "2.0.0"),
    ],
)
@pytest.mark.parametrize("ecosystem", ["npm", "pypi"])
def test_the_nearest_version_is_the_next_of_the_closest_series(ecosystem, others, expected):
    assert nearest(ecosystem, "1.2.3", others.split()) == expected


def test_a_channel_holds_no_later_version_and_no_prerelease_of_another_tag():
    versions = ["1.0.0", "1.1.0", "2.0.0-alpha.1", "2.0.0-beta.1", "2.0.0-beta.2"]
    tags = {"latest": "1.1.0", "canary": "2.0.0-alpha.1", "next": "2.0.0-beta.2"}
    assert in_channel_of("1.1.0", versions, tags) == ["1.0.0", "1.1.0"]
    assert in_channel_of("2.0.0-beta.2", versions, tags) == ["1.0.0", "1.1.0", "2.0.0-beta.1", "2.0.0-beta.2"]
    assert in_channel_of("", versions, tags) == []


def test_uvs_comments_name_the_packages_that_need_one():
    text = "a==1\n    # via\n    #   -c denied.txt\n    #   b\n    #   srv\n"
    text += "b==1\n    # via srv\nsrv==1\n    # via -r in\n"
    assert dependents_in(text) == {"a": {"b", "srv"}, "b": {"srv"}}
