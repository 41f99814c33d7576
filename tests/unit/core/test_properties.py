"""Seeded property tests. The gate's are in test_gate_properties.py."""

import copy
import json
import random
import tomllib

import pytest
import rfc8785
import tomlkit
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.strategies import keys, listings, text, values

from mcplock.commands.diff.edits import word_diff
from mcplock.commands.wrap.writing import Guarding, plan_rewrite, write_rewrite
from mcplock.config.clients.discovery import named_file
from mcplock.core.digests import canonical, digest
from mcplock.core.lock import ServerPin, Variant
from mcplock.core.surface import reading_of
from mcplock.core.verdict import Expectation, judge
from mcplock.project import Project
from mcplock.store.lockfile import parse_lock, render_lock


def verdict(old, new):
    pinned = ServerPin.of(Variant(reading_of(old).surface, frozenset()))
    return judge(Expectation(pin=pinned, strict=True), reading_of(new).surface)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from containers(child)


def is_name_list(key, value):
    return key == "required" and isinstance(value, list) and all(isinstance(name, str) for name in value)


def meaning(tools):
    """What a listing says, worked out without the code under test."""
    tools = copy.deepcopy(tools)
    for container in containers(tools):
        for key, value in container.items() if isinstance(container, dict) else ():
            if is_name_list(key, value):
                value.sort()
    return set(map(rfc8785.dumps, tools))


@settings(max_examples=3 * settings().max_examples)
@given(listings, st.data())
def test_any_change_to_any_member_of_a_tool_is_found(tools, data):
    changed = copy.deepcopy(tools)
    victim = data.draw(st.sampled_from(changed))
    name, places = victim["name"], list(containers(victim))
    place = places[data.draw(st.integers(0, len(places) - 1))]
    held = list(place) if isinstance(place, dict) else list(range(len(place)))
    how = data.draw(st.sampled_from(["add", "replace", "delete"] if held else ["add"]))
    if how == "delete":
        del place[data.draw(st.sampled_from(held))]
    elif how == "replace":
        place[data.draw(st.sampled_from(held))] = data.draw(values)
    elif isinstance(place, dict):
        place[data.draw(keys)] = data.draw(values)
    else:
        place.append(data.draw(values))
    assume(victim.get("name") == name and meaning(changed) != meaning(tools))
    found = verdict(tools, changed)
    assert (found.allows, [change.name for change in found.changes]) == (False, [name])


@given(listings, st.lists(text, min_size=2), st.integers())
def test_no_reordering_is_a_change(tools, required, seed):
    def mixed(items):
        return random.Random(seed).sample(list(items), len(items))

    def reordered(value):
        if isinstance(value, dict):
            return {k: mixed(v) if is_name_list(k, v) else reordered(v) for k, v in mixed(value.items())}
        return list(map(reordered, value)) if isinstance(value, list) else value

    tools[0]["inputSchema"] = {"properties": {"a": {"required": required}}, "required": required}
    assert verdict(tools, mixed(reordered(tools))).reason == "matched"


@settings(max_examples=3 * settings().max_examples)
@given(values)
def test_the_quick_canonical_form_is_rfc_8785(value):
    assert canonical(value) == rfc8785.dumps(value)


surfaces = st.builds(reading_of, listings, listings | st.just([]), st.lists(values, max_size=2), st.none() | text)
launches = st.frozensets(text.map(digest), max_size=3)


@st.composite
def entries(draw):
    names = [None, *draw(st.sets(text, max_size=2))]
    return ServerPin.of(*(Variant(draw(surfaces).surface, draw(launches), name) for name in names))


@settings(max_examples=settings().max_examples * 3 // 5)
@given(st.dictionaries(text, entries(), max_size=2))
def test_a_lock_reads_back_as_it_was_written(lock):
    written = render_lock(lock)
    assert parse_lock(written, "lock") == lock
    assert render_lock(parse_lock(written.replace("\n", "\r\n"), "lock")) == written
    assert written.isascii() and written.replace("\n", "").isprintable()


@given(*[st.lists(st.sampled_from(["a", "bb", " ", "  ", ".", "\n", "longer word"])).map("".join)] * 2)
def test_a_word_diff_loses_nothing(old, new):
    runs = word_diff(old, new)
    assert ["".join(run.text for run in runs if run.kind != other) for other in ("new", "old")] == [old, new]


word = st.text(st.sampled_from("ab \"'\\#:,/*{}[]é\t"), max_size=6)
local = st.fixed_dictionaries(
    {"command": st.sampled_from(["node", "./run me"])},
    optional={"args": st.lists(word, max_size=3), "env": st.dictionaries(st.sampled_from("AB"), word), "note": word},
)
headers = st.fixed_dictionaries({"X-Team": st.just("${TEAM}")})  # A shared object would be written as a YAML alias.
remote = st.fixed_dictionaries({"url": st.just("http://127.0.0.1:9/mcp")}, optional={"headers": headers, "note": word})
servers = st.dictionaries(
    st.sampled_from(["a", "b c", "é"]),
    (local | remote).flatmap(lambda entry: st.permutations(list(entry.items())).map(dict)),
    min_size=1,
)


def as_json(entries, style):
    return "// ours\n" * (style == 1) + json.dumps({"mcpServers": entries}, indent=[None, 2, "\t"][style])


def as_toml(entries, style):
    return "# ours\n" * style + tomlkit.dumps({"mcp_servers": entries})


def as_yaml(entries, style):
    listed = [{"name": name, **entry} for name, entry in entries.items()]
    return yaml.safe_dump({"mcpServers": listed}, default_flow_style=[False, None, True][style], sort_keys=False)


@pytest.mark.parametrize(
    ("name", "render", "parse"),
    [
        (".cursor/mcp.json", as_json, lambda text: json.loads(text.removeprefix("// ours"))),
        (".codex/config.toml", as_toml, tomllib.loads),
        (".continue/mcpServers/a.yaml", as_yaml, yaml.safe_load),
    ],
    ids=["json", "toml", "yaml"],
)
@settings(max_examples=settings().max_examples * 3 // 5)
@given(servers, st.integers(0, 2), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unwrap_undoes_wrap(tmp_path_factory, name, render, parse, entries, style, newline, encoding):
    root = tmp_path_factory.mktemp("project")
    path, project = root / name, Project(root, root / "mcp-tools.lock")
    path.parent.mkdir(parents=True)
    original = render(entries, style).replace("\n", newline).encode(encoding)
    path.write_bytes(original)

    def rewrite(flags):
        planned = plan_rewrite(project, named_file(path, root), (), flags)
        assert not planned.left
        write_rewrite(planned)
        return len(planned.changed)

    assert (rewrite(Guarding({})), rewrite(Guarding({}))) == (len(entries), 0)
    assert json.dumps(parse(path.read_bytes().decode(encoding))).count('"guard"') == len(entries)
    assert (rewrite(None), path.read_bytes()) == (len(entries), original)
