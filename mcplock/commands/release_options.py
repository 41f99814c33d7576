"""What `pin` and `diff` share about releases: their flags, and asking about install scripts."""

from collections.abc import Collection
from datetime import UTC, datetime

from mcplock.commands.common import confirm
from mcplock.commands.options import ReadOptions, option, switch
from mcplock.core.errors import UsageError
from mcplock.releases.options import ReleaseOptions
from mcplock.report.terminal import stderr


class ResolveOptions(ReadOptions):
    release: bool = switch("--release", "Lock the code behind each launch too: the package and all its dependencies.")
    upgrade: bool = switch("--upgrade", "Take the newest release that the config admits.")
    allow_scripts: list[str] | None = option(
        "--allow-scripts", "Let this package's install script run. Repeatable.", "PACKAGE"
    )
    as_of: str | None = option("--as-of", "Resolve the release as it stood on this day, such as 2026-03-01.", "DATE")


def releases_of(options: ResolveOptions, usual: ReleaseOptions) -> ReleaseOptions:
    return usual._replace(
        resolves=True,
        lock=options.release or options.as_of is not None or None,
        upgrade=options.upgrade,
        as_of=None if options.as_of is None else _moment(options.as_of),
        scripts=frozenset(name for names in options.allow_scripts or () for name in names.replace(",", " ").split()),
    )


def release_flags(options: ResolveOptions) -> list[str]:
    """Repeat the flags that a suggested command needs to come to the same release."""
    flags = [flag for flag, given in (("--release", options.release), ("--upgrade", options.upgrade)) if given]
    if options.as_of is not None:
        flags += ["--as-of", options.as_of]
    return flags + script_flags(options.allow_scripts or ())


def script_flags(packages: Collection[str]) -> list[str]:
    return [word for name in packages for word in ("--allow-scripts", name)]


def _moment(text: str) -> datetime:
    """Read a date or a time. A day means its end, in UTC."""
    try:
        moment = datetime.fromisoformat(f"{text}T23:59:59" if len(text) <= len("2026-03-01") else text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError("--as-of was not given a date", "write it as 2026-03-01 or 2026-03-01T12:00Z") from None


def ask_scripts(server: str, packages: Collection[str]) -> frozenset[str]:
    if packages:
        warning = f"{server} has install scripts. It may fail without them, and what they download is not locked."
        stderr().show([[warning]])
    return frozenset(name for name in sorted(packages) if confirm(f"Run the install script of {name}?"))
