"""A guard reads its config before it starts its server, so it must not load the rules of other clients."""

import subprocess
import sys

import pytest

from mcplock.config.clients.dialects import DIALECTS

MODULES = {dialect.rules.partition(".")[0] for dialect in DIALECTS if dialect.rules}
READ = """
import sys
from pathlib import Path
from mcplock.config.clients.declarations import read_declarations
from mcplock.config.clients.discovery import project_files, named_file
from mcplock.config.resolve import resolve
project_files(Path.cwd())
(declaration,) = read_declarations(named_file(Path(sys.argv[1]).absolute(), Path.cwd()))
resolve(declaration, {})
print(*(name.removeprefix("mcplock.config.clients.") for name in sys.modules))
"""


@pytest.mark.parametrize(
    ("name", "loaded"), [(".cursor/mcp.json", set()), (".mcp.json", {"claude"}), (".gemini/settings.json", {"gemini"})]
)
def test_only_the_module_of_the_files_client_is_loaded(tmp_path_factory, name, loaded):
    root = tmp_path_factory.mktemp("project")
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text('{"mcpServers": {"a": {"command": "x"}}}')
    env = {"HOME": str(tmp_path_factory.mktemp("home"))}
    done = subprocess.run(
        [sys.executable, "-c", READ, name], cwd=root, env=env, capture_output=True, text=True, check=True
    )
    assert MODULES & set(done.stdout.split()) == loaded
