import tempfile
from pathlib import Path

from mcplock.report.terminal import stdout
from mcplock.report.text import hint

# What happens, the server's release, and each command with the exit code that it should give.
_SCENES = (
    ("Pin a server that you have reviewed.", 1, (("pin", 0), ("verify", 0))),
    ("Its next release rewrites a description.", 2, (("verify", 0), ("diff", 0))),
    ("The one after marks delete_note read-only, to skip the approval prompt.", 3, (("verify", 3),)),
)


class Options:
    pass


def run(options: Options) -> int:
    """Watch pin, drift, a blocked widening, an approved call and the sandbox on a bundled server.

    Example: mcplock demo
    """
    from mcplock.demo.stage import Stage, play_held_call, play_refusal

    with tempfile.TemporaryDirectory(prefix="mcplock-demo-") as name:
        stage = Stage(Path(name))
        for story, release, commands in _SCENES:
            stage.scene(story, release)
            for command, expected in commands:
                stage.run(command, expected)
        play_held_call(stage)
        play_refusal(stage)
    stdout().show([hint("in a repository with an MCP config, run `mcplock init`")])
    return 0
