"""Lock entries as plain tables, the shape that the lock file and the user's state share."""

from mcplock.core.digests import DIGEST
from mcplock.core.entry import Entry, Form
from mcplock.core.jsontext import Json, JsonObject
from mcplock.core.privilege import HINTS, Privilege
from mcplock.core.surface import FIELDS, Surface, ToolPin

KeyPath = tuple[str, ...]

_FORM_KEYS = {"surface", "launch", "instructions", "templates", "tools", "prompts"}


class DamageError(Exception):
    def __init__(self, path: KeyPath, cause: str) -> None:
        super().__init__(cause)
        self.path = path
        self.cause = cause


def entry_table(entry: Entry) -> JsonObject:
    variants = {form.variant: form_table(form) for form in entry.forms[1:]}
    return form_table(entry.main) | ({"variants": variants} if variants else {})


def form_table(form: Form) -> JsonObject:
    surface = form.surface
    optional = {
        "instructions": surface.instructions,
        "templates": surface.templates,
        "tools": {name: _tool_table(surface.tools[name]) for name in sorted(surface.tools)},
        "prompts": dict(sorted(surface.prompts.items())),
    }
    return {"surface": surface.digest, "launch": sorted(form.launches)} | {k: v for k, v in optional.items() if v}


def _tool_table(tool: ToolPin) -> JsonObject:
    tier, hints = tool.privilege
    optional = {"hints": sorted(hints), "fields": dict(sorted(tool.fields.items()))}
    return {"digest": tool.digest, "tier": tier} | {key: value for key, value in optional.items() if value}


def entry_from(table: Json, path: KeyPath) -> Entry:
    main = dict(table_at(table, path))
    variants = table_at(main.pop("variants", {}), (*path, "variants"))
    return Entry.of(
        form_from(main, path), *(form_from(form, (*path, "variants", name), name) for name, form in variants.items())
    )


def form_from(table: Json, path: KeyPath, variant: str | None = None) -> Form:
    table = table_at(table, path, _FORM_KEYS)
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
    return Form(surface, frozenset(launches), variant)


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
