"""A client's own rules are one module, which its row names and which is loaded only for its files."""

import subprocess
import sys

import pytest

from mcplock.config.clients.client import client_of
from mcplock.config.clients.dialects import DIALECTS
from mcplock.config.clients.discovery import named_file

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


def test_a_row_names_variables_exactly_if_its_rules_know_places():
    for dialect in DIALECTS:
        assert bool(client_of(dialect.key).user_layers()) == bool(dialect.moved_by), dialect.key


@pytest.mark.parametrize(
    ("client", "variable"), [(each.key, name) for each in DIALECTS if each.moved_by for name in (None, *each.moved_by)]
)
def test_each_of_the_users_files_is_known_wherever_it_is(tmp_path_factory, monkeypatch, client, variable):
    folder = tmp_path_factory.mktemp("plain")  # Its name must not hold the client's.
    monkeypatch.setenv("HOME", str(folder))
    if variable:
        monkeypatch.setenv(variable, str(folder / "moved"))
    for layer in client_of(client).user_layers():
        file = named_file(layer.folder / layer.pattern, folder)
        assert (file.dialect.key, file.scope) == (client, layer.scope)
