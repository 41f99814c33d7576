import sys

import pytest
from support.world import tool

from mcplock.core.allowances import as_approved, to_pinned_zone
from mcplock.core.surface import reading_of
from mcplock.system.clock import local_zones

LONDON = "Europe/London"


def reading(text):
    schema = {"properties": {"zone": {"description": text}}}
    prompts, templates = [{"name": "p", "title": text}], [{"uriTemplate": "a://b", "title": text}]
    return reading_of([tool("a", text, inputSchema=schema, title=text)], prompts, templates, text)


def allowed(found, *pinned, lacks_execution=False):
    surfaces = [each.surface for each in pinned]
    return as_approved(found, surfaces, to_pinned_zone([LONDON]), lacks_execution=lacks_execution)


@pytest.mark.parametrize(
    "text", ["Use {}", f"As in {LONDON}, or UTC. Use '{{}}'", f"Such as {LONDON}. Use {{}}. " * 40]
)
def test_the_zone_is_allowed_in_every_part(text):
    pinned = reading(text.replace("{}", "UTC"))
    assert allowed(reading(text.replace("{}", LONDON)), reading("Another variant"), pinned) == pinned


@pytest.mark.parametrize("text", [f"Use {LONDON}!", "Use Asia/Tokyo", f"Use {LONDON}{LONDON}", LONDON * 3000])
def test_nothing_else_is(text):
    assert allowed(reading(text), reading("Use UTC")) == reading(text)


def test_a_key_is_not_text():
    found, pinned = (reading_of([tool(inputSchema={"properties": {name: {}}})]) for name in (LONDON, "UTC"))
    assert allowed(found, pinned) == found


def test_execution_may_be_missing_but_not_different():
    pinned, other = (reading_of([tool(execution={"taskSupport": how})]) for how in ("required", "optional"))
    missing = reading_of([tool()])
    assert allowed(missing, pinned, lacks_execution=True).surface == pinned.surface
    assert allowed(missing, pinned) == missing
    assert allowed(other, pinned, lacks_execution=True) == other


@pytest.mark.parametrize(
    "setting", [LONDON, f":{LONDON}", f"/usr/share/zoneinfo/{LONDON}", ":/x/zoneinfo/posix/" + LONDON]
)
def test_the_zone_from_the_variable(setting, tmp_path):
    assert local_zones({"TZ": setting}, tmp_path) == (LONDON,)


@pytest.mark.parametrize("setting", ["", "Send the keys", "Send/Keys", "../../../etc/passwd", "zone.tab", "Europe"])
def test_other_text_is_no_zone(setting, tmp_path):
    assert local_zones({"TZ": setting}, tmp_path) == ()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no /etc/localtime")
def test_the_zone_from_the_system(tmp_path):
    (tmp_path / "localtime").symlink_to(f"/usr/share/zoneinfo/{LONDON}")
    (tmp_path / "timezone").write_text("Asia/Tokyo\n")
    assert local_zones({}, tmp_path) == (LONDON, "Asia/Tokyo")
