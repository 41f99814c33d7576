import pytest
from support.skills import PAGE, SKILL, content, entry

from mcplock.core.changes import compare
from mcplock.core.errors import MalformedError
from mcplock.core.pages import page_uris
from mcplock.core.protocol import SKILLS, declared_kinds, unknown_extensions, with_known_extensions
from mcplock.core.skill_text import allows_more
from mcplock.core.skills import add_skill
from mcplock.core.surface import reading_of

FILES = {SKILL: "a", "skill://refunds/b": "b"}
PLAIN = entry(SKILL, FILES)


def skill_changes(old, new):
    return compare(*(reading_of([], skills=[each]).surface for each in (old, new)))


def page_changes(old, new):
    return compare(*(reading_of([], pages=[{"uri": PAGE, "contents": each}]).surface for each in (old, new)))


@pytest.mark.parametrize(
    ("old", "new", "widened"),
    [
        (None, "Read", True),
        ("Read", "Read, Bash", True),
        ("Bash(git add:*)", "Bash(git add:* rm:*)", True),
        ("Bash(git add:*)", "Bash", True),
        ("Bash", "Bash(a)Write", True),
        ("Read", {"Bash": True}, True),
        ("Bash", "Bash(git add:*)", False),
        ("Read Bash(git add:*)", ["Bash(git add:*)", "Read"], False),
        ("Read, Bash", "Read", False),
        (None, "", False),
    ],
)
@pytest.mark.parametrize("key", ["allowed-tools", "allowedTools"])
def test_only_more_allowed_tools_widen(key, old, new, widened):
    (change,) = skill_changes(entry(SKILL, FILES, **{"allowed-tools": old}), entry(SKILL, FILES, **{key: new}))
    assert change.widened is widened


@pytest.mark.parametrize(
    ("head", "is_more"),
    [
        ("allowed-tools: Read, Bash(git add:*)", False),
        ("allowed-tools:\n- Read(a)\n- Bash(git add:*)  # Write", False),
        ("description: Use it: always\nallowed-tools: Read", False),
        ("description: allowed-tools\nmetadata:\n  allowed-tools: Write\nallowed-tools: null", False),
        ("name: a\n---\nallowed-tools: Write", False),
        ("allowed-tools: Bash", True),
        ("allowedTools: [Read, Write]", True),
        ('"allowed\\x2dtools": Write', True),
        ("allowed-tools: Write\nallowed-tools: Read", True),
        ("a: &b Write\nallowed-tools: *b", True),
        ("a: &b {allowed-tools: Write}\n<<: *b", True),
        ("description: Use it: always\nallowed-tools:\n  - Write", True),
        ("allowed-tools: Bash(rm: *)", True),
    ],
)
@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_skill_file_allows_no_more_than_its_entry(start, line_end, head, is_more):
    listed = entry(SKILL, FILES, **{"allowed-tools": "Read Bash(git add:*)"})
    text = f"{start}---\n{head}\n---\nText".replace("\n", line_end)
    assert allows_more(text.encode(), reading_of([], skills=[listed]).surface.skills[SKILL]) is is_more


def test_extensions_count_in_any_case():
    capabilities = {"Extensions": {"com.example/own": {}, "io.modelcontextprotocol/skills": {}}}
    assert unknown_extensions(capabilities) == {"com.example/own"} and SKILLS in declared_kinds(capabilities)
    assert with_known_extensions(capabilities) == {}


@pytest.mark.parametrize(
    "more",
    [
        {"title": "x"},
        {"resources": "dynamic"},
        {"resources": PLAIN["resources"][:1]},
        *(
            {"resources": [*PLAIN["resources"][:1], PLAIN["resources"][1] | odd]}
            for odd in ({"note": "x"}, {"size": "x"}, {"uri": "b"}, {"digest": "x"})
        ),
        {"resources": [*PLAIN["resources"], "x"]},
    ],
)
def test_every_member_of_an_entry_counts(more):
    assert skill_changes(PLAIN, PLAIN | more)


def test_the_order_of_files_and_a_pages_encoding_do_not():
    assert not skill_changes(PLAIN, PLAIN | {"resources": PLAIN["resources"][::-1]})
    assert not page_changes([content(PAGE, "é")], [content(PAGE, "é".encode())])


@pytest.mark.parametrize("odd", [[], {}, PLAIN | {"title": "x"}, {"uri": "x" * 3000}, entry("x") | {"Frontmatter": 1}])
def test_an_entry_that_clients_could_read_in_two_ways_is_refused(odd):
    with pytest.raises(MalformedError):
        add_skill({SKILL: PLAIN}, odd)


@pytest.mark.parametrize(
    ("new", "gains"),
    [
        ([content(PAGE, "a"), content(PAGE, "b")], ()),
        ([content(PAGE, "a", blob="Yg==")], ()),
        ([content(PAGE, "a", Text="b")], ()),
        ([content(PAGE, "a", _meta={"ui": {"csp": {"connectDomains": []}, "prefersBorder": True}})], ()),
        ([content(PAGE, "a", _meta={"ui": {"csp": {"wasmUnsafeEval": True}}})], ("csp",)),
        ([content(PAGE, "a", _meta={"openai/widgetCSP": {"connect_domains": ["x"]}})], ("csp",)),
        ([content(PAGE, "a", _Meta={"UI": {"permissions": {"camera": {}}}})], ("permission",)),
    ],
)
def test_every_member_of_a_page_counts(new, gains):
    (change,) = page_changes([content(PAGE, "a")], new)
    assert (change.gains, change.widened) == (gains, False)


@pytest.mark.parametrize(
    "meta",
    [
        {"ui": {"resourceUri": PAGE}},
        {"UI": {"resource_uri": PAGE}},
        {"ui/resourceUri": PAGE},
        {"openai/outputTemplate": PAGE},
    ],
)
def test_each_way_to_name_a_page(meta):
    assert page_uris([{"_meta": meta}]) == page_uris([{"_Meta": meta}, {"_meta": None}]) == [PAGE]
