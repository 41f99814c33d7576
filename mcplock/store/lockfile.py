"""`mcp-tools.lock`: sorted, one fact a line, printable ASCII, the same bytes on every machine.

The user's state holds entries as the same plain tables.
"""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from mcplock.core.digests import DIGEST, canonical
from mcplock.core.errors import LockError, Place, cause_of, toml_fault
from mcplock.core.escaping import command_line
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.lock import LOCK_NAME as LOCK_NAME
from mcplock.core.lock import Lock, ServerPin, Variant
from mcplock.core.pages import GAINS, PAGE_FIELDS
from mcplock.core.parts import PartPin
from mcplock.core.privilege import HINTS, Privilege
from mcplock.core.release import NATIVE_FILES, Release
from mcplock.core.skills import SKILL_FIELDS
from mcplock.core.surface import FIELDS, Surface, ToolPin
from mcplock.system.files import is_present, read_text, replace_file

# The newest that can be read. A lock is written in the oldest version that can hold it.
VERSION = 3

_HEADING = "# Written by `mcplock pin`. Review it like code; `mcplock diff` shows the text behind a digest."
_RESTORE = "restore it from version control (`git checkout -- {file}`), or delete it and run `mcplock pin`"

KeyPath = tuple[str, ...]

_VARIANT_KEYS = {"surface", "launch", "instructions", "templates", "tools", "prompts", "skills", "pages", "extensions"}
# For each of these tables: its keys, its fields, and how an item of `allows` is spelled.
_PARTS = {
    "skills": ({"allows", "fields", "files"}, SKILL_FIELDS, rf"tool( {DIGEST.pattern}){{1,2}}"),
    "pages": ({"allows", "fields"}, PAGE_FIELDS, rf"({'|'.join(GAINS)}) {DIGEST.pattern}"),
}
_GRANT = rf"(read|write|hosts|sockets) {DIGEST.pattern}"
_ONE_A_LINE = ("launch", "sandbox", "extensions", "allows")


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
    hint = "the lock is as it was; check its folder and free space, then pin again"
    return LockError(f"cannot write {shown}: {cause_of(fault)}", hint)


class ConflictError(LockError):
    """The lock has the markers of a merge."""


def first_marker(text: str) -> int | None:
    """Find the line of the first conflict marker."""
    marker = re.search(r"^(<{7}|={7}|>{7})", text, re.M)
    return text.count("\n", 0, marker.start()) + 1 if marker else None


def merge_hint(lock_name: str) -> str:
    command = command_line("pin", (), () if lock_name == LOCK_NAME else ("--lock", lock_name))
    return f"run `{command}`, which merges the two sides by server, and starts nothing"


def parse_lock(text: str, shown: str, *, spliced: bool = False) -> Lock:
    """Read a lock's text. One that is `spliced` has lines of two locks, so its sums and version need not fit."""

    def damaged(line: int, cause: str, remedy: str = _RESTORE) -> LockError:
        return LockError(cause, remedy.format(file=shown.rpartition(":")[2]), at=Place(shown, line))

    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as fault:
        if marker := first_marker(text):
            raise ConflictError("unresolved merge conflict", merge_hint(shown), at=Place(shown, marker)) from None
        line, cause = toml_fault(fault, text)
        raise damaged(line, f"not valid TOML: {cause}") from None

    version = document.get("version")
    try:
        if type(version) is not int or version < 1:
            raise DamageError(("version",), "`version` is missing or is not a version number")
        if version > VERSION:
            cause = f"lock version {version} is newer than this mcplock reads ({VERSION})"
            raise damaged(LockLines(text).of(("version",)), cause, "upgrade mcplock")
        servers = _table_at(_table_at(document, (), {"version", "servers"}).get("servers", {}), ("servers",))
        lock = {server: pin_from(table, ("servers", server), spliced=spliced) for server, table in servers.items()}
        if version < (needed := _version_for(lock)) and not spliced:
            raise DamageError(("version",), f"what it holds needs `version = {needed}`")
        return lock
    except DamageError as damage:
        raise damaged(LockLines(text).of(damage.path), str(damage)) from None


def _version_for(lock: Lock) -> int:
    surfaces = (variant.surface for pin in lock.values() for variant in pin.variants)
    has_parts = any(surface.skills or surface.pages or surface.extensions for surface in surfaces)
    if has_parts or any(pin.sandbox is not None for pin in lock.values()):
        return 3
    return 2 if any(pin.release or pin.signature for pin in lock.values()) else 1


def render_lock(lock: Lock) -> str:
    lines = [_HEADING, f"version = {_version_for(lock)}"]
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
    for part in _PARTS:
        for uri, table in variant.get(part, {}).items():
            yield from _table_lines((*path, part, uri), table)
    for name, named in variant.get("variants", {}).items():
        yield from _variant_lines((*path, "variants", name), named)


def _table_lines(path: KeyPath, table: JsonObject) -> Iterator[str]:
    def line(keys: KeyPath, value: Json) -> str:
        if keys[0] in _ONE_A_LINE and isinstance(value, list) and len(value) > 1:
            return f"{keys[0]} = [\n" + "".join(f"    {_quoted(each)},\n" for each in value) + "]"
        written = f"[{', '.join(map(_quoted, value))}]" if isinstance(value, list) else _quoted(value)
        return f"{_dotted(keys)} = {written}"

    yield f"\n[{_dotted(path)}]"
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (line((key, name), inner) for name, inner in value.items())
        else:
            yield line((key,), value)


def _dotted(path: KeyPath) -> str:
    return ".".join(key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _quoted(key) for key in path)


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


class DamageError(Exception):
    def __init__(self, path: KeyPath, cause: str) -> None:
        super().__init__(cause)
        self.path = path


def pin_table(pin: ServerPin) -> JsonObject:
    variants = {variant.name: variant_table(variant) for variant in pin.variants[1:]}
    release = None
    if locked := pin.release:
        release = {"package": locked.package, "version": locked.version, "tree": locked.tree}
        release |= _unless_empty(scripts=sorted(locked.scripts))
    table = variant_table(pin.main) | ({} if pin.sandbox is None else {"sandbox": sorted(pin.sandbox)})
    return table | _unless_empty(signature=pin.signature, release=release, variants=variants)


def signed_message(server: str, pin: ServerPin) -> bytes:
    """What a signature in the lock covers. No layout of the file is part of it."""
    return canonical({"server": server, "entry": pin_table(pin.unsigned)})


def variant_table(variant: Variant) -> JsonObject:
    surface = variant.surface
    return {"surface": surface.digest, "launch": sorted(variant.launches)} | _unless_empty(
        instructions=surface.instructions,
        templates=surface.templates,
        tools={name: _tool_table(surface.tools[name]) for name in sorted(surface.tools)},
        prompts=dict(sorted(surface.prompts.items())),
        extensions=sorted(surface.extensions),
        skills={uri: _part_table(surface.skills[uri]) for uri in sorted(surface.skills)},
        pages={uri: _part_table(surface.pages[uri]) for uri in sorted(surface.pages)},
    )


def _part_table(part: PartPin) -> JsonObject:
    fields, files = dict(sorted(part.fields.items())), dict(sorted(part.files.items()))
    return _unless_empty(allows=sorted(part.allows), fields=fields, files=files)


def _tool_table(tool: ToolPin) -> JsonObject:
    tier, hints = tool.privilege
    fields = dict(sorted(tool.fields.items()))
    return {"digest": tool.digest, "tier": tier} | _unless_empty(hints=sorted(hints), fields=fields)


def _unless_empty(**members: Json) -> JsonObject:
    return {key: value for key, value in members.items() if value}


def pin_from(table: Json, path: KeyPath, *, spliced: bool = False) -> ServerPin:
    main = dict(_table_at(table, path))
    variants = _table_at(main.pop("variants", {}), (*path, "variants"))
    release = _release_from(main.pop("release"), (*path, "release")) if "release" in main else None
    signature = main.pop("signature", None)
    if signature is not None and not (isinstance(signature, str) and signature):
        raise DamageError((*path, "signature"), "`signature` is empty or is not text")
    sandbox = _grants_from(main.pop("sandbox"), (*path, "sandbox"), _GRANT) if "sandbox" in main else None
    return ServerPin.of(
        variant_from(main, path, spliced=spliced),
        *(
            variant_from(variant, (*path, "variants", name), name, spliced=spliced)
            for name, variant in variants.items()
        ),
    )._replace(release=release, signature=signature, sandbox=sandbox)


def _grants_from(grants: Json, path: KeyPath, spelled: str) -> frozenset[str]:
    if not isinstance(grants, list) or not all(
        isinstance(each, str) and re.fullmatch(spelled, each) for each in grants
    ):
        raise DamageError(path, f"`{path[-1]}` is not a list of grants, each a kind and a digest")
    return frozenset(grants)


def _release_from(table: Json, path: KeyPath) -> Release:
    table = _table_at(table, path, set(Release._fields))
    package, version, scripts = table.get("package"), table.get("version"), table.get("scripts", [])
    if not isinstance(package, str) or not re.fullmatch(rf"(?:{'|'.join(NATIVE_FILES)}):.+", package):
        raise DamageError((*path, "package"), f"`package` must start with {', '.join(f'{e}:' for e in NATIVE_FILES)}")
    if not isinstance(version, str) or not version:
        raise DamageError((*path, "version"), "`version` is missing or is not text")
    if not isinstance(scripts, list) or not all(isinstance(name, str) and name for name in scripts):
        raise DamageError((*path, "scripts"), "`scripts` is not a list of package names")
    return Release(package, version, _digest_at(table, "tree", path), frozenset(scripts))


def variant_from(table: Json, path: KeyPath, name: str | None = None, *, spliced: bool = False) -> Variant:
    table = _table_at(table, path, _VARIANT_KEYS)
    launches = table.get("launch")
    if not isinstance(launches, list) or not all(map(_is_digest, launches)):
        raise DamageError(path, "`launch` is not a list of digests")
    tools = _table_at(table.get("tools", {}), (*path, "tools"))
    prompts = _table_at(table.get("prompts", {}), (*path, "prompts"))
    extensions = table.get("extensions", [])
    if not isinstance(extensions, list) or not all(isinstance(each, str) for each in extensions):
        raise DamageError((*path, "extensions"), "`extensions` is not a list of names")
    surface = Surface(
        tools={name: _tool_from(tool, (*path, "tools", name)) for name, tool in tools.items()},
        prompts={name: _digest_at(prompts, name, (*path, "prompts")) for name in prompts},
        instructions=_digest_at(table, "instructions", path) if "instructions" in table else None,
        templates=_digest_at(table, "templates", path) if "templates" in table else None,
        skills=_parts_from(table, path, "skills"),
        pages=_parts_from(table, path, "pages"),
        extensions=frozenset(extensions),
    )
    if _digest_at(table, "surface", path) != surface.digest and not spliced:
        raise DamageError(path, "`surface` is not what its tools add up to")
    return Variant(surface, frozenset(launches), name)


def _parts_from(variant: JsonObject, path: KeyPath, part: str) -> dict[str, PartPin]:
    keys, field_names, allowance = _PARTS[part]

    def pin(table: Json, path: KeyPath) -> PartPin:
        table = _table_at(table, path, keys)
        fields = _table_at(table.get("fields", {}), path, set(field_names))
        files = _table_at(table.get("files", {}), path)
        return PartPin(
            {name: _digest_at(fields, name, path) for name in fields},
            _grants_from(table.get("allows", []), (*path, "allows"), allowance),
            {name: _digest_at(files, name, path) for name in files},
        )

    tables = _table_at(variant.get(part, {}), (*path, part))
    return {uri: pin(table, (*path, part, uri)) for uri, table in tables.items()}


def _tool_from(table: Json, path: KeyPath) -> ToolPin:
    table = _table_at(table, path, {"digest", "tier", "hints", "fields"})
    tier, hints = table.get("tier"), table.get("hints", [])
    if tier not in ("read", "execute"):
        raise DamageError(path, '`tier` is neither "read" nor "execute"')
    if not isinstance(hints, list) or not all(isinstance(hint, str) and hint in HINTS for hint in hints):
        raise DamageError(path, "`hints` holds an unknown word")
    fields = _table_at(table.get("fields", {}), path, set(FIELDS))
    for name in fields:
        _digest_at(fields, name, path)
    return ToolPin(_digest_at(table, "digest", path), Privilege(tier, frozenset(hints)), fields)


def _table_at(value: Json, path: KeyPath, known_keys: set[str] | None = None) -> JsonObject:
    if not isinstance(value, dict):
        raise DamageError(path, f"`{'.'.join(path)}` is not a table")
    if known_keys is not None and (unknown := value.keys() - known_keys):
        raise DamageError((*path, min(unknown)), f"unknown key `{min(unknown)}`")
    return value


def _is_digest(value: Json) -> bool:
    return isinstance(value, str) and DIGEST.fullmatch(value) is not None


def _digest_at(table: JsonObject, key: str, path: KeyPath) -> str:
    if not _is_digest(table.get(key)):
        raise DamageError(path, f"`{key}` is missing or is not a digest")
    return str(table[key])
