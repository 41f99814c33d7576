"""A client's own rules are one module, which its row names."""

import pytest

from mcplock.config.clients.client import client_of
from mcplock.config.clients.dialects import DIALECTS
from mcplock.config.clients.discovery import named_file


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
