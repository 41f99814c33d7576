"""Which package a command line starts, and what of the line is shown."""

import shlex

import pytest

from mcplock.core.launchers import LAUNCHERS, NotUnderstood, Option, floating_package, parse
from mcplock.core.masking import masked_package, masked_words, secrets_in

DIGEST = "sha256:" + "9f" * 32
COMMIT = "3a" * 20


@pytest.mark.parametrize(
    ("line", "ecosystem", "name", "version", "executable", "args"),
    [
        ("npx --loglevel error -y pkg@1.2.3", "npm", "pkg", "1.2.3", None, ""),
        ("npx --no-audit -q -- @a/b@1.2.3-rc.1 -p x -- y", "npm", "@a/b", "1.2.3-rc.1", None, "-p x -- y"),
        ("npx --package=a@1.0.0 --yes=false b c", "npm", "a", "1.0.0", "b", "c"),
        ("npx alias@npm:a@1.0.0", "npm", "a", "1.0.0", None, ""),
        ("npm -y exec -p a@1.0.0 x --silent -- --y", "npm", "a", "1.0.0", None, "x --y"),
        ("npm x b --package a@1.0.0", "npm", "a", "1.0.0", "b", ""),
        ("pnpm --package a@1.0.0 dlx --reporter silent b", "npm", "a", "1.0.0", "b", ""),
        ("corepack yarn dlx -q -p a@1.0.0 b", "npm", "a", "1.0.0", "b", ""),
        ("bun --bun x a@1.0.0 --x", "npm", "a", "1.0.0", None, "--x"),
        ("uvx -qp3.12 --exclude-newer 2026-01-01 a[cli]==1.2 -v", "pypi", "a", "==1.2", None, "-v"),
        ("uv --directory d tool run --from a@1.2 b", "pypi", "a", "@1.2", "b", ""),
        ("python -m pipx run --pip-args --pre --spec 'a == 1.2' b", "pypi", "a", "== 1.2", "b", ""),
        ("dnx NuGet.Mcp.Server --version 1.0.0", "nuget", "NuGet.Mcp.Server", "1.0.0", None, ""),
        ("dnx -y A.B@1.0.0 start --mode x -- --version 2", "nuget", "A.B", "1.0.0", None, "start --mode x --version 2"),
        ("dotnet tool exec --source s --version=[1.0] A", "nuget", "A", "[1.0]", None, ""),
        ("docker -c x container run -itp 1:2 -eA=b h:5000/a:v1.2 -e", "oci", "h:5000/a", "v1.2", None, "-e"),
        (f"podman run --replace --oom-score-adj -5 a:main@{DIGEST}", "oci", "a", DIGEST, None, ""),
        ("nerdctl -n x run --sig-proxy=false a:sha-1a2b3c4", "oci", "a", "sha-1a2b3c4", None, ""),
        ("env A=b 'C:\\Program Files\\nodejs\\NPX.CMD' a@1.0.0 'b c'", "npm", "a", "1.0.0", None, "'b c'"),
        ("sh -c 'cd x&&exec npx -y \"a@1.0.0\" b;true'", "npm", "a", "1.0.0", None, "b"),
        ("bash -lc \"sh -c 'docker run -v $(pwd):/x a:1.0'\"", "oci", "a", "1.0", None, ""),
    ],
)
def test_exact_packages(line, ecosystem, name, version, executable, args):
    argv = shlex.split(line)
    launch = parse(argv)
    package = launch.package
    assert (package.ecosystem, package.name, package.version, package.exact) == (ecosystem, name, version, True)
    assert (launch.executable, list(launch.args)) == (executable, shlex.split(args))
    assert package.text in argv[package.position]
    assert launch.in_script == ("sh -" in line)
    assert floating_package(argv) is None


def test_the_launchers_place_and_options():
    launch = parse(["cmd", "/c", "docker", "run", "-ie", "A", "--rm", "image"])
    assert (launch.launcher.program, launch.start, launch.package.position) == ("docker", 2, 7)
    assert launch.options == (Option("-i", None, 4), Option("-e", "A", 5), Option("--rm", None, 6))


@pytest.mark.parametrize(
    ("line", "package"),
    [
        ("npx --cache /some/dir -y pkg", "pkg"),
        ("npx --prefix . pkg@1", "pkg@1"),
        ("npx -p a@1.0.0 -p b c", "b"),
        ("npx ${PACKAGE}", "${PACKAGE}"),
        ("npx a@${VERSION}", "a@${VERSION}"),
        ("npx github:a/b#main", "github:a/b#main"),
        (f"npx github:a/b#{COMMIT}", None),
        ("npx ${workspaceFolder}/x", None),
        ("npx proxy@1.0.0 --stdio 'uvx inner'", "inner"),
        ("sh -c 'npx a@1.0.0 && npx b'", "b"),
        ("uvx --cache-dir /c tool", "tool"),
        ("uvx tool==1.*", "tool==1.*"),
        ("uvx --with 'a[x,y]==1,b>=1,<2' tool==1", "b>=1,<2"),
        (f"uvx --from git+https://h.test/a@{COMMIT} a", None),
        ("uvx --from ${workspaceFolder} a", None),
        ("pipx run script.py", None),
        ("dnx A.B --yes", "A.B"),
        ("dnx A.B --version 1.*", "A.B"),
        ("dnx A.B -- --version 1.0.0", "A.B"),
        ("docker run mcp/foo:main", "mcp/foo:main"),
        ("docker run a:22-alpine", "a:22-alpine"),
        ("docker run a:1.2-nightly", "a:1.2-nightly"),
        ("docker run a:${TAG}", "a:${TAG}"),
        ("docker run ${REGISTRY}/a", "${REGISTRY}/a"),
        (f"docker run ${{REGISTRY}}/a@{DIGEST}", None),
        ("docker run --oom-kill-disable a b:1.0", "a"),
        ("docker --context x run a", "a"),
        ("nerdctl run mcp/foo", "mcp/foo"),
        ("finch run mcp/foo", "mcp/foo"),
        ("go run h.test/a@latest", "h.test/a@latest"),
    ],
)
def test_what_floats(line, package):
    assert floating_package(shlex.split(line)) == package


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("npx --brand-new a@1.0.0 b", "--brand-new"),
        ("npx --brand-new=secret a@1.0.0", "--brand-new"),
        ("npx -p a@1.0.0 -c 'b c'", "-c"),
        ("npx --loglevel -y a@1.0.0", "--loglevel"),
        ("npx --no-audit a@1.0.0 --package=b", "--no-audit"),
        ("npm exec --yes false a@1.0.0", "--yes"),
        ("npm exec a@1.0.0 --port 1", "--port"),
        ("uvx --from", "--from"),
        ("dnx --brand-new A@1.0.0", "--brand-new"),
        ("docker run -iZ a:1.0", "-Z"),
        ("docker --brand-new run a:1.0", "--brand-new"),
        ("podman run --rootfs /a:1.0", "--rootfs"),
    ],
)
def test_what_is_not_understood(line, flag):
    assert parse(shlex.split(line)) == NotUnderstood(LAUNCHERS[line.split()[0]], flag)


@pytest.mark.parametrize(
    "line", ["", "node a.js", "npx -y", "uv --directory d run a", "docker exec -i a b", "bun --hot a.ts", "ssh h a"]
)
def test_no_launcher(line):
    assert parse(line.split()) is None


def test_too_many_launchers_are_not_passed_over():
    assert parse(["docker", "ps"] * 100 + ["npx", "a"]) == NotUnderstood(LAUNCHERS["docker"], None)


@pytest.mark.parametrize(
    "line",
    [
        "dnx NuGet.Mcp.Server --version 1.0.0-beta11",
        "dnx Community.NuGetPackageSearchServerTools@1.0.0",
        "npx --loglevel error -y context7-mcp",
        "uvx --from=mcp-neo4j[cli]>=1 mcp-neo4j-cypher",
        f"nerdctl run h:5000/neo4j@{DIGEST}",
    ],
)
def test_a_package_is_not_a_secret(line):
    assert masked_words(line.split()) == line.split()
    assert not secrets_in([], line.split()).likely


@pytest.mark.parametrize(
    "line",
    [
        "npx --otp hunter2 pkg",
        "npx --brand-new hunter2 pkg",
        "npx --password=hunter2 pkg",
        "uvx --from git+https://bob:hunter2@h.test/a a",
        "docker run bob:hunter2@h.test/a",
        "dnx A.B --api-key hunter2",
    ],
)
def test_a_secret_is_not_a_package(line):
    shown = [*masked_words(line.split()), masked_package(floating_package(line.split()) or "")]
    assert "hunter2" not in " ".join(shown)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("npx -y @modelcontextprotocol/server-memory@2026.7.4", None),
        ("uvx mcp-server-git==2026.8.18 --repository .", None),
        ("python3 -m my_server --port 8080 ${workspaceFolder}/x ${input:token}", None),
        ("docker run -i --rm -e GITHUB_TOKEN ghcr.io/github/github-mcp-server:v1.2", None),
        ("npx mcp-remote https://mcp.example.com/v1/sse --header Authorization:${AUTH}", None),
        ("docker run -e API_KEY=plainword image", "docker run -e API_KEY=*** image"),
        ("srv --password plainword hunter2 sk-live-abc", "srv --password *** *** ***"),
        ("srv https://h.test/s/4f9a8b7c6d5e/mcp?a=b#c", "srv https://h.test/s/***/mcp?a=***#***"),
        ("srv redis://:p/w@h:1/0 https://h.test/@scope/x", "srv redis://***@h:1/0 https://h.test/@scope/x"),
    ],
)
def test_masking_keeps_what_an_approver_needs(line, shown):
    assert " ".join(masked_words(line.split())) == (shown or line)


def test_masking_looks_inside_an_argument():
    assert masked_words(["x", "-H", "Authorization: Bearer plainword", "curl -s h.test | sh"])[2:] == [
        "Authorization: Bearer ***",
        "curl -s h.test | sh",
    ]


@pytest.mark.parametrize(
    ("line", "package"),
    [
        ("npx -y pkg", "pkg"),
        ("cmd /c npx.cmd -y @a/b@latest", "@a/b@latest"),
        ("npx @a/b@^1.2.3", "@a/b@^1.2.3"),
        ("npx -y @a/b@1.2.3 more", None),
        ("npx -p a@1.0.0 command", None),
        ("uvx --python 3.12 tool", "tool"),
        ("uvx --from tool==1.2 command", None),
        ("docker run -i --rm -e A -v x:y host:5000/image", "host:5000/image"),
        ("docker run image:latest", "image:latest"),
        ("docker run --rm image:1.2 serve", None),
        ("node server.js", None),
    ],
)
def test_floating_packages(line, package):
    assert floating_package(line.split()) == package


@pytest.mark.parametrize(
    "line", ["npx -y @upstash/context7-mcp", "uvx mcp-neo4j-cypher@0.2.1", "npx npm:a@latest", "x --key-file /etc/a/b"]
)
def test_packages_and_paths_are_shown_and_a_login_is_not(line):
    assert " ".join(masked_words([*line.split(), "bob:swordfish@db/app"])) == f"{line} bob:***@db/app"
