"""What is locked of a container launch, and of `node FILE` or `python FILE`."""

import json
import shlex
from pathlib import Path

import pytest

from mcplock.core.launch import Target
from mcplock.core.launchers import parse
from mcplock.core.release import NotLockableError, single_tree
from mcplock.releases.file import script_of
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import manager_for
from mcplock.releases.oci.images import Image, StoredImage, container_of, failure_of, stored_image

A, B = "sha256:" + "a" * 64, "sha256:" + "b" * 64


def manager(line):
    return manager_for(Target(argv=tuple(shlex.split(line))), Path())


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("redis", "redis"),
        ("library/redis:7", "redis"),
        ("docker.io/redis", "redis"),
        ("index.docker.io/library/redis", "redis"),
        ("mirror.example:5000/library/redis:7", "redis"),
        ("mcp/time", "mcp/time"),
        ("library/a/b", "library/a/b"),
        (f"registry.example/team/a/b:1@{A}", "team/a/b"),
        ("localhost/a", "a"),
        ("localhost:5000/a:1", "a"),
        ("Registry/a", "a"),
        ("a.b:1", "a.b"),
    ],
)
def test_a_package_has_no_registry(image, name):
    assert manager(f"docker run {image}").package == f"oci:{name}"


@pytest.mark.parametrize(
    ("image", "version", "admitted"),
    [
        ("a", "latest", True),
        ("registry.example/a:1", "1", True),
        ("a:2", "1", False),
        ("a", "1", False),
        ("b:1", "1", False),
        (f"a@{A}", "1", True),
        (f"a:2@{A}", "1", True),
        (f"a:1@{B}", "1", False),
        (f"b@{A}", "1", False),
    ],
)
def test_admits(image, version, admitted):
    assert manager(f"docker run {image}").admits(single_tree("oci:a", version, A)) == admitted


@pytest.mark.parametrize(("image", "version"), [(f"a@{A}", "a" * 12), (f"a:1@{A}", "1")])
def test_a_digest_needs_no_engine(image, version):
    assert manager(f"/absent/docker run {image}").resolve(Resolution()) == single_tree("oci:a", version, A)


@pytest.mark.parametrize(
    ("line", "locked"),
    [
        ("docker run -e a a a", f"docker run -e a a@{A} a"),
        ("docker -H run container run -i r.example:1/a:2 x", f"docker -H run container run -i r.example:1/a@{A} x"),
        (f"docker run a:1@{A}", f"docker run a@{A}"),
        ("docker run --pull always a --pull always", f"docker run --pull missing a@{A} --pull always"),
        ("podman run --pull=newer -- a", f"podman run --pull=missing -- a@{A}"),
        ("cmd /c docker.exe run a", f"docker.exe run a@{A}"),
    ],
)
def test_the_locked_launch(line, locked):
    assert manager(line).locked_target(single_tree("oci:a", "1", A), Path()).argv == tuple(locked.split())


@pytest.mark.parametrize(
    ("line", "engine", "pull"),
    [
        ("docker --context run -D run -c 2 --platform x/y a", "docker --context run -D", "--platform=x/y"),
        ("docker -Hx container run a --platform=x", "docker -Hx", ""),
        ("podman --root=r run --tls-verify --authfile f -i a", "podman --root=r", "--tls-verify --authfile=f"),
        ("podman run --tls-verify=false --arch=x a", "podman", "--tls-verify=false --arch=x"),
    ],
)
def test_the_engine_gets_the_launchs_flags(line, engine, pull):
    container = container_of(parse(line.split()), line.split())
    assert (container.engine, container.pull_flags) == (tuple(engine.split()), tuple(pull.split()))


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("docker run 0123456789ab", "by its id"),
        (f"docker run {A}", "by its id"),
        ("docker run ${SECRET}", "does not name an image"),
        ("docker run -- -SECRET", "does not name an image"),
        ("docker run a@sha512:00", "not a SHA-256"),
        ("docker run --pull never a", "rules out a registry"),
        ("podman run docker-archive:SECRET.tar", "does not name an image"),
        ("podman run oci:/SECRET", "does not name an image"),
        ("podman run localhost/a", "built on this machine"),
        ("nerdctl run a", "not for nerdctl"),
        ("/SECRET/server", "no package launcher"),
        ("nodemon a.js", "no package launcher"),
        ("node", "no file"),
        ("node --require=SECRET a.js", "`--require`"),
        ("node -r SECRET a.js", "`-r`"),
        ("node --env-file SECRET a.js", "`--env-file`"),
        ("node -e SECRET", "`-e`"),
        ("node --disable-warning --import=SECRET a.js", "`--disable-warning`"),
        ("python -m SECRET", "`-m`"),
        ("python -cSECRET", "`-c`"),
        ("python -um SECRET", "`-um`"),
        ("python -W ignore::SECRET.Warning a.py", "`-W`"),
        ("python - a.py", "no file"),
    ],
)
def test_not_lockable(line, why):
    with pytest.raises(NotLockableError) as refusal:
        manager(line)
    assert why in refusal.value.why
    assert "SECRET" not in refusal.value.why


@pytest.mark.parametrize(
    "words",
    [
        ["node"],
        [r"C:\Program Files\nodejs\NODE.EXE", "--no-warnings", "--max-old-space-size=4096"],
        ["nodejs", "--disable-warning", "ExperimentalWarning", "--"],
        ["/opt/env/bin/python3.12", "-uB", "-X", "utf8", "-Wignore"],
        ["pythonw.exe", "-I"],
    ],
)
def test_the_file_of_an_interpreter(words):
    assert script_of([*words, "server", "-m", "other"]) == "server"


@pytest.mark.parametrize(
    ("about", "stored"),
    [
        ({"RepoTags": None, "RepoDigests": None}, ((), ())),
        ({"RepoTags": ["a:2", "b:1", "a:1"], "RepoDigests": [f"b@{B}", f"a@{A}"]}, (("a:1",), (A,))),
        ({"RepoTags": ["docker.io/library/a:1"], "RepoDigests": []}, (("docker.io/library/a:1",), ())),
        ({"RepoTags": ["localhost/a:1"], "RepoDigests": [f"localhost/a@{A}"]}, ((), ())),
    ],
)
def test_a_stored_image(about, stored):
    assert stored_image(Image("a", "1", None), json.dumps([{"Id": "x", **about}])) == StoredImage("x", *stored)


@pytest.mark.parametrize("text", ["", "[]", "[1]", "[{}]", '[{"Id": "x", "RepoTags": [1]}]'])
def test_what_describes_no_image(text):
    assert stored_image(Image("a", "1", None), text) is None


@pytest.mark.parametrize(
    ("line", "failure"),
    [
        ("pull access denied for timeout, repository does not exist or may require 'docker login'", "denied"),
        ("manifest for timeout:1 not found: manifest unknown", "unknown"),
        ("reading manifest 1 in r.example/timeout: manifest unknown", "unknown"),
        ("no matching manifest for linux/arm64 in the manifest list entries: not found", "platform"),
        ('Get "https://r.example/v2/": dial tcp: lookup r.example: no such host', "unreachable"),
        ("timeout:1: something new", None),
    ],
)
def test_why_a_pull_failed_whatever_the_image_is_called(line, failure):
    assert failure_of(Image("timeout", "1", None), line) == failure
