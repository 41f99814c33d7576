"""The time as mcplock's records give it, and this machine's time zone as a server would find it."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

# Not TZDIR or PYTHONTZPATH: a config could point those at files with any name.
_DATABASES = ("/usr/share/zoneinfo", "/usr/lib/zoneinfo", "/usr/share/lib/zoneinfo", "/etc/zoneinfo")
_NAME = re.compile(r"[A-Z][\w+-]{0,31}(/[A-Z][\w+-]{0,31}){0,2}", re.A)


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def local_zones(environ: Mapping[str, str] = os.environ, etc: Path = Path("/etc")) -> tuple[str, ...]:
    """List the zone's names, of which links give it several. Only IANA's, since a config can set TZ to any text."""
    # Not tzlocal, which gives one name and takes 28 ms.
    setting = environ.get("TZ", "").removeprefix(":")
    named = _names_of(setting) if os.path.isabs(setting) else [setting]
    return _real(named) or _real(_system_names(etc))


def _system_names(etc: Path) -> Iterator[str]:
    yield from _names_of(str(etc / "localtime"))
    with contextlib.suppress(OSError):
        yield (etc / "timezone").read_text("ascii", "replace").strip()


def _names_of(path: str) -> Iterator[str]:
    paths = [path, os.path.realpath(path)]
    with contextlib.suppress(OSError):
        paths.append(os.readlink(path))
    return (re.sub(r".*/zoneinfo[^/]*/(posix/|right/)?", "", each) for each in paths)


def _real(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in dict.fromkeys(names) if _NAME.fullmatch(name) and _is_in_database(name))


def _is_in_database(name: str) -> bool:
    if any(os.path.isfile(os.path.join(folder, name)) for folder in _DATABASES):
        return True
    from importlib.util import find_spec

    package = find_spec("tzdata")  # Where the system has no database, Python's servers use this one.
    return bool(package and package.origin and Path(package.origin).with_name("zoneinfo").joinpath(name).is_file())
