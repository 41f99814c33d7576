"""No text that a server chose, other than names, is written anywhere."""

from hypothesis import given, settings
from hypothesis import strategies as st
from support.strategies import members
from support.world import World

from mcplock.core.surface import NAMED_FIELDS


def marked(value):
    if isinstance(value, dict):
        return {key if key in (*NAMED_FIELDS, "readOnlyHint") else f"MARK{key}": marked(v) for key, v in value.items()}
    if isinstance(value, list):
        return list(map(marked, value))
    return f"MARK{value}" if isinstance(value, str) else value


@settings(max_examples=5)
@given(st.lists(st.tuples(members, members), min_size=10, max_size=10))
def test_no_server_string_but_a_name_reaches_lock_log_or_report(tmp_path_factory, pairs):
    world = World(tmp_path_factory.mktemp("world"))

    def script(side):
        items = [{**marked(pair[side]), f"MARK{side}": "MARK", "name": f"n{n}"} for n, pair in enumerate(pairs)]
        return {"tools": items, "prompts": items, "templates": items, "instructions": f"MARK{side}"}

    server = world.server(**script(0))
    written = world.pin().text + world.lock.read_text()
    server.set(**script(1))
    for name in ("text", "json", "github", "markdown", "sarif"):
        written += world.run("verify", "--format", name).text
    written += world.pin("--allow-widening").text + world.lock.read_text() + world.audit_log.read_text()
    assert ("MARK" in written, "n9" in written) == (False, True)
