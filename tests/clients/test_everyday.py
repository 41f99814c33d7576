"""What `init` and `add` write works in each real client, behind the guard and without it."""

from clients.drivers import with_copilot
from clients.model import Offered
from clients.test_wrap import guarded_servers, local, remote

KEY = "Zq1xV9wKp7Lm3"


@with_copilot
def test_added_servers_get_their_variables(world, client):
    client.configure(first=local(world, "first")[1])
    near, entry = local(world, "near")
    far = remote(world, "far", bearer=KEY)
    for env in (world.env, client.env):
        env["TEAM_VALUE"] = KEY
    world.run("init", "--yes", expect=0)
    variables = ("--env", "TEAM_VALUE", "--env", "MODE=fast", "--env", "MCPLOCK_HOME")
    world.run("add", "near", "--yes", *variables, "--", entry["command"], *entry["args"], expect=0)
    world.run("add", "far", "--yes", "--url", far.url, "--header", "Authorization: Bearer ${TEAM_VALUE}", expect=0)
    world.run("remove", "first", "--yes", expect=0)
    world.run("verify", "--strict", expect=0)

    for command in ("wrap", "unwrap"):
        world.run(command, expect=0)
        near.forget()
        client.converse(Offered("read_near"), Offered("read_far"))
        assert not client.model.turns[-1].find("read_first")
        given = near.logged("environment")[-1]["environment"]
        assert (given["TEAM_VALUE"], given["MODE"]) == (KEY, "fast")
        assert guarded_servers(world) == {"near", "far"}
