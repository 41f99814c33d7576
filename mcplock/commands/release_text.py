"""What a server starts, for people: its launch with secrets masked, its release, and how that has changed."""

import shlex
from collections.abc import Iterator, Sequence

from mcplock.core.digests import bare
from mcplock.core.jsontext import JsonObject
from mcplock.core.launch import Launch, split_words
from mcplock.core.masking import Secrets, masked_url, masked_words
from mcplock.core.packages import package_of
from mcplock.core.release import Release, Tree
from mcplock.core.release_changes import PackageChange, ReleaseChange
from mcplock.report.terminal import Line, Styled, wrapped
from mcplock.report.text import MARKS
from mcplock.report.wording import count

_INDENT = " " * 6


def launch_words(launch: Launch, secrets: Secrets) -> list[str]:
    """Give the command line or the URL."""
    return [secrets.mask(word) for word in ([masked_url(launch.url)] if launch.remote else masked_words(launch.words))]


def shown_launch(words: Sequence[str]) -> str:
    return " ".join(shlex.quote(word) if not word or " " in word else word for word in words)


def variable_names(launch: Launch) -> list[str]:
    from_file = [f"all of {launch.env_file}"] if launch.env_file else []
    return [*sorted({*launch.env, *launch.forwarded, *launch.headers, *launch.header_variables}), *from_file]


def launch_facts(launch: Launch, secrets: Secrets) -> list[tuple[str, str]]:
    """Describe a launch, as labels with their texts."""
    facts = [
        ("url" if launch.remote else "runs", shown_launch(launch_words(launch, secrets))),
        ("in", masked_words(["", launch.cwd])[1] if launch.cwd else ""),
        ("sends" if launch.remote else "env", ", ".join(variable_names(launch))),
        ("helper", shown_launch(masked_words(split_words(launch.headers_helper or "")))),
    ]
    return [(label, text) for label, text in facts if text]


def tree_summary(tree: Tree) -> str:
    release = tree.release
    if release.partial:
        return f"{release.label}; partial: only that file is locked, not what it imports"
    return f"{release.label}, {count(len(tree.packages), 'package')}" if tree.files else _named(release)


def tree_json(release: Release, tree: Tree | None) -> JsonObject:
    """Describe a release for JSON. Without the native files, what only they say is null."""
    return release.as_json() | {
        "packages": len(tree.packages) if tree else None,
        "scriptsOff": sorted(tree.scripts_off) if tree else None,
    }


def scripts_summary(tree: Tree) -> str:
    kinds = {"allowed": tree.release.scripts, "off": tree.scripts_off}
    parts = [f"{kind} for {', '.join(sorted(names))}" for kind, names in kinds.items() if names]
    return f"install scripts: {'; '.join(parts)}" if parts else ""


def version_of(release: Release) -> str:
    """Give the version, with the digest for an image, whose tag does not say which bytes."""
    return f"{release.version} ({bare(release.tree)[:12]})" if release.ecosystem == "oci" else release.version


def _named(release: Release) -> str:
    return f"{release.package} {version_of(release)}"


def version_move(change: ReleaseChange) -> str:
    old, new = change.old, change.new
    if new is None:
        return f"{old.label if old else 'it'} is no longer locked"
    if old is None:
        return f"{_named(new)} is newly locked" + ("; partial: not what it imports" if new.partial else "")
    if old.package != new.package:
        return f"{_named(old)} -> {_named(new)}"
    return _named(new) if _named(old) == _named(new) else f"{_named(old)} -> {version_of(new)}"


def dependency_counts(change: ReleaseChange) -> str:
    kinds = {"added": change.added, "removed": change.removed, "moved": change.moved}
    parts = [f"{len(changes):,} {kind}" for kind, changes in kinds.items() if changes]
    return f"dependencies: {', '.join(parts)}" if parts else ""


def release_lines(change: ReleaseChange, width: int, *, stat: bool) -> Iterator[Line]:
    """Show how a release changed. What can run code or hide a swap comes last, where it is not scrolled away."""
    summary = version_move(change)
    if counts := dependency_counts(change):
        summary += f"; {counts}"
    yield release_line(summary)
    if not stat and change.added:
        names = ", ".join(f"{each.name} {_versions(each.new)}" for each in change.added)
        yield from wrapped([Styled(names, "dim")], width, [_INDENT])
    yield from alarm_lines(change)


def release_line(text: str) -> Line:
    return ["  ", Styled("release:", "bold"), " ", text]


def alarm_lines(change: ReleaseChange) -> Iterator[Line]:
    return (["    ", Styled("!", "bold red"), " ", alarm] for alarm in _alarms(change))


def dependency_lines(change: ReleaseChange, width: int, *, in_full: bool) -> Iterator[Line]:
    """Name the dependencies that are added, and count the rest; or list them all."""
    if not change.dependency_count:
        return
    label: Line = ["  ", Styled("dependencies:", "bold"), " "]
    if in_full:
        yield [*label, dependency_counts(change).partition(" ")[2]]
        yield from _dependency_lines(change)
        return
    names = ", ".join(each.name for each in change.added)
    parts = [f"{len(change.added):,} added ({names})"] if names else []
    parts += [f"{len(each):,} {kind}" for kind, each in (("removed", change.removed), ("moved", change.moved)) if each]
    yield from wrapped([", ".join(parts)], width, label, [_INDENT])


def _alarms(change: ReleaseChange) -> Iterator[str]:
    if not (change.new and _is_moving_tag(change.new)):
        yield from (f"{package} keeps its version, and has other bytes" for package in change.rehashed)
    if change.is_unexplained:
        yield "its packages are the same, and its native files are not: compare those too"
    allowed = change.new.scripts if change.new else frozenset()
    newly_allowed = allowed - (change.old.scripts if change.old else frozenset())
    for name in sorted({*change.new_scripts, *newly_allowed}):
        what = "a new install script" if name in change.new_scripts else "an install script"
        yield f"{name} has {what}, which {'is allowed to run' if name in allowed else 'is not run'}"


def _is_moving_tag(release: Release) -> bool:
    """Whether it is a tag such as `latest`, for which other bytes are the usual upgrade."""
    return release.ecosystem == "oci" and package_of("oci", f"image:{release.version}", 0).floating


def _dependency_lines(change: ReleaseChange) -> Iterator[Line]:
    def line(mark: str, each: PackageChange, versions: str) -> Line:
        return ["    ", MARKS[mark], f" {each.name} ", Styled(versions, "dim")]

    yield from (line("added", each, _versions(each.new)) for each in change.added)
    yield from (line("removed", each, _versions(each.old)) for each in change.removed)
    for each in change.moved:
        kept = _versions(change.kept.get(each.name, ()))
        if each.old and each.new:
            yield line("modified", each, f"{_versions(each.old)} -> {_versions(each.new)}")
        elif each.new:
            yield line("added", each, f"{_versions(each.new)}, as another copy beside {kept}")
        else:
            yield line("removed", each, f"{_versions(each.old)}; its copy of {kept} stays")


def _versions(versions: Sequence[str]) -> str:
    return " and ".join(versions)
