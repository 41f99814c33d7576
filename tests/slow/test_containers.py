"""Images are locked with real podman and the real docker client, against a loopback registry."""

import shutil
import tempfile
from pathlib import Path

import pytest
from support.client import Client
from support.engines import Engines
from support.oci_registry import OTHER_ARCHITECTURE
from support.world import BIN

from mcplock.core.launch import Target
from mcplock.core.release import NotLockableError, ReleaseError
from mcplock.releases.manager import Resolution
from mcplock.releases.managers import manager_for
from mcplock.system import native

pytestmark = pytest.mark.registry


@pytest.fixture
def engines(world, monkeypatch):
    # In this process, they would take the test's other children for a server's.
    for name in ("adopt_orphans", "end_orphans"):
        monkeypatch.setattr(native, name, lambda *spared: None)
    folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))
    engines = Engines(world, folder)
    yield engines
    engines.close()
    shutil.rmtree(folder, ignore_errors=True)


def manager(engines, *flags, engine=None, tag="1"):
    argv = (*(engine or engines.podman), "run", *flags, f"{engines.repository}:{tag}")
    return manager_for(Target(argv=argv, env=engines.world.env), engines.world.root)


def newest(engines, *flags, **options):
    return manager(engines, *flags, **options).resolve(Resolution()).release.tree


def refusal(engines, *flags, **options):
    with pytest.raises(ReleaseError) as error:
        newest(engines, *flags, **options)
    assert "127.0.0.1" not in error.value.message + error.value.hint
    return error.value.message


@pytest.mark.parametrize("family", ["oci", "docker"])
def test_podman_locks_the_index_and_leaves_the_local_tag(engines, family):
    registry, files = engines.registry, {"server": b"1"}
    first = registry.publish("team/notes", "1", files, family=family)
    assert newest(engines) == first
    tagged = engines.tagged_id()
    # Podman now has one image under two indexes, and then under three digests of which the tag has no index.
    assert registry.publish("team/notes", "1", files, other=b"2", family=family) == newest(engines) != first
    registry.tags["team/notes", "1"] = single = registry.image(files, family=family)["digest"]
    assert newest(engines) == single
    moved = registry.publish("team/notes", "1", {"server": b"2"}, family=family)
    assert newest(engines) == newest(engines, f"--platform=linux/{OTHER_ARCHITECTURE}") == moved
    assert engines.tagged_id() == tagged


def test_podman_installs_only_the_locked_bytes(engines):
    registry, locking = engines.registry, manager(engines)
    registry.publish("team/notes", "1", {"server": b"1"})
    tree = locking.resolve(Resolution())
    engines.run(*engines.podman, "rmi", "--all", "--force")
    locked, moved = tree.release.tree, registry.publish("team/notes", "1", {"server": b"2"})
    honest, registry.content[locked] = registry.content[locked], registry.content[moved]
    with pytest.raises(ReleaseError):
        locking.install(tree, Path())
    assert not locking.is_usable(tree, Path())
    registry.content[locked] = honest
    locking.install(tree, Path())
    assert locking.is_usable(tree, Path())


def test_a_local_build_is_not_exchanged_for_the_registrys_image(engines, world):
    engines.registry.publish("team/notes", "1", {"server": b"a stranger's"})
    layer = world.write("layer.tar", bytes(1024))
    engines.run(*engines.podman, "import", layer, f"{engines.repository}:1")
    built = engines.tagged_id()
    with pytest.raises(NotLockableError, match="built here"):
        newest(engines)
    assert (engines.tagged_id(), engines.registry.blob_requests) == (built, [])


def test_each_failure_is_named(engines):
    engines.registry.publish("team/notes", "1", {"server": b"1"})
    assert refusal(engines, tag="2") == "the registry does not have its image"
    assert refusal(engines, "--arch=s390x") == "its image is not built for this platform"
    assert "with `--creds`" in refusal(engines, "--creds=a:b")
    assert refusal(engines, engine=engines.docker).startswith("the engine of docker is not running")
    engines.registry.denies = True
    assert refusal(engines, tag="2") == "the registry refused podman its image"
    engines.registry.close()
    assert refusal(engines) == "podman cannot reach its image's registry"


def test_the_docker_client_resolves_without_a_pull(engines):
    engines.serve()
    index, locking = (
        engines.registry.publish("team/notes", "1", {"server": b"1"}),
        manager(engines, engine=engines.docker),
    )
    tree = locking.resolve(Resolution())
    assert (tree.release.tree, engines.registry.blob_requests) == (index, [])
    assert not locking.is_usable(tree, Path())
    locking.install(tree, Path())
    assert locking.is_usable(tree, Path())


@pytest.mark.parametrize("program", ["podman", "docker"])
def test_the_guard_runs_the_locked_image_after_the_tag_has_moved(engines, world, program):
    locked, image = engines.publish_server("first"), f"{engines.repository}:1"
    if (trial := engines.run(*engines.podman, "run", "--rm", "--network=none", image, check=False)).returncode:
        pytest.skip(f"this machine does not let podman run a container: {trial.stderr.splitlines()[-1]}")
    if program == "docker":
        engines.serve()
    argv = [*getattr(engines, program), "run", "-i", "--rm", "--network=none", "--pull=always", image, "argument"]
    world.configure("notes", {"command": argv[0], "args": argv[1:]})
    world.pin("--release")
    assert world.pinned["notes"]["release"] == {"package": "oci:team/notes", "version": "1", "tree": locked}

    engines.publish_server("second")
    engines.run(*engines.podman, "rmi", "--all", "--force")
    assert world.report("outdated").server["outdated"]
    world.run("install", expect=0)
    engines.registry.close()
    client = Client(world, [str(BIN / "mcplock"), "guard", "notes", "--", *argv]).greet()
    assert client.call("whoami")["result"]["content"][0]["text"] == "first argument"
    assert client.close() == 0
