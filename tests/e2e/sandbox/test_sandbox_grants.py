"""Tables in the settings, their digests in the lock, and what holds where there is no sandbox."""

import json
import sys

import pytest
from support.client import GATE_SHUT, Client, code_of
from support.confining import TRYING, Trying, confined, entry, table
from support.hints import follow
from support.people import enrol, person
from support.world import eventually

import mcplock


@pytest.fixture
def project(world):
    for name in ("docs/page", "other/page", "out/page"):
        world.write(name, "page")
    # Each start leaves a mark, if it is unconfined or has this grant.
    world.configure("notes", entry("open('out/started', 'w')"))
    world.started = world.root / "out/started"
    return world


def pinned(world, **grants):
    world.settings(table(**grants))
    world.pin()
    world.run("wrap", expect=0)
    world.started.unlink(missing_ok=True)


def test_the_lock_holds_a_digest_of_each_grant_and_no_path(project):
    pinned(project, read=["./docs/"], write=["out"], hosts=["API.example.com:443"])
    lock = project.lock.read_text()
    assert "version = 3" in lock and "docs" not in lock and "example.com" not in lock
    assert [each.split()[0] for each in project.pinned["notes"]["sandbox"]] == ["hosts", "read", "write"]
    project.settings(table(hosts=["api.example.com"], write=["out"], read=["docs"]))
    project.run("verify", "--strict", expect=0)
    assert project.started.exists()


@pytest.mark.parametrize(
    "wider",
    [table(write=["out"], read=["other"]), table(write=["out", "docs"]), table(write=["out"], hosts=["*"]), ""],
    ids=["path", "read to write", "host", "table gone"],
)
def test_a_widening_is_blocked_and_not_started_until_it_is_pinned(project, wider):
    pinned(project, read=["docs"], write=["out"])
    project.settings(wider)
    for command in (["verify"], ["verify", "--offline"], ["verify", "--yes"], ["pin"], ["pin", "--yes"]):
        assert "widened its sandbox" in project.run(*command, expect=3).out
    client = Trying(project)
    assert code_of(client.ask("tools/list")) == GATE_SHUT
    assert client.close() == 3
    assert "so no guard starts it" in project.run("doctor", expect=1).out
    review = project.run("diff", expect=0).out
    assert "  ! " in review and not project.started.exists()
    assert project.events("policy_violation") and "other" not in project.audit_log.read_text()

    project.pin("--allow-widening")
    project.run("verify", "--strict", expect=0)


def test_the_command_that_a_review_ends_with_approves_only_the_grants_that_it_showed(world):
    world.write("docs/page", "page")
    world.configure("notes", entry())
    world.settings(table())
    world.pin()
    world.settings(table(read=["docs"]))
    review = world.run("diff", expect=0).out
    assert "! read docs" in review
    command = review.splitlines()[-1].split()[1:]
    world.settings(table(read=["docs", "."]))
    assert world.run(*command).code and world.pinned["notes"]["sandbox"] == []
    world.settings(table(read=["docs"]))
    world.run(*command, expect=0)


def test_taking_a_grant_away_or_adding_a_table_is_an_ordinary_change(world):
    world.write("docs/page", "page")
    world.configure("notes", entry())
    world.pin()
    world.run("wrap", expect=0)
    for settings in (table(write=["docs"]), table(read=["docs"]), table()):
        world.settings(settings)
        assert world.report("verify", expect=0).server["reason"] == "changed"
        world.run("verify", "--strict", "--offline", expect=1)
        world.pin()
        world.run("verify", "--strict", expect=0)


def test_a_running_guard_follows_the_grants(project):
    project.configure("notes", entry())
    client = confined(project, read=["docs"])
    project.settings(table(read=["docs", "other"]))
    eventually(lambda: code_of(client.call("try", code="")) == GATE_SHUT)
    project.pin("--allow-widening")
    eventually(lambda: "result" in client.call("try", code=""))
    assert client.tries("open('other/page')") == "done"
    # As after a switch to a branch that has neither.
    project.write(project.lock, "version = 1\n")
    project.settings("")
    for _ in range(20):
        assert '"done"' not in json.dumps(client.call("try", code="open('out/page')")).replace("\\", "")


def test_a_signature_covers_the_grants(project):
    alice = person(project)
    enrol(project, alice)
    project.settings('require = ["signature"]\n' + table(read=["other"]))
    project.pin("--sign", "--key", alice.key)
    (wider,) = project.pinned["notes"]["sandbox"]
    project.settings('require = ["signature"]\n' + table(read=["docs"]))
    project.pin("--sign", "--key", alice.key, "--allow-widening")
    project.write(project.lock, project.lock.read_text().replace(project.pinned["notes"]["sandbox"][0], wider))
    project.settings('require = ["signature"]\n' + table(read=["other"]))
    assert project.report("verify", "--offline", expect=1).server["reason"] == "unsigned"


def test_a_rename_is_no_way_round_the_widening_rule(project):
    pinned(project, read=["docs"])
    project.configure("renamed", project.entries["notes"])
    project.configure("notes", None)
    project.settings("")
    project.run("pin", expect=3)
    assert not project.started.exists()


@pytest.mark.parametrize("who", ["user", "administrator"])
def test_another_table_narrows_the_projects_and_stays_out_of_the_lock(project, who):
    project.configure("notes", entry())
    narrowing = table(read=["docs", "out"], write=["other"])
    project.settings(narrowing, user=True) if who == "user" else project.administer(narrowing)
    project.pin()
    assert "sandbox" not in project.pinned["notes"]
    assert Trying(project).greet().tries("open('.mcp.json')") == "EACCES"
    client = confined(project, read=["other"], write=["docs"])
    attempts = (
        "open('docs/page')",
        "open('other/page')",
        "open('out/page')",
        "open('docs/a', 'w')",
        "open('other/a', 'w')",
    )
    assert list(map(client.tries, attempts)) == ["done", "done", "EACCES", "EACCES", "EACCES"]


def test_it_gets_only_declared_variables_a_lasting_home_and_links_to_its_grants(world):
    world.write(world.home / ".gitconfig", "mine")
    world.env |= {"PASSED": "1", "UNDECLARED": "2", "npm_config_registry": "x", "SSH_AUTH_SOCK": "y"}
    world.configure("notes", entry(env={"OWN": "3"}))
    world.settings("[servers.notes]\npass-env = ['PASSED']\n" + table(read=["~/.gitconfig"]))
    world.pin()
    client = Trying(world).greet()
    env = client.tries("result = dict(os.environ)")
    assert set(env) == {
        "PATH",
        "LANG",
        "HOME",
        "TMPDIR",
        "PYTHONHASHSEED",
        "DO_NOT_TRACK",
        "NO_UPDATE_NOTIFIER",
        "PASSED",
        "OWN",
    }
    assert client.tries("os.chdir(os.environ['HOME']); open('kept', 'w'); result = open('.gitconfig').read()") == "mine"
    client.close()
    assert not (world.home / "kept").exists() and not (world.home / env["TMPDIR"]).exists()
    assert confined(world).tries("result = os.listdir(os.environ['HOME'])") == ["kept"]


def test_a_link_that_the_server_leaves_in_its_home_leads_the_guard_nowhere(world):
    world.write(world.home / ".config/tool/settings", "x")
    (elsewhere := world.folder / "elsewhere").mkdir()
    assert confined(world).tries(f"os.symlink('{elsewhere}', os.path.expanduser('~/.config'))") == "done"
    confined(world, read=["~/.config/tool"])
    assert list(elsewhere.iterdir()) == []


def test_a_grant_of_the_home_leaves_out_what_is_hidden_there(world):
    for name in ("notes/a", ".bashrc", ".ssh/id_rsa", "code/.env"):
        world.write(world.home / name, "x")
    client = confined(world, write=["~"])
    assert client.tries(f"open('{world.home}/notes/a', 'r+'); os.listdir('{world.home}')") == "done"
    for name in (".bashrc", ".ssh/id_rsa", "code/.env", "mcplock/state/audit.jsonl"):
        assert {client.tries(f"open('{world.home}/{name}', '{mode}')") for mode in "ra"} == {"EACCES"}, name
    assert client.tries(f"open('{world.home}/.profile', 'w')") == "EACCES"


def test_a_dotenv_that_is_not_granted_does_not_crash_a_settings_library(world):
    world.write(".env", "TOKEN=1")
    assert confined(world).tries("result = os.path.isfile('.env'), os.path.lexists('.env')") == [False, True]
    assert confined(world, read=[".env"]).tries("result = open('.env').read()") == "TOKEN=1"


@pytest.mark.parametrize(
    ("kind", "grant", "cause"),
    [
        ("read", "absent", "does not exist"),
        ("read", "link-out", "leads through a link"),
        ("read", "link-out/inner", "leads through a link"),
        ("write", "~/link", "leads through a link"),
        ("read", "~/mcplock/state", "mcplock's own files"),
        ("read", "/proc", "other processes"),
        ("write", "mcp-tools.lock", "obeys"),
        ("write", ".git/hooks", "obeys"),
        ("write", ".mcp.json", "obeys"),
        ("sockets", "docs", "is no socket"),
        *(("read", each, "must be a list") for each in ("../x", "", "docs/*", "$HOME", "~other/x", "a\\b")),
        *(("hosts", each, "must be a list") for each in ("https://a.com", "a.com:0", "a.*.com", "127.1", "::1", "a b")),
    ],
)
def test_a_bad_grant_is_an_error_that_names_it(project, kind, grant, cause):
    pinned(project, write=["out"])
    project.write(project.folder / "elsewhere/inner/file", "x")
    project.write(".git/hooks/x", "x")
    for link in (project.root / "link-out", project.home / "link"):
        link.symlink_to(project.folder / "elsewhere")
    project.settings(table(**{"write": ["out"], kind: [grant]}))
    text = project.run("pin", "--allow-widening", expect=2).text
    assert f"`{grant}`" in text and cause in text and not project.started.exists()


def test_a_grant_that_has_become_a_link_is_not_followed(project):
    pinned(project, read=["docs"], write=["out"])
    (project.root / "docs").rename(project.root / "aside")
    (project.root / "docs").symlink_to(project.home)
    assert "`docs` in `read`" in project.run("verify", expect=2).out
    assert "`docs` in `read`" in project.run("doctor", expect=1).out
    client = Trying(project)
    assert client.close() == 2 and "`docs` in `read`" in client.stderr and not project.started.exists()


def test_a_table_on_an_image_a_url_or_an_unwrapped_server_is_no_green(project):
    project.settings(table())
    project.pin()
    assert project.report("verify", "--strict", expect=1).server["reason"] == "unenforced"
    follow(project, project.run("verify"))
    project.run("verify", "--strict", expect=0)
    project.lock.unlink()
    project.configure("notes", {"command": "docker", "args": ["run", "-i", "some/image"]})
    assert "its container engine confines" in project.run("verify", "--offline", expect=2).out
    project.server(transport="http")
    project.pin()
    assert "confines only a local server" in project.run("verify", "--strict", expect=1).out


def test_a_required_sandbox_keeps_a_server_without_one_from_starting(project):
    project.pin()
    project.started.unlink()
    project.administer('require = ["sandbox"]')
    assert "`mcplock sandbox notes`" in project.run("pin", expect=1).out
    assert "`mcplock sandbox notes`" in project.run("diff", "--unconfined").out
    assert not project.started.exists()
    project.configure("notes", entry())
    failed = project.run("verify", expect=1)
    assert "has no sandbox" in failed.out and "`mcplock sandbox notes`" in failed.out
    assert code_of(Trying(project).ask("tools/list")) == GATE_SHUT
    project.run("sandbox", "--yes", expect=0)
    project.pin()
    assert project.report("verify", expect=1).server["reason"] == "unwrapped"
    project.run("wrap", expect=0)
    own = entry("pass", "docs")
    added = project.run("add", "more", "--yes", "--", own["command"], *own["args"], expect=0)
    assert "sandbox: write docs" in added.out
    project.run("verify", "--strict", expect=0)


@pytest.mark.parametrize("call", ["landlock_create_ruleset", "landlock_restrict_self", "seccomp", "capset"])
def test_a_failing_engine_starts_nothing(project, call):
    pinned(project, write=["out"])
    client = Trying(project, machine={"refused": {call: "ENOSYS"}})
    assert client.close() == 2 and "there is no sandbox here" in client.stderr and not project.started.exists()


def test_an_engine_that_only_pretends_is_caught_by_the_probe(project):
    pinned(project, write=["out"])
    client = Trying(project, machine={"refused": {"landlock_restrict_self": ""}})
    assert client.close() == 2 and "a read was not refused" in client.stderr and not project.started.exists()


def test_without_a_sandbox_only_the_user_can_let_it_run_unconfined(project):
    pinned(project, write=["out"])
    project.settings('unconfined = ["notes"]', user=True)
    assert Trying(project).greet().tries("open('docs/page')") == "EACCES"
    project.without_sandbox()
    assert "it ran unconfined" in project.run("verify", "--strict", expect=0).err
    assert "it runs unconfined" in project.run("doctor", expect=0).out
    assert Trying(project).greet().tries("open('docs/page')") == "done"
    project.started.unlink()
    project.administer('require = ["sandbox"]')
    assert "there is no sandbox here" in project.run("verify", expect=2).out
    assert "a sandbox is required" in project.run("doctor", expect=1).out
    project.administer("# none")
    project.settings("", user=True)
    assert 'unconfined = ["notes"]' in project.run("doctor", expect=1).out
    project.settings('unconfined = ["notes"]\n' + table(write=["out"]))
    assert "is for each user to set" in project.run("verify", expect=2).text
    assert not project.started.exists()


def test_the_library_confines_it_too(world, monkeypatch):
    from mcp import StdioServerParameters

    world.settings(table())
    world.write("secret", "x")
    monkeypatch.chdir(world.root)
    monkeypatch.setenv("MCPLOCK_HOME", str(world.state))
    guarded = mcplock.guarded("notes", StdioServerParameters(command=sys.executable, args=[TRYING], env={"OWN": "1"}))
    client = Client(world, [guarded.command, *guarded.args], env=guarded.env).greet()
    assert Trying.tries(client, "open('secret')") == "EACCES"
    assert Trying.tries(client, "result = os.environ['OWN']") == "1"
