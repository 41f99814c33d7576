"""Which launches and URLs the rules in `allow` match."""

import json
import shlex

import pytest

from mcplock.admission.allowed_launches import Start, mismatch
from mcplock.config.environment import may_load_code
from mcplock.config.settings import parse_settings
from mcplock.core.allow_rules import has_rule_for
from mcplock.core.deny_rules import deny_rule
from mcplock.core.errors import ConfigError
from mcplock.core.policy import is_rule
from mcplock.core.release import LockedPackage, Release, Tree, single_tree

A, B = "sha256:" + "a" * 64, "sha256:" + "b" * 64
CATALOGUE = """
    npm:srv npm:@co/* npm:mcp-remote npm:one@1.2.0 pypi:py-srv pypi:py-one==1.2 nuget:Co.Srv
    oci:mcp/srv oci:ghcr.io/co/* oci:tagged:1.0 url:https://mcp.co.test/* url:https://mirror.co.test/*
"""


def why_not(command, rules=CATALOGUE, **more):
    def in_project(path):
        return not path.startswith("/") or path.startswith("/project/")

    start = Start(shlex.split(command), {}, (), in_project, may_load_code)._replace(**more)
    return mismatch(list(map(deny_rule, rules.split())), start)


@pytest.mark.parametrize(
    "command",
    [
        "npx -y srv",
        "npx --yes --quiet srv@latest --port 3 ./folder https://other.test",
        "/usr/local/bin/npx -y @co/any@^2",
        "cmd /c npx.cmd -y srv",
        "env MODE=a npm_config_yes=true PATH=/usr/bin:/bin npx srv",
        "npm exec -- srv",
        "pnpm dlx srv",
        "bunx --bun srv",
        "npx -p srv -p @co/more srv",
        "npx -p @co/mcp co-mcp",
        "npx one@1.2.0",
        "npx --registry=https://mirror.co.test/npm/ srv",
        "npx mcp-remote https://mcp.co.test/sse",
        "uvx Py_Srv[cli]@latest",
        "uvx -p 3.12 --from py-srv>=1 py-srv.exe",
        "env UV_PYTHON=3.12 UV_INDEX=co=https://mirror.co.test/simple uvx py-one@1.2.0",
        "pipx run --spec py-one==1.2 py-one",
        "dnx co.srv@1.0.0 --yes",
        "docker run -i --rm -e TOKEN -v /data:/data mcp/srv stdio",
        f"podman run -i docker.io/mcp/srv@{A}",
        "docker run ghcr.io/co/team/srv:2",
        "docker run docker.io/library/tagged:1.0",
    ],
)
def test_an_ordinary_launch_matches(command):
    assert why_not(command) is None


@pytest.mark.parametrize(
    "command",
    [
        "npx other srv",
        "npx SRV",
        "npx @other/srv",
        "uvx srv",
        "node other.js npx srv",
        "node node_modules/srv/index.js",
        "./npx srv",
        "/project/bin/npx srv",
        "./env npx srv",
        "sh -c 'npx srv'",
        "cmd /c npx srv & other",
        "npx srv --stdio 'npx other'",
        "npx -p srv -p other srv",
        "npx -p other srv",
        "npx -p srv sh -c other",
        "npx -p srv curl",
        "npx -c other srv",
        "npx srv@npm:other",
        "npx other@npm:srv",
        "npx srv@.",
        "npx srv@other.tgz",
        "npx srv@github:other/srv",
        "npx other/srv",
        "npx ./srv",
        "npx --registry https://other.test srv",
        "npm exec srv --registry=https://other.test",
        "npx --userconfig ./rc srv",
        "npx --node-options=--require=./x srv",
        "env npm_config_registry=https://other.test npx srv",
        "env npm_config_userconfig=rc npx srv",
        "env NODE_OPTIONS=--require=./x npx srv",
        "env PATH=bin:/usr/bin npx srv",
        "env HOME=/project/home npx srv",
        "npx one",
        "npx one@^1.2.0",
        "npx one@1.2.1",
        "npx mcp-remote https://other.test/sse",
        "uvx --with other py-srv",
        "uvx --with py-srv@1 py-srv",
        "uvx --with-requirements r.txt py-srv",
        "uvx --from other py-srv",
        "uvx --from py-srv python x.py",
        "uvx --from 'py-srv @ git+https://other.test/x' py-srv",
        "uvx py-srv@folder",
        "uvx --index https://other.test py-srv",
        "uvx -f wheels py-srv",
        "uvx --python ./python py-srv",
        "env 'UV_INDEX=https://mirror.co.test/a https://other.test' uvx py-srv",
        "uv run --with py-srv other.py",
        "uvx py-one==1.2+other",
        "dnx Co.Srv --source https://other.test",
        "docker run other.test/mcp/srv",
        "docker run Mcp/srv",
        "docker run ghcr.io.other.test/co/srv",
        "docker run ghcr.io/co-other/srv",
        "docker run co/srv",
        "docker run --name mcp/srv other",
        "docker run --entrypoint sh mcp/srv",
        "docker run mcp/srv sh -c other",
        "docker run -e LD_PRELOAD=/x mcp/srv",
        "docker run tagged",
        f"docker run tagged:1.0@{B}",
    ],
)
def test_a_launch_that_may_start_other_code_does_not(command):
    assert why_not(command) is not None


def test_a_release_settles_a_version_and_a_program():
    lock = {"packages": {"node_modules/one": {"bin": {"serve": "a"}}, "node_modules/tsx": {"bin": {"tsx": "b"}}}}

    def tree(version):
        packages = frozenset({LockedPackage("one", version), LockedPackage("tsx", "1.2.0")})
        return Tree(Release("npm:one", version, A), {"package-lock.json": json.dumps(lock)}, packages)

    assert why_not("npx one").needs_release
    assert why_not("npx one", release_pending=True) is None
    assert why_not("npx -p one serve", tree=tree("1.2.0")) is None
    assert why_not("npx -p one tsx x.ts", tree=tree("1.2.0"))
    assert why_not("npx one", tree=tree("1.3.0")).why == "its release is npm:one 1.3.0"
    assert why_not("docker run a:1", f"oci:a@{A}", tree=single_tree("oci:a", "1", A)) is None
    assert why_not("docker run a:1", f"oci:a@{A}", tree=single_tree("oci:a", "1", B))


@pytest.mark.parametrize(
    ("rule", "url", "matches"),
    [
        ("https://a.test", "https://A.test:443/any?x=1", True),
        ("https://a.test", "http://a.test/", False),
        ("*://a.test", "http://a.test/", True),
        ("https://a.test", "https://a.test:8443/", False),
        ("https://a.test:*", "https://a.test:8443/", True),
        ("https://a.test", "https://a.test@b.test/", False),
        ("https://a.test", "https://a.test\\@b.test/", False),
        ("https://*.a.test", "https://x.a.test/", True),
        ("https://*.a.test", "https://b.test/.a.test", False),
        ("https://*.a.test", "https://${HOST}.a.test/", False),
        ("https://a.test/mcp", "https://a.test/mcp/", True),
        ("https://a.test/mcp/", "https://a.test/mcp", True),
        ("https://a.test/mcp", "https://a.test/MCP", False),
        ("https://a.test/co/*", "https://a.test/co", True),
        ("https://a.test/co/*", "https://a.test/company", False),
        ("https://a.test/co/*", "https://a.test/co/%2e%2e/other", False),
        ("https://a.test/co/*", "https://a.test/other/../co/x", False),
    ],
)
def test_urls(rule, url, matches):
    assert has_rule_for([deny_rule(f"url:{rule}")], url) is matches


def test_ids_and_rules_are_kept_apart():
    both = parse_settings('allow = ["team:notes", "npm:srv"]', "mcplock.toml")
    assert (both.allow, [rule.text for rule in both.allow_rules]) == (("team:notes",), ["npm:srv"])
    assert parse_settings('allow = ["npm:srv"]', "mcplock.toml").allow is None
    assert parse_settings("allow = []", "mcplock.toml").allow == ()
    assert (is_rule("npm:srv"), is_rule("npm"), is_rule("team:notes")) == (True, False, False)


@pytest.mark.parametrize("entry", ["npm:", "NPM:srv", "npm: srv", "npm:srv@^1", "url:a.test", "https://a.test/*"])
def test_a_mistyped_rule_is_an_error(entry):
    with pytest.raises(ConfigError, match="`allow` must be a list of server ids and of rules"):
        parse_settings(f'allow = ["notes", "{entry}"]', "mcplock.toml")
