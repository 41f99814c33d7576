"""The edits that put the guard into one declaration of a config, and take it out again."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from mcplock.commands.wrap.obstacles import leaves_project
from mcplock.config import guard_command
from mcplock.config.clients import codex, wrapped
from mcplock.config.clients.declarations import Config, RawDeclaration
from mcplock.config.clients.launch_keys import TYPE_KEYS, URL_KEYS, DeclarationFault, flattened
from mcplock.config.clients.wrapped import HERE, REMOTE_KEYS, REMOTE_VARIABLE, name_behind_guard
from mcplock.config.environment import NETWORK_VARIABLES, own_name, restored
from mcplock.config.guard_command import GuardCommand
from mcplock.config.resolve import credential_variables
from mcplock.config.syntax.document import Syntax, parse_fragment
from mcplock.config.syntax.editing import Editor, Splice, newline_of, spliced
from mcplock.config.syntax.spans import Span
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Launch
from mcplock.system.folders import XDG_VARIABLES

EDIT_BY_HAND = (
    "write the entry in one piece, with a plain `command` and `args`, or edit it by hand: "
    "a guarded one runs `mcplock guard ID -- COMMAND` or `mcplock guard ID --url URL`"
)
_TABLE = r"""["']?mcp_servers["']?[ \t]*\.[ \t]*["']?"""


class DeclarationEditor:
    def __init__(self, config: Config, server: RawDeclaration) -> None:
        document, self._id = config.document, server.id
        self._dialect, self._syntax = config.dialect, document.syntax
        self._newline = newline_of(document.text)
        self._editor = Editor(document.text, document.syntax, self._newline)
        nested = next((key for key in ("transport", "command") if isinstance(server.table.get(key), dict)), None)
        # The table that holds the launch, and its place in the text.
        self._table: JsonObject = server.table[nested] if nested else server.table
        self._span = document.span.at((*server.path, nested) if nested else server.path)
        self._command_key = "path" if nested == "command" else config.dialect.command_key
        self._words = wrapped.command_words(flattened(server.table), config.dialect)
        self.guard = guard_command.parse(self._words)
        # In Codex, a remote server's guard has an entry of another name. Older ones stand under the server's own.
        self._guard_name = server.id + config.client.guard_suffix
        renames = config.renamed(server) if self.guard else config.client.guard_suffix
        self._stand_in = _StandInEditor(config, server, self._editor, self._newline) if renames else None
        self._added_to_stand_in = config.added_to_stand_in(server)

    def wrap(self, launch: Launch, guard_words: Sequence[str]) -> list[Splice]:
        """Put the guard in front of the server. `guard_words` come from `guard_command.build`."""
        if launch.remote:
            original = self._fragment_text()
            variables = self._remote_variables(guard_words[0])
            edit = self._replace_all(self._wrapped_remote(original, original, guard_words, variables))
            return [self._stand_in.add(wrapped.shown_url(launch.url)), edit] if self._stand_in else [edit]
        editor, command = self._editor, self._child(self._command_key)
        program, *own = map(editor.written, guard_words)
        own[-1:-1], carrying = self._moved_cwd(guard_words)
        carrying += self._renamed(lambda name: name_behind_guard(name, self._dialect, guard_words[0]))
        if isinstance(self._table[self._command_key], list):
            return [editor.prepend(command, [program, *own]), *carrying]
        moved = editor.source(command)
        if "args" not in self._table:
            args = editor.add_after(self._span, self._command_key, "args", f"[{', '.join([*own, moved])}]")
        elif isinstance(self._table["args"], list):
            args = editor.prepend(self._child("args"), own, [moved])
        else:
            raise DeclarationFault("args", "has an `args` that is not a list", "remove it")
        return [Splice(command.start, command.end, program), args, *carrying]

    def _moved_cwd(self, guard_words: Sequence[Json]) -> tuple[list[str], list[Splice]]:
        """The words to add to the guard's, and the edit to `cwd`. A guard with absolute paths can start anywhere."""
        cwd, paths = self._table.get("cwd"), (str(path) for flag, path in pairwise(guard_words) if flag == "--config")
        if not self._dialect.moves_cwd or not isinstance(cwd, str) or not leaves_project(cwd):
            return [], []
        if os.path.isabs(next(paths, os.sep)):
            return [], []
        editor, span = self._editor, self._child("cwd")
        return [editor.written("--cwd"), editor.source(span)], [Splice(span.start, span.end, editor.written(HERE))]

    def _restored_cwd(self, guard: GuardCommand) -> list[Splice]:
        own = self._words[: guard.own_word_count]
        if "--cwd" not in own:
            return []
        span = self._child("cwd")
        items = self._child(self._command_key if isinstance(self._table[self._command_key], list) else "args").children
        moved = items[own.index("--cwd") + 1 - (len(self._words) - len(items))]
        return [Splice(span.start, span.end, self._editor.source(moved))]

    def _renamed(self, rename: Callable[[str], str]) -> list[Splice]:
        """Renames the variables that the text itself holds, which one from a YAML alias is not."""
        key = self._dialect.env_key if self._dialect.env_key in self._table else "env"
        env, table = as_object(self._table.get(key)), self._span.children.get(key)
        splices = []
        for name, member in table.children.items() if table else ():
            if isinstance(name, str) and env.get(name) is not None and rename(name) not in env:
                at = self._editor.text.rfind(name, member.key_start, member.start)
                splices += [Splice(at, at + len(name), rename(name))] if at >= 0 else []
        return splices

    def unwrap(self, guard: GuardCommand) -> list[Splice]:
        if not guard.server_command:
            return [self._unwrap_remote(guard), *(self._stand_in.remove() if self._stand_in else ())]
        return [*self._unwrap_command(guard), *self._restored_cwd(guard), *self._renamed(own_name)]

    def _unwrap_command(self, guard: GuardCommand) -> list[Splice]:
        editor, command, count = self._editor, self._child(self._command_key), guard.own_word_count
        if self._words[count:] != guard.server_command:
            raise DeclarationFault(self._command_key, "has the guard's arguments inside its command", EDIT_BY_HAND)
        if isinstance(self._table[self._command_key], list):
            return [editor.drop_first(command, count)]
        args = self._child("args")
        moved = args.children[count - 1]
        restored = Splice(command.start, command.end, editor.source(moved))
        if args.bracketed and moved.end + 1 == args.end:  # `wrap` added the key.
            return [restored, *editor.cut(self._span, "args")]
        return [restored, editor.drop_first(args, count)]

    def _child(self, key: str) -> Span:
        if key not in self._span.children:
            raise DeclarationFault("", f"does not itself hold `{key}`", EDIT_BY_HAND)
        return self._span.children[key]

    def _indent(self) -> str:
        """A YAML block parses alone only if its first line is indented like the others."""
        if self._syntax != "yaml" or self._span.bracketed:
            return ""
        return " " * (self._span.start - self._editor.text.rfind("\n", 0, self._span.start) - 1)

    def _fragment_text(self) -> str:
        text = self._indent() + self._editor.source(self._span)
        if not _is_one_piece(text, self._syntax, self._table):
            raise DeclarationFault("", "is not written in one piece", EDIT_BY_HAND)
        return text

    def _replace_all(self, fragment: str) -> Splice:
        return Splice(self._span.start, self._span.end, fragment[len(self._indent()) :])

    def _edited(self, text: str, edit: Callable[[Editor, Span], list[Splice]]) -> str:
        fragment = parse_fragment(text, self._syntax)
        editor = Editor(fragment.lead + text, self._syntax, self._newline)
        return spliced(editor.text, edit(editor, fragment.span))[len(fragment.lead) :]

    def _rewritten(self, text: str, key: str, members: JsonObject, drop: Sequence[str], kind: str | None) -> str:
        """The fragment with `members` in place of `key`, without the keys in `drop`, and of this `type`."""
        table = parse_fragment(text, self._syntax).table
        for dropped in (name for name in table if name in drop and name != key):
            text = self._edited(text, lambda editor, span, name=dropped: editor.cut(span, name))  # type: ignore[misc]
        for name in (name for name in TYPE_KEYS if kind and table.get(name)):
            text = self._edited(text, lambda editor, span, name=name: [editor.replace(span, name, {name: kind})])  # type: ignore[misc]
        return self._edited(text, lambda editor, span: [editor.replace(span, key, members)])

    def _launch_keys(self) -> list[str]:
        """The keys that `wrap` writes. Not Goose's `env_keys`, which a remote declaration uses too."""
        keys = [self._dialect.command_key, "args", self._dialect.env_key]
        return [*keys, "env_vars"] if self._dialect.forward_key == "env_vars" else keys

    def _remote_variables(self, program: str) -> JsonObject:
        """The members that give a remote server's guard its variables."""
        dialect, table = self._dialect, self._table
        own = as_object(table.get(dialect.env_key))
        # A null, which unsets a variable, cannot be carried.
        env = {name if own[name] is None else name_behind_guard(name, dialect, program): own[name] for name in own}
        members: JsonObject = {dialect.env_key: env | wrapped.forwarded_variables(table, dialect)}
        named = [table.get("bearer_token_env_var"), *as_object(table.get("env_http_headers")).values()]
        if dialect.forward_key == "env_vars":  # The guard needs these to reach the server; Codex gives them by name.
            named += [*NETWORK_VARIABLES, "MCPLOCK_HOME", *XDG_VARIABLES, *credential_variables(self._id).values()]
        if names := list(dict.fromkeys(filter(None, named))):
            members["env_vars"] = names
        return members

    def _wrapped_remote(self, original: str, saved: str, words: Sequence[str], variables: JsonObject) -> str:
        dialect, table = self._dialect, parse_fragment(original, self._syntax).table
        members: JsonObject = {dialect.command_key: words[0], "args": list(words[1:])}
        if dialect.command_is_array:
            members = {dialect.command_key: list(words)}
        members |= {**variables, dialect.env_key: {**as_object(variables.get(dialect.env_key)), REMOTE_VARIABLE: saved}}
        url_key = next(key for key in (*dialect.url_keys, *URL_KEYS) if table.get(key))
        text = self._rewritten(original, url_key, members, (*REMOTE_KEYS, *self._launch_keys()), dialect.stdio_type)
        return _with_headers_renamed(text, self._id, self._guard_name) if self._stand_in else text

    def _unwrap_remote(self, guard: GuardCommand) -> Splice:
        dialect, current = self._dialect, self._fragment_text()
        env = as_object(self._table.get(dialect.env_key))
        original = {dialect.url_keys[0]: guard.options["--url"]}
        if REMOTE_VARIABLE in env:
            original = wrapped.saved_remote(env, self._syntax)
        saved = env.get(REMOTE_VARIABLE)
        added = wrapped.added_remote_keys(self._table, original) if saved else {}
        added |= {key: _laid_over(self._table.get(key), value) for key, value in self._added_to_stand_in.items()}
        variables = wrapped.added_variables(restored(env), original, dialect)
        if variables and self._guard_name != self._id:
            cause = f"sets `{next(iter(variables))}` in `env`, which {dialect.name} refuses for a remote server"
            raise DeclarationFault("env", cause, f"remove it, and set it where you start {dialect.name}")
        if saved and not added and not variables:
            # As they stand, since they hold the names that the guard needed when it was put in.
            present = {key: self._table[key] for key in (dialect.env_key, "env_vars") if key in self._table}
            for text in (saved, saved.replace("\r\n", "\n").replace("\n", self._newline)):
                # What `wrap` wrote may end in blank lines or a comment, which a span leaves out.
                written = self._replace_all(self._wrapped_remote(text, saved, self._words, present))
                end = written.start + len(written.text)
                if end >= written.end and self._editor.text.startswith(written.text, written.start):
                    return self._replace_all(text)._replace(end=end)
        # Edited or reformatted since: keep that, and put back only what `wrap` took.
        taken = {key: value for key, value in original.items() if key in (*REMOTE_KEYS, *self._launch_keys())}
        members = _laid_over(taken, added | ({dialect.env_key: variables} if variables else {}))
        kind = next((original[key] for key in TYPE_KEYS if original.get(key)), None)
        kind = kind or guard.options.get("--transport", "auto").replace("auto", "http")
        drop = (*self._launch_keys(), *members)
        text = self._rewritten(current, dialect.command_key, members, drop, kind)
        return self._replace_all(_with_headers_renamed(text, self._guard_name, self._id))


def _is_one_piece(text: str, syntax: Syntax, table: Json) -> bool:
    """Whether a span's text holds just its table. Otherwise other tables lie within it, and would go with it."""
    with contextlib.suppress(ConfigError):
        return bool(parse_fragment(text, syntax).table == table)
    return False


def _laid_over(original: Json, added: Json) -> Json:
    """Merges tables member by member. What was added wins, also over a header that is spelled in another case."""
    if not isinstance(original, dict) or not isinstance(added, dict):
        return added
    respelled = {str(name).lower() for name in added if name not in original}
    kept = {name: value for name, value in original.items() if str(name).lower() not in respelled}
    return kept | {name: _laid_over(original.get(name), value) for name, value in added.items()}


def _with_headers_renamed(fragment: str, old: str, new: str) -> str:
    """Rename a declaration in its header, and in those of its sub-tables."""
    header = rf"""(?m)^([ \t]*\[+[ \t]*{_TABLE}){re.escape(old)}(?=["']?[ \t]*[.\]])"""
    return re.sub(header, lambda found: found[1] + new, fragment)


class _StandInEditor:
    """Edits what lies outside the declaration's own span in Codex: its stand-in, and the key of an inline table."""

    def __init__(self, config: Config, server: RawDeclaration, editor: Editor, newline: str) -> None:
        self._editor, self._newline, self._id = editor, newline, server.id
        self._client = config.client
        self._entries = config.entries_beside(server)
        self._parent = config.document.span.at(server.path[:-1])
        self._span = config.document.span.at(server.path)
        self._name = server.id + config.client.guard_suffix
        self._key = editor.text[self._span.key_start : self._span.start]

    def add(self, url: str) -> Splice:
        if self._name in self._entries:
            raise DeclarationFault("", f"needs the name `{self._name}` for its guard", "rename the entry of that name")
        editor, span = self._editor, self._span
        indent = re.sub(r"\S", " ", editor.text[editor.text.rfind("\n", 0, span.key_start) + 1 : span.key_start])
        line_break = self._newline + indent
        members = [f"{key} = {editor.written(value)}" for key, value in codex.stand_in(url).items()]
        if span.bracketed:
            gap = ", " if self._parent.bracketed else line_break
            entry = f"{self._key}{{ {', '.join(members)} }}"
            return Splice(span.key_start, span.start, entry + gap + self._name.join(self._key.rsplit(self._id, 1)))
        why = "# Keep this off. The next entry starts the server behind mcplock."
        name = self._id if re.fullmatch(r"[\w-]+", self._id, re.A) else editor.written(self._id)
        lines = line_break.join([f"[mcp_servers.{name}]", why, *members])
        return Splice(span.start, span.start, lines + self._newline + line_break)

    def remove(self) -> list[Splice]:
        span, own = self._span, self._parent.children.get(self._id)
        old_key = self._id.join(self._key.rsplit(self._name, 1))
        key = [Splice(span.key_start, span.start, old_key)] if span.bracketed else []
        if own is None:
            return key
        is_stand_in = self._client.stand_in_changes(self._id, self._entries) is not None
        if not is_stand_in or not _is_one_piece(self._editor.source(own), "toml", self._entries[self._id]):
            cause = f"cannot take its name back from the entry `{self._id}`"
            raise DeclarationFault("", cause, f"move what you need from it to `{self._name}`, and remove it")
        if own.end <= span.key_start and self._editor.text[own.end : span.key_start].strip() in ("", ","):
            return [Splice(own.key_start, span.key_start), *key]
        return [*self._editor.cut(self._parent, self._id), *key]
