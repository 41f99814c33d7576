"""`wrap --command` lists its command however the settings are laid out."""

import tomllib

import pytest

from mcplock.commands.wrap.command import _add_to_settings


@pytest.mark.parametrize(
    "text",
    [
        "[tool.mcplock]\nhold = 1\n[project]\n[tool.mcplock.servers.a]\n",
        "tool.mcplock.hold = 1\ntool.mcplock.settle = 1\n",
    ],
)
def test_a_table_in_pieces_gets_each_command(tmp_path, text):
    path = tmp_path / "pyproject.toml"
    path.write_text(text)
    for command in ("/a/mcplock", "/b/mcplock"):
        _add_to_settings(path, path.name, command)
    assert tomllib.loads(path.read_text())["tool"]["mcplock"]["guard-commands"] == ["/a/mcplock", "/b/mcplock"]
