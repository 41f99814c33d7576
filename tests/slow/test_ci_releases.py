"""The action's cache of archives and the upgrade recipe, with the real npm."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support.npm_registry import STARTS_FILE
from support.workflows import Action, Recipe
from support.world import SCRIPTED, read_only, tool

pytestmark = pytest.mark.registry


def test_the_action_caches_only_archives_that_the_lock_checks(world, npm_registry):
    for name in ("notes", "private"):
        npm_registry.publish_server(name, "1.0.0")
        world.configure(name, {"command": "npx", "args": ["-y", name]})
    action = Action(world, installed=True)

    def key(**inputs):
        assert action.run("key", **inputs).code == 0
        return action.outputs["archives"]

    assert key() == ""
    world.pin("--release")
    assert len({"", key(), key(skip="private")}) == 3
    assert key(servers="notes") == key(skip="private")
    assert [key(cache="false"), key(offline="true"), key(skip="notes\nprivate"), key(lock="absent")] == [""] * 4
    assert action.run("key", cache="no").code == 2

    npm_registry.clear_cache()
    npm_registry.refused[npm_registry.tarball_path("private", "1.0.0")] = 403
    world.env[STARTS_FILE] = str(starts := world.folder / "starts")
    assert (action.run("releases", skip="private").code, action.outputs) == (0, {"complete": "true"})
    assert (action.run("releases").code, action.outputs) == (0, {})
    assert not starts.exists()

    (saving,) = (step for step in action.steps if step["name"] == "Save the archives")
    cached = Path(saving["with"]["path"].replace("${{ runner.temp }}", str(action.temp)))
    honest = npm_registry.packages["notes"]["1.0.0"]
    (archive,) = (path for path in cached.rglob("*") if path.is_file() and path.read_bytes() == honest.tarball)
    assert not list(cached.rglob("*.js*"))

    def next_run():
        """On a new runner, which has nothing but the cache."""
        shutil.rmtree(action.temp / "mcplock-home")
        npm_registry.requests.clear()
        assert (action.run("releases", skip="private").code, action.outputs) == (0, {"complete": "true"})
        (code,) = (action.temp / "mcplock-home").glob("state/installs/*/*/node_modules/notes/index.js")
        assert code.read_text() == honest.files["index.js"]
        return npm_registry.downloads

    assert not next_run()
    npm_registry.tamper("notes", "1.0.0")
    archive.unlink()
    archive.write_bytes(npm_registry.packages["notes"]["1.0.0"].tarball)
    npm_registry.packages["notes"]["1.0.0"] = honest
    assert next_run()


def test_the_upgrade_recipe_proposes_a_release_and_fails_on_a_widening(world, npm_registry):
    odd = "my notes/$(touch hacked)"
    npm_registry.publish_server("notes", "1.0.0", [tool(description="Old words")])
    world.configure(odd, {"command": "npx", "args": ["-y", "notes"]})
    widening, file = world.server(configured=False), Path(shutil.copy(SCRIPTED, world.folder))
    world.configure("wider", {"command": sys.executable, "args": ["-S", str(file), str(widening.path)]})
    world.pin("--release")
    recipe = Recipe(world, "scheduled-upgrade.yml")
    npm_registry.publish_server("notes", "1.1.0", [tool(description="New words")])
    file.write_text(file.read_text() + "# A new release.\n")
    widening.set(tools=[read_only()])
    (log := Path(f"{widening.path}.log")).unlink()
    log.symlink_to(os.devnull)  # In the sandbox it could write no other file.
    assert recipe.run("find").code == 0
    notes, wider = json.loads(recipe.outputs["servers"])

    assert recipe.run("review", server=wider).code == 3
    assert [path.name for path in (recipe.temp / "upgrade").iterdir()] == ["review.md"]
    shutil.rmtree(recipe.temp / "upgrade")
    assert recipe.run("review", server=notes).code == 0
    for planted in (".github/workflows/ci.yml", "mcp-tools.d/wider/.npmrc", "mcp-tools.d/.git/package.json"):
        world.write(recipe.temp / "upgrade" / planted, "planted")
    assert recipe.run("propose", server=notes).code == 0
    changed = recipe.pushed(f"mcplock/upgrade-{notes['slug']}")
    assert [Path(path).name for path in changed] == ["package-lock.json", "mcp-tools.lock"]
    assert all(words in recipe.pull_request for words in (f"server {odd}", "1.1.0", "{+New"))
    assert world.pinned[odd]["release"]["version"] == "1.1.0"
    world.run("verify", "--offline", odd, expect=0)
    assert not (world.root / "hacked").exists()
    assert [job for job, about in recipe.jobs.items() if "write" in about["permissions"].values()] == ["propose"]


def test_the_upgrade_recipe_with_nothing_outdated(world):
    world.server()
    world.pin()
    recipe = Recipe(world, "scheduled-upgrade.yml")
    assert (recipe.run("find").code, recipe.outputs) == (0, {})
