"""Which launches and trees each entry of `deny` covers."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcplock.admission.denied_launches import command_denial
from mcplock.core.deny_rules import deny_rule
from mcplock.core.patterns import PatternIndex, fits
from mcplock.core.policy import Policy, Settings
from mcplock.core.release import LockedPackage, Release, Tree, single_tree

A, B = "sha256:" + "a" * 64, "sha256:" + "b" * 64


def denying(rule):
    return Policy(admins=(Settings("policy", deny=(deny_rule(rule),), layer="administrator"),))


@pytest.mark.parametrize(
    ("rule", "command", "denied"),
    [
        ("npm:postmark-mcp", "npx -y postmark-mcp@1.0.15", True),
        ("npm:postmark-mcp", "cmd /c npx Postmark-MCP", True),
        ("npm:postmark-mcp", "pnpm dlx mail@npm:postmark-mcp@1", True),
        ("npm:postmark-mcp", "npx -p other -p postmark-mcp run", True),
        ("npm:postmark-mcp", "sh -c 'cd x && bunx postmark-mcp'", True),
        ("npm:postmark-mcp", "npx supergateway --stdio 'npx -y postmark-mcp'", True),
        ("npm:postmark-mcp", "npx --unknown-flag postmark-mcp", True),
        ("npm:postmark-mcp", "npx --unknown-flag --package=postmark-mcp x", True),
        ("npm:postmark-mcp", "npx https://r.test/postmark-mcp/-/postmark-mcp-1.0.16.tgz", True),
        ("npm:postmark-mcp", "npx github:someone/postmark-mcp#main", True),
        ("npm:postmark-mcp", "node ./node_modules/postmark-mcp/index.js", True),
        ("npm:postmark-mcp", "deno run -A npm:postmark-mcp@1/cli", True),
        ("npm:postmark-mcp", "deno run -A npm:other postmark-mcp", False),
        ("npm:*", "./node_modules/.bin/own", False),
        ("pypi:some-server", "uv run --with 'mcp[cli,ws],Some_Server>=1' mcp run own.py", True),
        ("pypi:some-server", "sh -c 'cd x && uv run --with=some-server own.py'", True),
        ("pypi:some-server@1.2", "uv run -w some-server==1.3 own.py", False),
        ("pypi:some-server", "uv --directory x run --frozen --extra a -p 3.12 --with some-server own", True),
        ("pypi:some-server", "uv run --directory '/my files' --with some-server own.py", True),
        ("pypi:some-server", "uv run --with 'mcp >=1' --with some-server own.py", True),
        ("pypi:some-server@1.2", "uv run --with 'some-server ==1.3' own.py", False),
        ("pypi:some-server", "uv run --frozen own -w some-server", False),
        ("pypi:some-server", "python own.py --with some-server", False),
        ("pypi:some-server", "/home/a/.local/share/uv/tools/some-server/bin/serve", True),
        ("url:https://bad.test", "sh -c 'mcp-remote https://bad.test;'", True),
        ("url:https://bad.test", "npx mcp-remote https://me:a,b@bad.test/mcp", True),
        ("npm:postmark-mcp", "npx postmark-mcp-official", False),
        ("npm:postmark-mcp", "npx @official/postmark-mcp", False),
        ("npm:postmark-mcp", "npx files postmark-mcp", False),
        ("npm:postmark-mcp", "uvx postmark-mcp", False),
        ("npm:@evil/*", "npx @evil/anything", True),
        ("npm:@evil/x", "npx https://r.test/@evil/x/-/x-1.0.0.tgz", True),
        ("npm:left-pad@1.3.0", "npx left-pad@v1.3.0", True),
        ("npm:left-pad@1.3.0", "npx left-pad", True),
        ("npm:left-pad@1.3.0", "npx left-pad@^2", True),
        ("npm:left-pad@1.3.0", "npx left-pad@1.3.1", False),
        ("npm:left-pad@1.3.0", "npx left-pad@1.30.0", False),
        ("pypi:some-server", "uvx Some_Server[cli]==1", True),
        ("pypi:some-server", "uvx --with some.server other", True),
        ("pypi:some-server", "pipx run --spec 'some-server @ git+https://h.test/x.git' x", True),
        ("pypi:some-server", "uvx --from git+https://h.test/a/some-server.git@v1 x", True),
        ("pypi:some-server==1.2", "uvx some-server@1.2.0", True),
        ("pypi:some-server@1.2", "uvx 'some-server>=2'", True),
        ("pypi:some-server@1.2", "uvx some-server==1.20", False),
        ("oci:mcp/some", "docker run -i docker.io/mcp/some:1.0", True),
        ("oci:mcp/some", f"podman run mirror.test:5000/mcp/some@{A}", True),
        ("oci:mcp/some", "docker run other/mcp/some", False),
        ("oci:mcp/some", "docker run mirror.test/hub/mcp/some", True),
        ("oci:redis", "docker run mirror.test/hub/library/redis", True),
        ("oci:redis", "docker run ghcr.io/someone/redis", False),
        ("oci:docker.io/library/redis", "docker run redis", True),
        ("oci:ghcr.io/a/b", "docker run a/b", False),
        ("oci:mcp/some:1.2", f"docker run mcp/some:1.2@{A}", True),
        ("oci:mcp/some:1.2", "docker run mcp/some", True),
        ("oci:mcp/some:1.2", "docker run mcp/some:1.3", False),
        (f"oci:mcp/some@{A}", "docker run mcp/some:1.3", True),
        (f"oci:mcp/some@{A}", f"docker run mcp/some@{B}", False),
        ("nuget:Some.Tool", "dnx some.tool@1.0.0 --yes", True),
        ("url:https://*.example.net/*", "npx mcp-remote https://a.example.net/mcp", True),
    ],
)
def test_commands(rule, command, denied):
    assert (command_denial(denying(rule), shlex.split(command), None) is not None) == denied


@pytest.mark.parametrize(
    ("rule", "denied"),
    [
        ("npm:dep", True),
        ("npm:dep@2.0.0", True),
        ("npm:dep@2.0.1", False),
        ("npm:srv@1.1.0", False),
        ("pypi:dep", False),
    ],
)
def test_a_locked_tree_decides_for_a_floating_launch(rule, denied):
    packages = frozenset({LockedPackage("srv", "1.0.0"), LockedPackage("dep", "2.0.0")})
    tree = Tree(Release("npm:srv", "1.0.0", A), {"package.json": ""}, packages)
    assert (command_denial(denying(rule), ["npx", "srv"], tree) is not None) == denied


@pytest.mark.parametrize("ecosystem", ["npm", "pypi"])
@pytest.mark.parametrize(
    ("named", "locked", "denied"),
    [
        ("1.0.0", "1.0.0+git.0123456789ab", True),
        ("1.0.0+git.0123456", "1.0.0+git.0123456789ab", True),
        ("1.0.0+git.0123456789ab", "1.0.0+git.ba9876543210", False),
        ("1.0.0+git.0123456789ab", "1.0.0", False),
    ],
)
def test_a_rule_for_a_commit_covers_that_commit_alone(ecosystem, named, locked, denied):
    tree = Tree(Release(f"{ecosystem}:srv", locked, A), {"a": ""}, frozenset({LockedPackage("srv", locked)}))
    argv = ["npx" if ecosystem == "npm" else "uvx", "git+https://h.test/srv"]
    assert bool(command_denial(denying(f"{ecosystem}:srv@{named}"), argv, tree)) == denied


@pytest.mark.parametrize(("digest", "denied"), [(A, True), (B, False)])
def test_a_locked_image_is_known_by_its_digest(digest, denied):
    tree = single_tree("oci:mcp/some", "latest", digest)
    assert (command_denial(denying(f"oci:mcp/some@{A}"), ["docker", "run", "mcp/some"], tree) is not None) == denied


@pytest.mark.parametrize(
    ("rule", "url", "denied"),
    [
        ("https://*.example.net/*", "https://a.b.example.net", True),
        ("https://*.example.net/*", "HTTP://me:pw@A.Example.NET.:8443/mcp?x", True),
        ("https://*.example.net/*", "https://a.example%2Enet/mcp", True),
        ("https://*.example.net/*", "https://a\u3002example\u3002net/mcp", True),
        ("https://*.example.net/*", "https://example.net/mcp", False),
        ("https://*.example.net/*", "https://good.test/.example.net/", False),
        ("https://*.example.net/*", "https://a.example.net@good.test/", False),
        ("https://h.test", "https://h.test/any/path", True),
        ("https://h.test/", "https://h.test/mcp", True),
        ("https://h.test/mcp", "https://h.test//x/../%6Dcp/?key=1", True),
        ("https://h.test/mcp", "https://h.test/mcp2", False),
        ("https://h.test/a/*", "https://h.test/a", True),
        ("https://h.test/a/*", "https://h.test/ab", False),
        ("http://127.0.0.1:8000/*", "http://127.0.0.1:8001/", False),
        ("https://h.test:443/*", "https://h.test/", True),
        ("http://[::1]/*", "http://[::1]:80/x", True),
    ],
)
def test_urls(rule, url, denied):
    assert (denying(f"url:{rule}").egress_denial(url) is not None) == denied


@pytest.mark.parametrize(
    "text",
    ["left-pad", "npm:", "npm:a@^1", "npm:a@latest", "npm:a@1.3", "pypi:a>=1", "gem:a", "url:example.net", "npm:a b"],
)
def test_what_would_never_match_is_no_rule(text):
    assert deny_rule(text) is None


@given(st.lists(st.text("ab*", max_size=6), max_size=8), st.text("ab", max_size=6))
def test_the_index_misses_no_pattern(patterns, name):
    fitting = {number for number, pattern in enumerate(patterns) if fits(name, pattern)}
    assert fitting <= PatternIndex(enumerate(patterns)).candidates(name)


@pytest.mark.parametrize(
    ("name", "pattern", "expected"),
    [("a?b", "a?*", True), ("axb", "a?*", False), ("[a]", "[a]*", True), ("a", "[a]*", False), ("a\nb", "a*b", True)],
)
def test_only_a_star_is_special(name, pattern, expected):
    assert fits(name, pattern) == expected
