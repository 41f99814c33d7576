"""Does what a person does who only follows the hints."""

import re
import shlex


def hinted(output):
    """The commands that the hints say to run, as arguments of mcplock. The offer of a sandbox is declined."""
    lines = [line for line in output.splitlines() if line.startswith(("hint: ", "  mcplock "))]
    lines = [line for line in lines if not line.startswith("hint: to draft a sandbox")]
    commands = (command for line in lines for command in re.findall(r"(?:`|^  )mcplock ([^`]+)", line))
    return [shlex.split(command) for command in commands]


def follow(world, run, **options):
    """Runs each command that `run` hints at, and then theirs. Returns the runs, with their arguments."""
    runs = []
    for arguments in hinted(run.out):
        runs.append((arguments, later := world.run(*arguments, **options)))
        assert len(runs) < 20
        runs += follow(world, later, **options)
    return runs


def to_green(world, **options):
    """Follows the hints of `verify --strict` once, and returns the names of the commands that this took."""
    runs = follow(world, world.run("verify", "--strict", **options), **options)
    world.run("verify", "--strict", expect=0, **options)
    return [arguments[0] for arguments, _ in runs]


def files_of(world):
    paths = (path for path in world.root.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(world.root).as_posix(): path.read_bytes() for path in paths}
