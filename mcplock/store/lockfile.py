"""`mcp-tools.lock`: sorted, one fact a line, printable ASCII, the same bytes on every machine."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from mcplock.core.errors import LockError, Place, cause_of
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.lock import LOCK_NAME as LOCK_NAME
from mcplock.core.lock import Lock
from mcplock.core.tomltext import toml_fault
from mcplock.store.lock_tables import DamageError, KeyPath, pin_from, pin_table, table_at
from mcplock.system.files import is_present, read_text, replace_file

# The newest that can be read. A lock is written in the oldest version that can hold it.
VERSION = 2

_HEADING = "# Written by `mcplock pin`. Review it like code; `mcplock diff` shows the text behind a digest."
_RESTORE = "restore it from version control (`git checkout -- {file}`), or delete it and run `mcplock pin`"


def read_lock(path: Path, shown: str) -> Lock | None:
    """Read the lock, or None if there is none. A damaged one is an error, never an empty lock."""
    if not is_present(path):
        return None
    return parse_lock(read_text(path, shown, LockError).text, shown)


def write_lock(path: Path, shown: str, lock: Lock) -> None:
    try:
        replace_file(path, render_lock(lock).encode("ascii"))
    except OSError as fault:
        raise unwritable(shown, fault) from None


def unwritable(shown: str, fault: OSError) -> LockError:
    return LockError(
        f"cannot write {shown}: {cause_of(fault)}",
        "the lock is as it was; check its folder and free space, then pin again",
    )


def parse_lock(text: str, shown: str) -> Lock:
    def damaged(line: int, cause: str, remedy: str = _RESTORE) -> LockError:
        return LockError(cause, remedy.format(file=shown.rpartition(":")[2]), at=Place(shown, line))

    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as fault:
        if marker := re.search(r"^(<{7}|={7}|>{7})", text, re.M):
            remedy = "take one side (`git checkout --ours -- {file}`), "
            if re.search(r"^\[servers\..*\.release\]", text, re.M):
                remedy += "and the same for the native files beside it, "
            remedy += "then run `mcplock diff` and `mcplock pin`"
            raise damaged(text.count("\n", 0, marker.start()) + 1, "unresolved merge conflict", remedy) from None
        line, cause = toml_fault(fault, text)
        raise damaged(line, f"not valid TOML: {cause}") from None

    version = document.get("version")
    try:
        if type(version) is not int or version < 1:
            raise DamageError(("version",), "`version` is missing or is not a version number")
        if version > VERSION:
            cause = f"lock version {version} is newer than this mcplock reads ({VERSION})"
            raise damaged(LockLines(text).of(("version",)), cause, "upgrade mcplock")
        servers = table_at(table_at(document, (), {"version", "servers"}).get("servers", {}), ("servers",))
        lock = {server: pin_from(table, ("servers", server)) for server, table in servers.items()}
        if version < (needed := version_for(lock)):
            raise DamageError(("version",), f"what it holds needs `version = {needed}`")
        return lock
    except DamageError as damage:
        raise damaged(LockLines(text).of(damage.path), damage.cause) from None


def version_for(lock: Lock) -> int:
    return 2 if any(pin.release or pin.signature for pin in lock.values()) else 1


def render_lock(lock: Lock) -> str:
    lines = [_HEADING, f"version = {version_for(lock)}"]
    for server in sorted(lock):
        lines += _variant_lines(("servers", server), pin_table(lock[server]))
    return "\n".join(lines) + "\n"


def _variant_lines(path: KeyPath, variant: JsonObject) -> Iterator[str]:
    yield from _table_lines(path, {key: value for key, value in variant.items() if not isinstance(value, dict)})
    if "release" in variant:
        yield from _table_lines((*path, "release"), variant["release"])
    for name, tool in variant.get("tools", {}).items():
        yield from _table_lines((*path, "tools", name), tool)
    if "prompts" in variant:
        yield from _table_lines((*path, "prompts"), variant["prompts"])
    for name, named in variant.get("variants", {}).items():
        yield from _variant_lines((*path, "variants", name), named)


def _table_lines(path: KeyPath, table: JsonObject) -> Iterator[str]:
    def line(keys: KeyPath, value: Json) -> str:
        if keys == ("launch",) and len(value) > 1:
            return "launch = [\n" + "".join(f"    {_quoted(each)},\n" for each in value) + "]"
        written = f"[{', '.join(map(_quoted, value))}]" if isinstance(value, list) else _quoted(value)
        return f"{_dotted(keys)} = {written}"

    yield f"\n[{_dotted(path)}]"
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (line((key, name), inner) for name, inner in value.items())
        else:
            yield line((key,), value)


def _dotted(path: KeyPath) -> str:
    return ".".join(map(_key, path))


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _quoted(text: str) -> str:
    """Quote text as printable ASCII. TOML libraries leave bidi and other invisible characters as they are."""
    escaped = re.sub(
        r'[^ -~]|["\\]|(?<=#)#',
        lambda found: f"\\u{ord(found[0]):04X}" if found[0] <= "\uffff" else f"\\U{ord(found[0]):08X}",
        text,
    )
    return f'"{escaped}"'


class LockLines:
    """Finds the line of a table or key in a lock's text, which neither tomllib nor tomlkit tells."""

    def __init__(self, text: str) -> None:
        self._lines: dict[str, int] = {}
        table = ""
        for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
            if line.startswith("["):
                table = line[1:-1] + "."
                self._lines.setdefault(line[1:-1], number)
            else:
                self._lines.setdefault(table + line.rpartition("=")[0].strip(), number)

    def of(self, path: KeyPath) -> int:
        """The line of the path or, failing that, of the nearest table above it."""
        prefixes = (_dotted(path[:length]) for length in range(len(path), 0, -1))
        return next((self._lines[prefix] for prefix in prefixes if prefix in self._lines), 1)
