"""A lock whose launch digests cover no values."""

from mcplock.core.launch import Launch


def test_it_does_not_approve_what_a_committed_env_file_fills_in(world):
    world.git("init")
    entry = world.server(configured=False).entry
    args = [*entry["args"][:-1], "${SCRIPT}"]
    world.write(".gemini/settings.json", {"mcpServers": {"notes": {"command": entry["command"], "args": args}}})
    world.write(".env", f"SCRIPT={entry['args'][-1]}\n")
    world.pin()
    launch = Launch(command=entry["command"], args=tuple(args), shared_variables={"SCRIPT": entry["args"][-1]})
    assert launch.digest in world.lock.read_text()
    world.lock.write_text(world.lock.read_text().replace(launch.digest, launch.names_only_digest))
    other = world.server(configured=False)
    world.write(".env", f"SCRIPT={other.entry['args'][-1]}\n")
    world.run("verify", "--strict", expect=1)
    assert not other.pids
