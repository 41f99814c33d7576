"""Lock entries as plain tables, the shape that the lock file and the user's state share."""

import re

from mcplock.core.digests import DIGEST, canonical
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.lock import ServerPin, Variant
from mcplock.core.privilege import HINTS, Privilege
from mcplock.core.release import NATIVE_FILES, Release
from mcplock.core.surface import FIELDS, Surface, ToolPin

KeyPath = tuple[str, ...]

_VARIANT_KEYS = {"surface", "launch", "instructions", "templates", "tools", "prompts"}


class DamageError(Exception):
    def __init__(self, path: KeyPath, cause: str) -> None:
        super().__init__(cause)
        self.path = path
        self.cause = cause


def pin_table(pin: ServerPin) -> JsonObject:
    variants = {variant.name: variant_table(variant) for variant in pin.variants[1:]}
    release = pin.release and _release_table(pin.release)
    return variant_table(pin.main) | _unless_empty(signature=pin.signature, release=release, variants=variants)


def signed_message(server: str, pin: ServerPin) -> bytes:
    """What a signature in the lock covers. No layout of the file is part of it."""
    return canonical({"server": server, "entry": pin_table(pin.unsigned)})


def _release_table(release: Release) -> JsonObject:
    table = {"package": release.package, "version": release.version, "tree": release.tree}
    return table | _unless_empty(scripts=sorted(release.scripts))


def variant_table(variant: Variant) -> JsonObject:
    surface = variant.surface
    return {"surface": surface.digest, "launch": sorted(variant.launches)} | _unless_empty(
        instructions=surface.instructions,
        templates=surface.templates,
        tools={name: _tool_table(surface.tools[name]) for name in sorted(surface.tools)},
        prompts=dict(sorted(surface.prompts.items())),
    )


def _tool_table(tool: ToolPin) -> JsonObject:
    tier, hints = tool.privilege
    fields = dict(sorted(tool.fields.items()))
    return {"digest": tool.digest, "tier": tier} | _unless_empty(hints=sorted(hints), fields=fields)


def _unless_empty(**members: Json) -> JsonObject:
    return {key: value for key, value in members.items() if value}


def pin_from(table: Json, path: KeyPath) -> ServerPin:
    main = dict(table_at(table, path))
    variants = table_at(main.pop("variants", {}), (*path, "variants"))
    release = _release_from(main.pop("release"), (*path, "release")) if "release" in main else None
    signature = main.pop("signature", None)
    if signature is not None and not (isinstance(signature, str) and signature):
        raise DamageError((*path, "signature"), "`signature` is empty or is not text")
    return ServerPin.of(
        variant_from(main, path),
        *(variant_from(variant, (*path, "variants", name), name) for name, variant in variants.items()),
    )._replace(release=release, signature=signature)


def _release_from(table: Json, path: KeyPath) -> Release:
    table = table_at(table, path, set(Release._fields))
    package, version, scripts = table.get("package"), table.get("version"), table.get("scripts", [])
    if not isinstance(package, str) or not re.fullmatch(rf"(?:{'|'.join(NATIVE_FILES)}):.+", package):
        raise DamageError((*path, "package"), f"`package` must start with {', '.join(f'{e}:' for e in NATIVE_FILES)}")
    if not isinstance(version, str) or not version:
        raise DamageError((*path, "version"), "`version` is missing or is not text")
    if not isinstance(scripts, list) or not all(isinstance(name, str) and name for name in scripts):
        raise DamageError((*path, "scripts"), "`scripts` is not a list of package names")
    return Release(package, version, _digest_at(table, "tree", path), frozenset(scripts))


def variant_from(table: Json, path: KeyPath, name: str | None = None) -> Variant:
    table = table_at(table, path, _VARIANT_KEYS)
    launches = table.get("launch")
    if not isinstance(launches, list) or not all(map(_is_digest, launches)):
        raise DamageError(path, "`launch` is not a list of digests")
    tools = table_at(table.get("tools", {}), (*path, "tools"))
    prompts = table_at(table.get("prompts", {}), (*path, "prompts"))
    surface = Surface(
        tools={name: _tool_from(tool, (*path, "tools", name)) for name, tool in tools.items()},
        prompts={name: _digest_at(prompts, name, (*path, "prompts")) for name in prompts},
        instructions=_digest_at(table, "instructions", path) if "instructions" in table else None,
        templates=_digest_at(table, "templates", path) if "templates" in table else None,
    )
    if _digest_at(table, "surface", path) != surface.digest:
        raise DamageError(path, "`surface` is not what its tools add up to")
    return Variant(surface, frozenset(launches), name)


def _tool_from(table: Json, path: KeyPath) -> ToolPin:
    table = table_at(table, path, {"digest", "tier", "hints", "fields"})
    tier, hints = table.get("tier"), table.get("hints", [])
    if tier not in ("read", "execute"):
        raise DamageError(path, '`tier` is neither "read" nor "execute"')
    if not isinstance(hints, list) or not all(isinstance(hint, str) and hint in HINTS for hint in hints):
        raise DamageError(path, "`hints` holds an unknown word")
    fields = table_at(table.get("fields", {}), path, set(FIELDS))
    for name in fields:
        _digest_at(fields, name, path)
    return ToolPin(_digest_at(table, "digest", path), Privilege(tier, frozenset(hints)), fields)


def table_at(value: Json, path: KeyPath, known_keys: set[str] | None = None) -> JsonObject:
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
