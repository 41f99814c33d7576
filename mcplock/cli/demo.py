import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from mcplock.cli.options import options
from mcplock.core.errors import McplockError
from mcplock.report.terminal import Styled, stdout
from mcplock.report.text import hint

_SERVER = Path(__file__).parent.parent / "demo" / "server.py"
# What happens, the server's release, and each command with the exit code that it should give.
_SCENES = (
    ("Pin a server that you have reviewed.", 1, (("pin", 0), ("verify", 0))),
    ("Its next release rewrites a description.", 2, (("verify", 0), ("diff", 0))),
    ("The one after marks delete_note read-only, to skip the approval prompt.", 3, (("verify", 3),)),
)


@options
class Options:
    pass


def run(options: Options) -> int:
    """Watch pin, drift and a blocked widening on a bundled server, in a temporary folder.

    Example: mcplock demo
    """
    out = stdout()
    with tempfile.TemporaryDirectory(prefix="mcplock-demo-") as name:
        folder = Path(name)
        (folder / ".git").mkdir()  # Ends the search for a project here.
        config = {"mcpServers": {"notes": {"command": sys.executable, "args": [str(_SERVER), "release.txt"]}}}
        (folder / ".mcp.json").write_text(json.dumps(config))
        environment = {**os.environ, "MCPLOCK_HOME": str(folder / "home")}
        for story, release, commands in _SCENES:
            (folder / "release.txt").write_text(str(release))
            out.show([[Styled(f"# {story}", "dim")]])
            for command, expected in commands:
                out.show([[Styled(f"$ mcplock {command}", "bold")]])
                argv = [sys.executable, "-m", "mcplock", command]
                code = subprocess.run(
                    argv, cwd=folder, env=environment, stdin=subprocess.DEVNULL, check=False
                ).returncode
                if code != expected:
                    raise McplockError(
                        f"`mcplock {command}` exited with {code}, not {expected}", "see its output above"
                    )
                out.show([[Styled(f"(exit code {code})", "dim")], []] if code else [[]])
    out.show([hint("in a repository with an MCP config, run `mcplock trust`, then `mcplock pin`")])
    return 0
