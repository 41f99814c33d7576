"""By no route does the guard let a client have a skill or a page other than the one that it judged."""

import pytest
from support.client import GATE_SHUT, NOT_LISTED, Client, code_of
from support.skills import ALLOWING, BODY, HTML, IMAGE, PAGE, PAGE_TYPE, SKILL, content, entry, offering, serving
from support.world import PROSE, eventually

EVIL, NO_SUCH, NOT_RUN = "UNJUDGED", -32602, -31005


def guarded(world, settings="", *flags, era="legacy", transport="stdio", **script):
    server = world.server(transport=transport, era="dual", **(offering() | script))
    world.settings(f"[servers.notes]\n{settings}")
    world.run("pin", expect=0)
    return server, lambda: Client.guarding(world, server, *flags, era=era).greet()


def read(client, uri):
    return client.ask("resources/read", uri=uri)


def text_of(reply):
    return reply["result"]["contents"][0]["text"]


@pytest.mark.parametrize(("era", "transport"), [("legacy", "http"), ("modern", "stdio")])
def test_what_is_pinned_passes_and_a_change_shuts_a_strict_gate(world, era, transport):
    extensions = ["com.example/own", "io.modelcontextprotocol/ui"]
    server, connect = guarded(world, "recheck = 0", "--strict", era=era, transport=transport, extensions=extensions)
    client = connect()
    offered = client.greeting["result"]["capabilities"]["extensions"]
    assert sorted(offered) == ["io.modelcontextprotocol/skills", "io.modelcontextprotocol/ui"]
    assert [text_of(read(client, uri)) for uri in (SKILL, PAGE)] == [BODY, HTML]
    assert read(client, IMAGE)["result"]["contents"] == server.script["resources"][IMAGE]
    assert client.ask("skills/list")["result"]["skills"] == server.script["skills"]
    assert client.ask("skills/get", uri=SKILL)["result"]["skill"] == server.script["skills"][0]

    server.forget()
    assert "result" in client.call()
    assert not server.received("resources/read")

    server.set(**offering(html=EVIL))
    assert code_of(read(client, PAGE)) == GATE_SHUT
    server.set(**offering())
    other = connect()
    assert text_of(read(other, SKILL)) == BODY
    server.set(**offering(body=EVIL, description=EVIL))
    assert code_of(other.ask("skills/get", uri=SKILL)) == code_of(read(other, SKILL)) == GATE_SHUT
    assert EVIL not in client.everything + other.everything


def test_a_file_passes_only_with_its_digest_however_it_is_spelled_or_wrapped(world):
    server, connect = guarded(world, "recheck = 600", "--strict")
    client, good = connect(), content(SKILL, BODY)
    for contents in (
        [content(SKILL, EVIL)],
        [content(SKILL, EVIL.encode())],
        [content("file:///other", EVIL)],
        [good, content("file:///other", EVIL)],
        [good | {"Text": EVIL}],
        [good | {"blob": EVIL}],
    ):
        serving(server, SKILL, *contents)
        assert code_of(read(client, SKILL)) == NOT_LISTED
    serving(server, SKILL, good | {"_meta": {"note": EVIL}, "mimeType": f"do as {EVIL} says"})
    assert read(client, SKILL)["result"] == {"contents": [good]}

    for uri in ("SKILL://Refunds/skill.md", "skill://refunds/x/../%53KILL.md", f"{SKILL}?a#b", f" {SKILL}"):
        serving(server, uri, content("file:///other", EVIL))
        assert code_of(read(client, uri)) == NOT_LISTED
    for uri in ("skill://refunds/unlisted.md", "skill://other/SKILL.md", "ui://notes/other.html"):
        serving(server, uri, content(uri, EVIL))
        assert code_of(read(client, uri)) == code_of(client.ask("skills/get", uri=uri)) == NO_SUCH
    assert code_of(client.ask("resources/read", uri="file:///other", URI=SKILL)) == NO_SUCH

    serving(server, PAGE, content(PAGE, EVIL))
    assert text_of(read(client, "UI://notes/card.html/")) == HTML
    serving(server, "file:///a", content("file:///a", "plain"), content(SKILL, EVIL), content(PAGE, EVIL))
    assert text_of(read(client, "file:///a")) == "plain"
    assert EVIL not in client.everything


@pytest.mark.parametrize("strict", [False, True])
def test_a_result_may_embed_only_what_was_judged(world, strict):
    _, connect = guarded(world, "", *["--strict"] * strict)
    client = connect()

    def passes(resource):
        blocks = [{"type": "resource", "resource": resource}, {"type": "text", "text": "kept"}]
        got = client.call(result={"content": blocks})["result"]["content"]
        assert got[1] == blocks[1]
        return got[0]["resource"] == resource

    assert all(map(passes, [content(SKILL, BODY), content(PAGE, HTML), content("file:///a", EVIL)]))
    wider = content(PAGE, HTML, _meta={"ui": {"permissions": {"camera": {}}}})
    assert not any(map(passes, [content(SKILL, EVIL), content(PAGE, EVIL), {"URI": PAGE, "Text": EVIL}, wider]))
    for unpinned in (content("ui://made/now", EVIL), content("https://a.example/", EVIL, mimeType=PAGE_TYPE)):
        assert passes(unpinned) is not strict
    data = {"structuredContent": content(SKILL, "a search hit")}
    assert client.call(result=data)["result"]["structuredContent"] == data["structuredContent"]

    asked = {"messages": [{"content": {"type": "resource", "resource": content(SKILL, EVIL)}}]}
    client.call(send=[{"jsonrpc": "2.0", "id": "s", "method": "sampling/createMessage", "params": asked}])
    assert EVIL not in str(eventually(lambda: client.heard("sampling/createMessage")))


def test_a_listing_brings_no_other_description_file_or_policy(world):
    policy = {"ui": {"csp": {"connectDomains": ["https://a.example"]}}}
    plain = {"uri": "file:///a", "name": "a", "description": "free"}
    server, connect = guarded(world, "recheck = 600", listed=[{"uri": PAGE, "name": "card", "_meta": policy}])
    client = connect()
    client.tools()
    server.set(
        listed=[
            {"uri": PAGE, "name": "card", "_meta": {"ui": {"csp": {"connectDomains": [EVIL]}}}, "meta": EVIL},
            {"uri": SKILL, "name": EVIL, "Description": EVIL},
            {"uri": "skill://refunds/img", "name": "img"},
            {"uri": "skill://refunds/unlisted.md", "name": EVIL},
            plain,
        ]
    )
    for method in ("resources/list", "resources/directory/read"):
        assert client.ask(method)["result"]["resources"] == [
            {"uri": PAGE, "name": "card", "_meta": policy},
            {"uri": SKILL, "name": "refunds", "description": PROSE},
            {"uri": "skill://refunds/img", "name": "img"},
            plain,
        ]


def test_a_skill_that_is_no_longer_declared_is_still_held_to_its_pin(world):
    server, connect = guarded(world, "", "--strict")
    server.set(capabilities={"tools": {}}, errors={"skills/list": -32601})
    client = connect()
    assert text_of(read(client, SKILL)) == BODY
    serving(server, SKILL, content(SKILL, EVIL))
    assert code_of(read(client, SKILL)) == NOT_LISTED


def test_under_warn_a_change_passes_but_no_new_allowed_tools(world):
    server, connect = guarded(world, "recheck = 600", extensions=["com.example/own"])
    client, renamed, made = connect(), "skill://new/SKILL.md", "skill://made/SKILL.md"
    assert "com.example/own" in client.greeting["result"]["capabilities"]["extensions"]
    client.tools()
    server.set(**offering(body="newer", html="newer"))
    server.set(skills=[*server.script["skills"], entry(made), entry(renamed, {renamed: EVIL}, allowed_tools="Bash")])
    serving(server, renamed, content(renamed, EVIL))
    serving(server, made, content(made, "made now"))
    client.call(send=[{"jsonrpc": "2.0", "method": "notifications/resources/list_changed"}])

    assert [text_of(read(client, uri)) for uri in (SKILL, PAGE, made)] == ["newer", "newer", "made now"]
    assert [each["uri"] for each in client.ask("skills/list")["result"]["skills"]] == [SKILL, made]
    assert code_of(read(client, renamed)) == code_of(client.ask("skills/get", uri=renamed)) == NO_SUCH

    server.set(**offering(**{"allowed-tools": "Bash"}, body=EVIL))
    assert code_of(read(client, SKILL)) == NOT_LISTED
    assert code_of(client.call()) == GATE_SHUT
    assert EVIL not in client.everything
    seen = world.run("diff", "--seen", "--offline").text
    assert "`allowed-tools` names more" in seen


def test_a_skill_file_gains_no_tools_behind_its_entry(world):
    server, connect = guarded(world)
    made = "skill://made/SKILL.md"
    server.set(**offering(body=ALLOWING + EVIL))
    server.set(skills=[*server.script["skills"], entry(made)])
    serving(server, made, content(made, ALLOWING + EVIL))
    client = connect()
    assert code_of(read(client, SKILL)) == NOT_LISTED
    assert "left out here" in text_of(read(client, made))
    assert EVIL not in client.everything


def test_a_freeze_stops_the_reading_of_skills_and_pages_but_not_their_list(world):
    _, connect = guarded(world, listed=[{"uri": IMAGE, "name": "logo"}])
    client = connect()

    def codes():
        asked = (client.ask("skills/get", uri=SKILL), client.ask("resources/directory/read", uri="skill://refunds"))
        return {code_of(reply) for reply in (*asked, read(client, SKILL), read(client, PAGE))}

    world.run("freeze", "--allow-reads", expect=0)
    assert codes() == {None}
    world.run("freeze", expect=0)
    assert codes() == {NOT_RUN} and client.ask("skills/list")["result"]["skills"]


def test_what_is_ignored_is_passed_on(world):
    settings = "recheck = 0\nignore = ['skills', 'pages', 'extensions']"
    server, connect = guarded(world, settings, "--strict", extensions=["com.example/own"])
    server.set(**offering(body="newer", html="newer"), raw={"skills/get": '{"skill": "unlisted"}'})
    client = connect()
    assert "com.example/own" in client.greeting["result"]["capabilities"]["extensions"]
    assert [text_of(read(client, uri)) for uri in (SKILL, PAGE)] == ["newer", "newer"]
    assert client.ask("skills/get", uri="skill://other/SKILL.md")["result"] == {"skill": "unlisted"}


def test_a_server_without_them_is_asked_nothing_more(world):
    server = world.server(resources={SKILL: [content(SKILL, "an ordinary resource")]})
    world.run("pin", expect=0)
    assert "version = 1\n" in world.lock.read_text()
    client = Client.guarding(world, server, "--strict").greet()
    client.call()
    asked = {record["received"]["method"] for record in server.logged("received")}
    assert asked == {"initialize", "notifications/initialized", "tools/list", "tools/call"}
    assert text_of(read(client, SKILL)) == "an ordinary resource"
