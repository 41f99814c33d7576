"""A locked npm server in each real client, on a machine that has not installed it yet."""

import json
import shutil

import pytest
from support.world import eventually

from clients.drivers import Codex
from clients.model import Call, Offered


@pytest.fixture
def registry(world, client, npm_registry):
    """Clients hide variables from their servers, so npm's settings are where a user has them: in ~/.npmrc."""
    for name in npm_registry.env:
        del world.env[name]
    settings = {name.removeprefix("npm_config_").replace("_", "-"): value for name, value in npm_registry.env.items()}
    lines = (f"{name}={value}\n" for name, value in settings.items() if not name.endswith("config"))
    world.write(world.home / ".npmrc", "".join(lines))
    return npm_registry


def lock_then_publish(world, client, registry, **more):
    registry.publish("dep", "1.0.0")
    registry.publish_server("srv", "1.0.0", dependencies={"dep": "^1"})
    client.configure(notes={"command": "npx", "args": ["-y", "srv"], **more})
    world.pin("--release")
    world.run("wrap", expect=0)
    registry.publish("dep", "1.1.0")
    registry.publish_server("srv", "2.0.0", dependencies={"dep": "^1"})
    shutil.rmtree(world.state / "state/installs")
    registry.clear_cache()
    registry.requests.clear()


def assert_the_model_gets_the_locked_version(client):
    call = Call("whoami")
    client.converse(Offered("whoami"), call)
    got = json.dumps(call.result).replace("\\", "")
    assert '"version":"1.0.0","dependencies":{"dep":"1.0.0"}' in got


def test_a_first_start_installs_the_locked_release(world, client, registry):
    lock_then_publish(world, client, registry)
    assert_the_model_gets_the_locked_version(client)
    assert [event["command"] for event in world.events("mcp_release_install")] == ["guard"]


@pytest.mark.parametrize("client", [Codex], indirect=True)
def test_an_install_outlasts_the_client_that_gave_up(world, client, registry):
    lock_then_publish(world, client, registry, startup_timeout_sec=4)
    registry.stall()

    def given_up():
        eventually(lambda: registry.downloads)

    client.converse(given_up)
    assert not any(turn.find("whoami") for turn in client.model.turns)
    assert world.report("doctor").server["release"]["install"] == "installing"

    registry.release()
    eventually(lambda: any("is installed now" in line for line in world.notifications))
    registry.stop()
    registry.clear_cache()
    assert_the_model_gets_the_locked_version(client)
