"""The edits that put the guard into one declaration of a config, and take it out again."""

import os
from collections.abc import Callable, Sequence
from itertools import pairwise

from mcplock.commands.wrap.codex import StandInEditor, with_headers_renamed
from mcplock.commands.wrap.obstacles import leaves_project
from mcplock.config import guard_command
from mcplock.config.clients.declarations import Config, RawDeclaration
from mcplock.config.clients.launch_keys import TYPE_KEYS, URL_KEYS, DeclarationFault, flattened
from mcplock.config.clients.wrapped import (
    HERE,
    REMOTE_KEYS,
    REMOTE_VARIABLE,
    added_remote_keys,
    command_words,
    forwarded_variables,
    name_behind_guard,
    saved_remote,
    shown_url,
)
from mcplock.config.resolve import credential_variables
from mcplock.config.server_variables import NETWORK_VARIABLES, own_name, restored
from mcplock.config.syntax.document import Fragment, parse_fragment
from mcplock.config.syntax.editing import Editor, Splice, spliced
from mcplock.config.syntax.spans import Span
from mcplock.core.errors import ConfigError
from mcplock.core.jsontext import Json, JsonObject, as_object
from mcplock.core.launch import Launch
from mcplock.system.folders import XDG_VARIABLES

EDIT_BY_HAND = (
    "write the entry in one piece, with a plain `command` and `args`, or edit it by hand: "
    "a guarded one runs `mcplock guard ID -- COMMAND` or `mcplock guard ID --url URL`"
)


class DeclarationEditor:
    def __init__(self, config: Config, server: RawDeclaration) -> None:
        document, self._id = config.document, server.id
        self._dialect, self._syntax = config.dialect, document.syntax
        self._newline = "\r\n" if "\r\n" in document.text else "\n"
        self._editor = Editor(document.text, document.syntax, self._newline)
        nested = next((key for key in ("transport", "command") if isinstance(server.table.get(key), dict)), None)
        # The table that holds the launch, and its place in the text.
        self._table: JsonObject = server.table[nested] if nested else server.table
        self._span = document.span.at((*server.path, nested) if nested else server.path)
        self._command_key = "path" if nested == "command" else config.dialect.command_key
        self._words = command_words(flattened(server.table), config.dialect)
        self.guard = guard_command.parse(self._words)
        # In Codex, a remote server's guard has an entry of another name. Older ones stand under the server's own.
        self._guard_name = server.id + config.client.guard_suffix
        renames = config.renamed(server) if self.guard else config.client.guard_suffix
        self._stand_in = StandInEditor(config, server, self._editor, self._newline) if renames else None
        self._added_to_stand_in = config.added_to_stand_in(server)

    def wrap(self, launch: Launch, guard_words: Sequence[str]) -> list[Splice]:
        """Put the guard in front of the server. `guard_words` come from `guard_command.build`."""
        if launch.remote:
            original = self._fragment_text()
            variables = self._remote_variables(original, guard_words[0])
            wrapped = self._replace_all(self._wrapped_remote(original, original, guard_words, variables))
            return [self._stand_in.add(shown_url(launch.url)), wrapped] if self._stand_in else [wrapped]
        editor, command = self._editor, self._child(self._command_key)
        program, *own = map(editor.written, guard_words)
        own[-1:-1], carrying = self._moved_cwd(guard_words)
        carrying += self._carried_variables(guard_words[0])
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

    def _word_list(self) -> Span:
        return self._child(self._command_key if isinstance(self._table[self._command_key], list) else "args")

    def _word_span(self, index: int) -> Span:
        children = self._word_list().children
        return children[index - (len(self._words) - len(children))]

    def _moved_cwd(self, guard_words: Sequence[Json]) -> tuple[list[str], list[Splice]]:
        """The words to add to the guard's, and the edit to `cwd`. A guard with absolute paths can start anywhere."""
        cwd, paths = self._table.get("cwd"), (str(path) for flag, path in pairwise(guard_words) if flag == "--config")
        if not self._dialect.moves_cwd or not isinstance(cwd, str) or not leaves_project(cwd):
            return [], []
        if os.path.isabs(next(paths, os.sep)):
            return [], []
        editor, span = self._editor, self._child("cwd")
        return [editor.written("--cwd"), editor.source(span)], [Splice(span.start, span.end, editor.written(HERE))]

    def _restored_cwd(self) -> list[Splice]:
        assert self.guard
        own = self._words[: self.guard.own_word_count]
        if "--cwd" not in own:
            return []
        span = self._child("cwd")
        return [Splice(span.start, span.end, self._editor.source(self._word_span(own.index("--cwd") + 1)))]

    def _carried_variables(self, program: str) -> list[Splice]:
        """Rename the variables that would act on the guard."""
        return self._renamed(lambda name: name_behind_guard(name, self._dialect, program))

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

    def unwrap(self) -> list[Splice]:
        assert self.guard
        if not self.guard.server_command:
            return [self._unwrap_remote(), *(self._stand_in.remove() if self._stand_in else ())]
        return [*self._unwrap_command(), *self._restored_cwd(), *self._renamed(own_name)]

    def _unwrap_command(self) -> list[Splice]:
        assert self.guard
        editor, command, count = self._editor, self._child(self._command_key), self.guard.own_word_count
        if self._words[count:] != self.guard.server_command:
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
        try:
            if parse_fragment(text, self._syntax).table == self._table:
                return text
        except ConfigError:
            pass
        raise DeclarationFault("", "is not written in one piece", EDIT_BY_HAND)

    def _replace_all(self, fragment: str) -> Splice:
        return Splice(self._span.start, self._span.end, fragment[len(self._indent()) :])

    def _edited(self, text: str, edit: Callable[[Editor, Span], list[Splice]]) -> str:
        fragment: Fragment = parse_fragment(text, self._syntax)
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

    def _remote_variables(self, original: str, program: str) -> JsonObject:
        """The members that give a remote server's guard its variables."""
        dialect, table = self._dialect, parse_fragment(original, self._syntax).table
        own = as_object(table.get(dialect.env_key))
        # A null, which unsets a variable, cannot be carried.
        env = {name if own[name] is None else name_behind_guard(name, dialect, program): own[name] for name in own}
        members: JsonObject = {dialect.env_key: env | forwarded_variables(table, dialect)}
        named = [table.get("bearer_token_env_var"), *as_object(table.get("env_http_headers")).values()]
        if names := list(dict.fromkeys(name for name in (*named, *self._hidden_variables()) if name)):
            members["env_vars"] = names
        return members

    def _hidden_variables(self) -> list[str]:
        """What the guard needs to reach a remote server, and gets from Codex only by name."""
        if self._dialect.forward_key != "env_vars":
            return []
        return [*NETWORK_VARIABLES, "MCPLOCK_HOME", *XDG_VARIABLES, *credential_variables(self._id).values()]

    def _wrapped_remote(self, original: str, saved: str, words: Sequence[str], variables: JsonObject) -> str:
        dialect, table = self._dialect, parse_fragment(original, self._syntax).table
        members: JsonObject = (
            {dialect.command_key: list(words)}
            if dialect.command_is_array
            else {dialect.command_key: words[0], "args": list(words[1:])}
        )
        members |= {**variables, dialect.env_key: {**as_object(variables.get(dialect.env_key)), REMOTE_VARIABLE: saved}}
        url_key = next(key for key in (*dialect.url_keys, *URL_KEYS) if table.get(key))
        text = self._rewritten(original, url_key, members, (*REMOTE_KEYS, *self._launch_keys()), dialect.stdio_type)
        return with_headers_renamed(text, self._id, self._guard_name) if self._stand_in else text

    def _unwrap_remote(self) -> Splice:
        assert self.guard
        dialect, current = self._dialect, self._fragment_text()
        env = as_object(self._table.get(dialect.env_key))
        original = (
            saved_remote(env, self._syntax)
            if REMOTE_VARIABLE in env
            else {dialect.url_keys[0]: self.guard.options["--url"]}
        )
        saved = env.get(REMOTE_VARIABLE)
        added = added_remote_keys(self._table, original) if saved else {}
        added |= {key: _laid_over(self._table.get(key), value) for key, value in self._added_to_stand_in.items()}
        variables = self._added_variables(original)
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
        kind = kind or self.guard.options.get("--transport", "auto").replace("auto", "http")
        drop = (*self._launch_keys(), *members)
        text = self._rewritten(current, dialect.command_key, members, drop, kind)
        return self._replace_all(with_headers_renamed(text, self._guard_name, self._id))

    def _added_variables(self, original: JsonObject) -> JsonObject:
        """Those of a wrapped remote declaration that `wrap` did not put there, under their own names."""
        dialect = self._dialect
        written = {**as_object(original.get(dialect.env_key)), **forwarded_variables(original, dialect)}
        env = restored(as_object(self._table.get(dialect.env_key)))
        added = {name: value for name, value in env.items() if name != REMOTE_VARIABLE and written.get(name) != value}
        if added and self._guard_name != self._id:
            cause = f"sets `{next(iter(added))}` in `env`, which {dialect.name} refuses for a remote server"
            raise DeclarationFault("env", cause, f"remove it, and set it where you start {dialect.name}")
        return added


def _laid_over(original: Json, added: Json) -> Json:
    """Merges tables member by member. What was added wins, also over a header that is spelled in another case."""
    if not isinstance(original, dict) or not isinstance(added, dict):
        return added
    respelled = {str(name).lower() for name in added if name not in original}
    kept = {name: value for name, value in original.items() if str(name).lower() not in respelled}
    return kept | {name: _laid_over(original.get(name), value) for name, value in added.items()}
