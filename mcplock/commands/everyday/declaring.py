"""From what is given to `add` to a draft of each config that declares it."""

import re
from collections.abc import Iterator, Sequence

from mcplock.commands.wrap.writing import is_ours_to_edit
from mcplock.config.clients.discovery import ConfigFile, named_file
from mcplock.config.clients.new_entries import VARIABLE, NewServer, with_server
from mcplock.config.clients.variables import REFERENCE, variable_suffix
from mcplock.config.drafts import Draft
from mcplock.config.resolve import checked_url
from mcplock.core import labelled_secrets
from mcplock.core.errors import ConfigError, UsageError
from mcplock.core.launch import UnsupportedError
from mcplock.core.masking import holds_token
from mcplock.project import FIRST_CONFIG, Project
from mcplock.system.folders import repository_top
from mcplock.system.listing import ignoring_patterns


def new_server(
    server: str, words: Sequence[str], url: str | None, variables: Sequence[str], headers: Sequence[str]
) -> NewServer:
    """Check the command line's parts, and put them together."""
    # What every client takes for a name.
    if not re.fullmatch(r"[A-Za-z0-9_][\w-]{0,63}", server, re.A):
        raise UsageError(
            "that is not an id that every client takes", "use up to 64 letters, digits, dashes and underscores"
        )
    if bool(words) == bool(url):
        raise UsageError("add takes either a command or --url", "write `mcplock add ID -- COMMAND`, or `--url URL`")
    if words and re.match(r"https?://", words[0]):
        raise UsageError("a URL is no command", f"write `mcplock add {server} --url URL`")
    if headers and words:
        raise UsageError("--header is for a server at a URL", "give a local server a variable with --env")
    if variables and url:
        raise UsageError("--env is for a local server", "write `--header 'NAME: ${VARIABLE}'` for one at a URL")
    if url and not VARIABLE.match(url):
        checked_url(VARIABLE.sub("1", url), "--url")
    return NewServer(server, tuple(words), dict(map(_variable, variables)), url or "", dict(map(_header, headers)))


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
        raise UsageError("--env was not given a variable's name", "write `--env NAME` or `--env NAME=VALUE`")
    return name, value if equals else f"${{{name}}}"


def _header(text: str) -> tuple[str, str]:
    header = re.fullmatch(r"([\w!#$%&'*+.^`|~-]+)\s*[:=]\s*(\S.*)", text.strip(), re.A)
    # A shell leaves nothing of a variable that is not set.
    if header is None or header[2].lower() in ("bearer", "basic"):
        hint = "write it in single quotes, as in `--header 'Authorization: Bearer ${TOKEN}'`"
        raise UsageError("--header was not given a name and a value", hint)
    return header[1], header[2]


def literal_secrets(server: NewServer) -> Iterator[tuple[str, str]]:
    """Say where a secret is written out, and how to give it as a variable. Neither holds the secret."""
    token = f"{variable_suffix(server.id)}_TOKEN"
    for name, value in server.env.items():
        if _is_secret(name, value):
            yield f"the value of {name}", f"write `--env {name}`, and set {name} in your environment"
    for name, value in server.headers.items():
        if _is_secret(name, value):
            scheme = re.match(r"(?i)(?:(?:bearer|basic|token) )?", value)
            example = f"--header '{name}: {scheme[0] if scheme else ''}${{{token}}}'"
            yield f"the header {name}", f"write `{example}`, and set {token} in your environment"
    in_place = f"write '${{{token}}}' in its place, in single quotes, and set {token} in your environment"
    if _is_secret("", server.url):
        yield "the URL", in_place
    if labelled_secrets.in_words(server.words) != list(server.words) or any(map(holds_token, server.words)):
        yield "the command", in_place


def _is_secret(name: str, value: str) -> bool:
    return labelled_secrets.in_value(name, value) != value or holds_token(REFERENCE.sub("", value))


def with_declaration(project: Project, server: NewServer) -> tuple[Project, list[str]]:
    """Draft the configs that declare a server. Also returns why each config that cannot have it is left out."""
    files, left_out = _configs_for_new_servers(project), []
    declared_in = {each.path for each in project.configs.declarations if each.id == server.id}
    edited = project
    for file in files:
        draft = project.draft_of(file.path, file.shown)
        try:
            # One client's config may be a link to another's.
            if file.path not in declared_in and edited.drafted(file.path) is None:
                edited = edited.edited(draft, with_server(file, draft.after, server))
        except UnsupportedError as obstacle:
            left_out.append(f"{server.id} is not added to {file.shown}: {obstacle.message}")
    if len(left_out) == len(files):
        raise ConfigError(left_out[0], "name another config with --config, or write the value out if it is no secret")
    committed = [draft.shown for draft in edited.drafts.values() if _is_for_committing(draft, project)]
    for place, remedy in literal_secrets(server) if committed else ():
        raise UsageError(f"{place} holds a secret, and {committed[0]} is a file to commit", remedy)
    return edited, left_out


def _configs_for_new_servers(project: Project) -> list[ConfigFile]:
    """List those that are named, or else each client's first. An agent's or a plugin's file is about that alone."""
    if project.named_configs:
        return [named_file(path, project.root) for path in project.named_configs]
    by_client: dict[str, ConfigFile] = {}
    for file in project.configs.files:
        if file.scope in ("project", "user") and is_ours_to_edit(file):
            by_client.setdefault(file.dialect.key if file.dialect else file.shown, file)
    if by_client:
        return list(by_client.values())
    if project.user or project.chooses_configs:
        raise UsageError("there is no config to add it to", "name your client's file with --config")
    return [named_file(project.root / FIRST_CONFIG, project.root)]


def _is_for_committing(draft: Draft, project: Project) -> bool:
    """Whether a config is a project's, and git does not ignore it."""
    folder = draft.path.parent
    if named_file(draft.path, project.root).scope == "user" or (project.user and repository_top(folder) is None):
        return False
    there = next(each for each in draft.path.parents if each.is_dir())
    return not ignoring_patterns(str(there), [draft.path.relative_to(there).as_posix()])
