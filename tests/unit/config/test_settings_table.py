"""A setting is a row of `SETTINGS` and a field of a record. These fail if one half is forgotten."""

import pytest
import tomlkit

from mcplock.commands.doctor.rules_in_force import rules_of
from mcplock.config.settings import KINDS, parse_settings
from mcplock.core.errors import ConfigError
from mcplock.core.policy import SETTINGS, Policy, ServerSettings, Settings

SAMPLES = [False, 7, "7d", "5MB", "strict", "syslog", "/x", ["guard"], ["title"], ["npm:x"], ["mcplock"], {}]


def test_each_row_has_a_field_and_each_field_a_row():
    of_file = {row.field for row in SETTINGS.values() if row.place == "top"}
    of_server = {row.field for row in SETTINGS.values() if row.place != "top"}
    of_file.add("allow_rules")  # The row of `allow` fills two fields.
    about_the_file = {"source", "layer", "defaults", "servers"}
    assert of_file == set(Settings._fields) - about_the_file, "a top-level row needs a field in `Settings`"
    assert of_server == set(ServerSettings._fields), "a server's row needs a field in `ServerSettings`"


def test_each_kind_is_used():
    assert {row.kind for row in SETTINGS.values()} == KINDS.keys()


@pytest.mark.parametrize("row", SETTINGS.values(), ids=SETTINGS)
def test_a_field_leaves_the_default_to_its_row(row):
    if row.place == "top":
        assert row.combine is None, "only a server's settings are combined"
        assert (getattr(Settings(), row.field) or None) == row.default
        return
    unset = getattr(ServerSettings(), row.field)
    assert unset is None or (unset == () and row.place == "server"), "a default here would hide the top of the file"
    if row.combine:
        assert getattr(Policy().for_server("s"), row.field) == (unset if row.default is None else row.default)
    else:
        assert row.key in (
            "airlock",
            "hold",
            "max-grant",
            "airlock-always",
            "airlock-exempt",
            "dual-control",
            "require-exempt",
            "sandbox",
        ), "add a `combine`"


@pytest.mark.parametrize("row", SETTINGS.values(), ids=SETTINGS)
def test_a_row_decides_where_it_is_read_and_doctor_lists_it(row):
    value = next(filter(KINDS[row.kind].accepts, SAMPLES))
    for layer in ("project", "user", "administrator"):
        for place, server in (("top", None), ("server", "s")):
            text = tomlkit.dumps({"servers": {server: {row.key: value}}} if server else {row.key: value})
            if layer in row.layers and row.place in (place, "both"):
                (rule,) = rules_of(parse_settings(text, "file", layer), [])
                assert (rule.key, rule.server) == (row.key, server)
            else:
                with pytest.raises(ConfigError, match=f"`{row.key}`"):
                    parse_settings(text, "file", layer)
