"""Mends a lock and its native files after a merge with conflicts. Nothing is started."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from mcplock.commands.pin.writing import configured_launches, write_with_files
from mcplock.commands.release_text import version_of
from mcplock.core.errors import LockError, McplockError, Place
from mcplock.core.lock import Lock
from mcplock.core.merging import Merged, merged, sides_of
from mcplock.core.release import NATIVE_FILES, Release, tree_digest, with_lf
from mcplock.project import Project
from mcplock.releases import lock_files
from mcplock.report.terminal import Line, stdout
from mcplock.report.text import done, error_lines, hint, labelled
from mcplock.report.wording import Invocation, count
from mcplock.store.git import stored_as
from mcplock.store.lockfile import first_marker, parse_lock, unwritable
from mcplock.system.files import decode_text, exclusive, read_text

# The sides of a merge under way, and the commits of one that is not, or whose files have been added.
_SOURCES = (":2", ":3", "HEAD", "MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD", "HEAD^1", "HEAD^2", "stash")


def merge_lock(project: Project, invocation: Invocation, *, dry_run: bool) -> int:
    """Merge the two sides, say what is left to do, and return the exit code."""
    launches = configured_launches(project)
    try:
        with exclusive(project.lock_path):
            base, ours, theirs = _sides(project)
            outcome = merged(base, ours, theirs, launches)
            if outcome.disputed and project.configs.problems:
                raise project.configs.problems[0]  # The configs tell which side's release is the one in use.
            with_release = {server: pin for lock in (base, ours, theirs) for server, pin in lock.items() if pin.release}
            files, faults = _native_files(project, outcome.lock, with_release)
            if not dry_run:
                faults += write_with_files(project, with_release, outcome.lock, files, is_changed=True)
    except OSError as fault:
        raise unwritable(project.lock_name, fault) from None
    stdout().show(_lines(outcome, faults, invocation, dry_run=dry_run))
    if outcome.disputed and not dry_run:
        # A launch that one side approved may be tried without a further question.
        approved = {launch for lock in (ours, theirs) for pin in lock.values() for launch in pin.launches}
        is_known = all(launches.get(server, frozenset()) <= approved for server in outcome.disputed)
        review = invocation.command("diff", list(outcome.disputed), *(["--yes"] if is_known else []))
        stdout().show([hint(f"review with `{review}`, then run the command that it ends with")])
    return 2 if faults else int(bool(outcome.disputed))


def _sides(project: Project) -> tuple[Lock, Lock, Lock]:
    """Read the base, our lock and theirs: from git if it has them, since the markers may hide the base."""
    name = project.lock_name
    text = read_text(project.lock_path, name, LockError).text
    if first_marker(text) is None:  # A person has taken one side, and left the native files.
        return {}, parse_lock(text, name), {}
    base, ours, theirs = (stored_as(project.lock_path, stage) for stage in (":1", ":2", ":3"))
    if ours and theirs:
        with contextlib.suppress(LockError):
            return _parsed(base, name) if base else {}, _parsed(ours, name), _parsed(theirs, name)
    sides = sides_of(text)
    try:
        old = parse_lock(sides.base, name, spliced=True) if sides.base else {}
        return old, parse_lock(sides.ours, name, spliced=True), parse_lock(sides.theirs, name, spliced=True)
    except LockError:
        remedy = f"bring the conflict back with `git checkout --merge -- {name}`, or restore the file"
        at = Place(name, first_marker(text) or 1)
        raise LockError("unresolved merge conflict, whose two sides are not whole locks", remedy, at=at) from None


def _parsed(data: bytes, name: str) -> Lock:
    return parse_lock(decode_text(data, name, LockError).text, name)


def _native_files(
    project: Project, lock: Lock, earlier: Lock
) -> tuple[dict[str, lock_files.Files], list[McplockError]]:
    """Find each release's files, by its digest. Returns them, and a fault for each that is nowhere."""
    files, faults = {}, list[McplockError]()
    for server, pin in lock.items():
        if pin.release is None:
            continue
        try:
            files[pin.release.tree] = lock_files.read_files(project.lock_path, project.lock_name, server, pin.release)
        except LockError:
            if found := _search(project.lock_path, [server, *earlier.keys() - lock.keys()], pin.release):
                files[pin.release.tree] = found
            else:
                faults.append(
                    lock_files.unreliable(project.lock_name, server, f"neither side has the files of {server}")
                )
    return files, faults


def _search(lock_path: Path, servers: Iterable[str], release: Release) -> lock_files.Files | None:
    """Look in the folders of these ids. Any source will do, since the digest tells the right files."""
    for server in servers:
        versions = (set(_versions_of(path)) for path in lock_files.paths_of(lock_path, server, release))
        for texts in itertools.product(*versions):
            files = dict(zip(NATIVE_FILES[release.ecosystem], texts, strict=True))
            if tree_digest(files) == release.tree:
                return files
    return None


def _versions_of(path: Path) -> Iterator[str]:
    with contextlib.suppress(LockError):
        yield from sides_of(read_text(path, path.name, LockError).text)[:2]
    for data in filter(None, (stored_as(path, source) for source in _SOURCES)):
        with contextlib.suppress(LockError):
            yield with_lf(decode_text(data, path.name, LockError).text)


def _lines(outcome: Merged, faults: list[McplockError], invocation: Invocation, *, dry_run: bool) -> Iterator[Line]:
    releases = sum(pin.release is not None for pin in outcome.lock.values())
    size = count(len(outcome.lock), "server") + (f", {count(releases, 'release')}" if releases else "")
    yield done(f"{'Would merge' if dry_run else 'Merged'} both sides of {invocation.lock_name} ({size})")
    for server, lost in outcome.disputed.items():
        yield labelled("warning", "yellow", f"both sides changed {server}, so it is not approved until it is reviewed")
        if lost and (kept := outcome.lock[server].release):
            yield [f"  it keeps the release {kept.label}; the other side's, {version_of(lost)}, gives way"]
    for fault in faults:
        yield from error_lines(fault)
