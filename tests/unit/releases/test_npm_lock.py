"""The reader of npm's files, the forms that are made of them, and what a launch asks of npm."""

import json
from pathlib import Path

import pytest
from support.world import WINDOWS

from mcplock.core import launcher_flags
from mcplock.core.launch import Target
from mcplock.core.launchers import parse
from mcplock.core.release import LockedPackage, NotLockableError, Release, TreeError
from mcplock.releases.managers import manager_for, tree_of
from mcplock.releases.npm import lock_edits
from mcplock.releases.npm.launch import npm_launch
from mcplock.releases.npm.lock import LOCK, MANIFEST, entries_in, locked_packages

HASH, OTHER = (f"sha512-{letter * 86}==" for letter in "BC")
RELEASE = Release("npm:srv", "1.0.0", "")
SRV, DEP = "node_modules/srv", "node_modules/dep"
INNER = f"{SRV}/node_modules/inner"
BUNDLED = {"version": "2.0.0", "inBundle": True}


def entry(**more):
    return {key: value for key, value in {"version": "1.0.0", "integrity": HASH, **more}.items() if value is not None}


def files(entries=(), requests=None):
    usual = {SRV: entry(bin={"srv": "a.js"}, dependencies={"dep": "^1"}), DEP: entry()}
    return lock_edits.native_files(requests or {"srv": "*"}, usual | dict(entries))


def refusal(files, release=RELEASE):
    with pytest.raises(TreeError) as caught:
        locked_packages(release, files)
    return f"{caught.value.file} {caught.value.cause}"


def manager(command, **target):
    return manager_for(Target(argv=tuple(command.split()), **target), Path())


def test_aliases_and_bundles_are_reported_as_what_they_are():
    entries = {
        SRV: entry(dependencies={"dep": "npm:@a/real@^1", "inner": "2"}, bundleDependencies=["inner"]),
        DEP: entry(name="@a/real", integrity=OTHER, hasInstallScript=True),
        INNER: BUNDLED | {"dependencies": {"beside": "*", "unpacked": "*"}, "hasInstallScript": True},
        f"{SRV}/node_modules/beside": BUNDLED,
    }
    assert locked_packages(RELEASE, files(entries)) == {
        LockedPackage("srv", "1.0.0", frozenset({HASH})),
        LockedPackage("@a/real", "1.0.0", frozenset({OTHER}), True),
        LockedPackage("inner", "2.0.0"),
        LockedPackage("beside", "2.0.0"),
    }


WEAK = [None, "", "sha1-" + "B" * 27 + "=", "sha256-" + "B" * 43 + "=", "sha512-", f"{HASH} {OTHER}", HASH + "\n"]
OUTSIDE = [
    "git+ssh://h/a.git",
    "github:a/b",
    "a/b",
    "git@h:a",
    "https://h/a.tgz",
    "file:../a",
    "../a",
    ".",
    "~/a",
    "a.tgz",
    "A.TAR.GZ",
    "C:\\a",
    "link:a",
    "workspace:*",
    "npm:a@file:b",
    "npm:a/b",
    "npm:a.tgz",
    "npm:a@npm:b",
    "npm:",
]
LOCATIONS = [
    "../a",
    "a",
    "/a",
    "node_modules",
    "node_modules/",
    "node_modules/..",
    "node_modules/../a",
    "node_modules/.bin",
    "node_modules/@a",
    "node_modules/@a/..",
    "node_modules/a/b",
    "node_modules/a\\..\\b",
    "node_modules/dep.",
    "node_modules/absent/node_modules/a",
    "node_modules/node_modules",
    "node_modules/C:a",
    "node_modules/dep/../../a",
]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        *[({DEP: entry(integrity=weak)}, "SHA-512") for weak in WEAK],
        *[({DEP: entry(**{key: True})}, f"`{key}`") for key in ("link", "hasShrinkwrap", "_hasShrinkwrap", "dev")],
        *[({DEP: entry(**{key: "https://h"})}, f"`{key}`") for key in ("resolved", "_resolved", "scripts")],
        *[({DEP: entry(optionalDependencies={"a": request})}, "outside the registry") for request in [*OUTSIDE, 1]],
        *[({location: entry()}, "not a package's folder") for location in LOCATIONS],
        *[({DEP: entry(version=bad)}, "plain name") for bad in (None, "latest", "^1.0.0", "1.0.0-a.tgz", "file:a")],
        *[({DEP: entry(name=bad)}, "plain name") for bad in ("a/b", "a.tgz", "a@https://h", "-a", "\u0430")],
        *[({DEP: entry(bin=bad)}, "executable") for bad in ({"../a": "a"}, {"a": "../a"}, {"a": "/a"}, {"a": 1})],
        *[({DEP: entry(**{key: [1]})}, "wrong type") for key in ("os", "bundleDependencies", "dependencies", "name")],
        ({DEP: entry(peerDependencies={"../a": "1"})}, "outside the registry"),
        ({DEP: []}, "not an object"),
        ({"node_modules/DEP": entry()}, "one folder"),
        ({DEP: entry(dependencies={"absent": "1"})}, "no entry"),
        ({SRV: entry(name="other")}, "does not hold the `srv`"),
        ({SRV: entry(version="1.0.1")}, "another package or version"),
        ({DEP: BUNDLED}, "`inBundle`"),
        ({INNER: BUNDLED}, "`inBundle`"),
        ({SRV: entry(bundleDependencies=["other"]), INNER: BUNDLED}, "`inBundle`"),
        ({SRV: entry(bundleDependencies=["inner"]), INNER: entry()}, "`inBundle`"),
        ({SRV: BUNDLED | {"version": "1.0.0", "bundleDependencies": ["inner"]}, INNER: BUNDLED}, "`inBundle`"),
    ],
)
def test_an_entry_that_cannot_be_relied_on_is_refused(entries, cause):
    assert cause in refusal(files(entries))


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        (MANIFEST, '"private"', '"scripts": {}, "private"', "and no more"),
        (MANIFEST, '"private"', '"overrides": {}, "private"', "and no more"),
        (MANIFEST, '"*"', '"npm:other@1"', "not a registry's"),
        (MANIFEST, '"*"', '"^1"', "not made for"),
        (MANIFEST, '"private"', '"name": "server", "private"', "repeated key"),
        (LOCK, '"version"', '"versio\\u006e": "", "version"', "repeated key"),
        (LOCK, '"requires"', '"dependencies": {}, "requires"', "version 3"),
        (LOCK, '"lockfileVersion": 3', '"lockfileVersion": 1', "version 3"),
        (LOCK, '"": {', '"": {"workspaces": ["a"],', "not made for"),
        (LOCK, '"version"', '"license": NaN, "version"', "not JSON"),
        pytest.param(LOCK, "{", "[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_a_file_that_cannot_be_relied_on_is_refused(file, old, new, cause):
    texts = files()
    assert cause in refusal(texts | {file: texts[file].replace(old, new, 1)})


def test_the_files_must_hold_what_is_asked_for():
    assert "does not hold the `srv`" in refusal(files(requests={"srv": "=v1.0.1"}))
    assert "does not hold the `more`" in refusal(files(requests={"srv": "*", "more": "*"}))
    assert "another package" in refusal(files(), RELEASE._replace(package="npm:dep"))
    assert refusal({MANIFEST: files()[MANIFEST]}) == f"{LOCK} is missing"


def test_npm_is_left_nothing_to_resolve_and_nothing_unhashed():
    needs = {
        "dependencies": {"dep": "latest"},
        "optionalDependencies": {"absent": "1"},
        "bundleDependencies": ["inner"],
    }
    entries = {SRV: entry(**needs), INNER: BUNDLED, DEP: entry(peerDependencies={"srv": "9"})}
    made = lock_edits.installable_files(entries_in(files(entries, {"srv": "next", "dep": "^1"})))
    assert json.loads(made[MANIFEST])["dependencies"] == {"srv": "*", "dep": "^1"}
    assert entries_in(made)[SRV] == entry(dependencies={"dep": "*"}, bundleDependencies=["inner"])
    assert entries_in(made)[DEP] == entry(dependencies={"srv": "*"})
    assert entries_in(made)[INNER]["integrity"] == f"sha512-{'A' * 86}=="


def test_what_is_committed_has_no_address_and_only_the_strong_hash():
    written = entry(integrity=f"sha1-x {HASH}", resolved="https://h", funding="https://h", deprecated="x", dev=True)
    assert lock_edits.tidied({DEP: written, SRV: {"optional": True}}) == {DEP: entry()}


@pytest.mark.parametrize(
    ("listed", "suits"),
    [([], True), ("linux", True), (["any"], True), (["!win32"], True), (["!linux"], False), (["aix", "!x"], False)],
)
def test_platforms_are_read_as_npm_reads_them(listed, suits):
    assert lock_edits.suits({"os": listed}, "linux", "x64") == suits


@pytest.mark.parametrize(
    ("locked", "command", "admitted"),
    [
        *[("*", f"npx srv{each}", True) for each in ("", "@latest", "@1.0.0", "@=1.0.0", "@v1.0.0", "@*")],
        *[("*", f"npx srv{each}", False) for each in ("@1.0.1", "@^1", "@next", "@1.0.0-rc.1")],
        *[("^1", f"npx srv{each}", True) for each in ("", "@^1", "@1.0.0")],
        ("next", "bunx srv@next", True),
        ("*", "pnpm dlx --package srv srv", True),
        ("*", "pnpm dlx --package srv other", False),
        ("*", "npx dep", False),
        ("*", "npx srv@npm:dep", False),
        ("*", "npx -p srv -p dep srv", False),
    ],
)
def test_a_launch_admits_only_what_it_could_have_locked(locked, command, admitted):
    assert manager(command).admits(tree_of(RELEASE, files(requests={"srv": locked}))) == admitted


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("npx -y --silent --no-audit --prefer-offline srv --registry x", ()),
        ("npx --registry http://h --offline --yes=true srv", ("--registry=http://h", "--offline")),
        ("npm exec srv --userconfig=a -- b", ("--userconfig=a",)),
        *[(f"{each} srv", ()) for each in ("bunx -y", "bun x", "pnpx -s", "pnpm dlx --allow-build a", "yarn dlx -q")],
    ],
)
def test_registry_flags_are_handed_to_npm(command, flags):
    assert npm_launch(parse(command.split())).flags == flags


@pytest.mark.parametrize(
    ("command", "why"),
    [
        *[
            (f"npx {each}", "not a registry")
            for each in ("./a", "a.tgz", "https://h/a.tgz", "a@.", "a@b.tgz", "-p a -p ./b c")
        ],
        *[(f"npx {flag}=secret a", f"`{flag}`") for flag in ("--tag", "--before", "--prefix", "--omit", "--yes", "-w")],
        *[(f"npx {flag} a", f"`{flag}`") for flag in ("--no", "--no-install", "--legacy-peer-deps", "--force", "-g")],
        ("bunx --bun a", "with Bun"),
        ("pnpm --dir secret dlx a", "`--dir`"),
        ("npx -p a@1 -p a@2 a", "twice"),
    ],
)
def test_a_launch_whose_effect_is_not_reproduced_is_not_locked(command, why):
    with pytest.raises(NotLockableError) as caught:
        manager(command)
    assert why in caught.value.why and "secret" not in caught.value.why


def test_every_flag_of_npx_is_understood_or_named():
    for flag in launcher_flags.NPX.valued.split():
        try:
            launch = npm_launch(parse(["npx", f"{flag}=srv", "srv"]))
        except NotLockableError as error:
            assert f"`{flag}`" in error.why
        else:
            assert launch.requests == {"srv": "*"}


@pytest.mark.parametrize(
    ("bins", "chosen"),
    [({"a": "x"}, "a"), ({"a": "x", "b": "x"}, "a"), ({"a": "x", "srv": "y"}, "srv"), ({"a": "x", "b": "y"}, None)],
)
def test_the_executable_is_chosen_as_npx_does(bins, chosen):
    assert npm_launch(parse(["npx", "@a/srv"])).executable_in({"node_modules/@a/srv": {"bin": bins}}) == chosen


def test_the_install_comes_first_on_path(tmp_path):
    name, bins = "Path" if WINDOWS else "PATH", tmp_path / "node_modules" / ".bin"
    tree = tree_of(RELEASE, files())
    target = manager("npx -y srv a", env={name: "mine", "A": "b"}).locked_target(tree, tmp_path)
    assert target.argv == (str(bins / ("srv.cmd" if WINDOWS else "srv")), "a")
    assert target.env[name].split(";" if WINDOWS else ":")[:2] == [str(bins), "mine"]
    assert (target.env["A"], target.cwd) == ("b", None)
