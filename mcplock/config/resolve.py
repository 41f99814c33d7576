"""From a declaration to something that can be started or contacted."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from mcplock.config.clients.client import client_of
from mcplock.config.clients.project_variables import is_dropped
from mcplock.config.clients.variables import REFERENCE, Ask, Expander, LenientExpander, variable_suffix
from mcplock.config.environment import child_environment
from mcplock.config.syntax.document import read_env_file
from mcplock.core.errors import ConfigError
from mcplock.core.launch import Declaration, Launch, OAuthClient, Owner, SigningKey, Target, split_words
from mcplock.core.masking import Secrets, logins_in, secrets_in
from mcplock.system.files import for_system


class Resolved(NamedTuple):
    target: Target
    find_secrets: Callable[[], Secrets]
    notes: tuple[str, ...]


def resolve(
    declaration: Declaration,
    environ: Mapping[str, str],
    pass_env: Sequence[str] = (),
    ask: Ask | None = None,
    expander_type: type[Expander] = Expander,
) -> Resolved:
    """Fill in a declaration's variables and environment as its client would."""
    launch = declaration.launch
    assert launch
    expander = expander_type(declaration, _client_variables(declaration, environ), ask)
    if launch.remote:
        target = _remote(declaration, launch, expander, environ)
        named = [*target.headers.items(), ("secret", target.oauth.client_secret or "")]
        named += [("secret", target.oauth.key.pem)] if target.oauth.key else []
    else:
        by_client = client_of(declaration.client).set_for_server(declaration, environ)
        own = {**by_client, **_own_environment(declaration, launch, expander)}
        passed = (*launch.forwarded, *pass_env)
        cwd = os.path.normpath(declaration.workspace / expander.expand(launch.cwd or "", "cwd"))
        command = expander.expand(launch.command, "command")
        argv = argv_of(command, [expander.expand(arg, "args") for arg in launch.args], cwd)
        target = Target(argv=argv, cwd=cwd, env=child_environment(environ, passed, own))
        named = [(name, target.env[name]) for name in (*own, *passed) if name in target.env] + logins_in(target.env)
    secrets = cache(partial(secrets_in, [*named, *expander.used], [*target.argv, target.url]))
    return Resolved(target, secrets, tuple(dict.fromkeys(expander.notes)))


def resolve_what_is_set(
    declaration: Declaration,
    environ: Mapping[str, str],
    pass_env: Sequence[str],
    expander_type: type[Expander] = LenientExpander,
) -> Resolved:
    """Resolve for work that needs none of the server's secrets. What has no value stays as written."""
    assert declaration.launch
    with contextlib.suppress(ConfigError):
        return resolve(declaration, environ, pass_env, expander_type=expander_type)
    declaration = declaration._replace(launch=declaration.launch._replace(env_file=None))
    return resolve(declaration, environ, pass_env, expander_type=expander_type)


def variables_sent(declaration: Declaration, target: Target, environ: Mapping[str, str]) -> list[str]:
    """The variables and files of the user's whose values a remote server would be sent, or have used for it."""
    launch = declaration.launch
    assert launch
    expander = LenientExpander(declaration, _client_variables(declaration, environ))
    texts = [("url", launch.url), *(("headers", value) for value in launch.headers.values())]
    texts += [("headers", value) for value in (launch.oauth.client_id, launch.oauth.client_secret) if value]
    names = []
    for place, text in texts:
        for reference in REFERENCE.finditer(text):
            known = len(expander.used)
            expander.expand(reference[0], place)
            if len(expander.used) > known or reference["scope"] == "input":
                names.append(re.sub(r"(?s):-.*\}", "}", reference[0]))
    names += [f"${{{each.variable}}}" for name, each in launch.header_variables.items() if name in target.headers]
    if target.oauth.issuer:
        credential = credential_variables(declaration.id)["PRIVATE_KEY" if target.oauth.key else "CLIENT_SECRET"]
        names.append(f"${{{credential}}}")
    return list(dict.fromkeys(names))


def url_for_policy(declaration: Declaration, environ: Mapping[str, str], ask: Ask | None = None) -> str | None:
    """Enough of the URL to know its host. Variables further on need no value."""
    launch = declaration.launch
    if launch is None or not launch.remote:
        return None
    origin = re.match(rf"(?:{REFERENCE.pattern}|[^/]|(?<=:)//)*", launch.url)
    expander = Expander(declaration, _client_variables(declaration, environ), ask)
    return expander.expand(origin[0] if origin else launch.url, "url")


def guard_path(declaration: Declaration, flag: str, environ: Mapping[str, str]) -> Path | None:
    """The file that a wrapped declaration gives its guard with that flag, if any."""
    named = declaration.guard_options.get(flag)
    if named is None:
        return None
    expanded = LenientExpander(declaration, environ).expand(named, "command")
    return Path(os.path.normpath(declaration.workspace / expanded))


def argv_of(command: str, args: Sequence[str], cwd: str) -> tuple[str, ...]:
    """`command` may be a whole command line, or one path with spaces in it."""
    words = [command] if os.path.isfile(for_system(os.path.join(cwd, command))) else split_words(command)
    argv = [*(words or [command]), *args]
    if os.name != "nt" and len(argv) > 2 and argv[0].lower() in ("cmd", "cmd.exe") and argv[1].lower() == "/c":
        return argv_of(argv[2], argv[3:], cwd)
    return (os.path.expanduser(argv[0]), *argv[1:])


def checked_url(url: str, place: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\x00-\x1f\x7f]", url):
        raise ConfigError(f"{place}: the URL is not a valid http:// or https:// address", "correct the URL")
    return url


def credential_variables(server: str) -> dict[str, str]:
    parts = ("CLIENT_SECRET", "PRIVATE_KEY", "KEY_ID", "CLIENT_ID", "ISSUER", "SCOPES", "CLIENT_METADATA_URL")
    return {part: f"MCPLOCK_{part}_{variable_suffix(server)}" for part in parts}


def oauth_client(server: str, configured: OAuthClient, environ: Mapping[str, str]) -> OAuthClient:
    """Add client credentials. They come from the environment alone, so that no config can redirect the secret."""
    names = credential_variables(server)
    secret, pem, key_id, client_id, issuer, scopes, document = (environ.get(name) or None for name in names.values())
    if document and not re.fullmatch(r"https://[^/?#@\s]+(/(?!\.\.?(/|$))[^/#\s]+)+/?", document):
        raise ConfigError(f"{names['CLIENT_METADATA_URL']} is not an https:// URL with a path", "correct it")
    if not secret and not pem:
        return configured._replace(metadata_url=document)
    if secret and pem:
        raise ConfigError(f"both {names['CLIENT_SECRET']} and {names['PRIVATE_KEY']} are set", "unset one of them")
    client_id = client_id or document or configured.client_id
    if not client_id or not issuer:
        given = names["CLIENT_SECRET" if secret else "PRIVATE_KEY"]
        missing = names["ISSUER" if client_id else "CLIENT_ID"]
        raise ConfigError(f"{given} is set, but {missing} is not", f"set {missing}")
    key = SigningKey(pem, names["PRIVATE_KEY"], key_id) if pem else None
    asked = tuple(scopes.split()) if scopes else configured.scopes
    return OAuthClient(client_id, secret, asked, issuer=issuer, key=key)


def env_file_of(declaration: Declaration, environ: Mapping[str, str]) -> dict[str, str]:
    return _env_file(declaration, Expander(declaration, environ, None))


def _env_file(declaration: Declaration, expander: Expander) -> dict[str, str]:
    if not declaration.launch or not (name := declaration.launch.env_file):
        return {}
    path = declaration.workspace / expander.expand(name, "cwd")
    return read_env_file(path, f"{name} (the `envFile` of {declaration.place})")


def _own_environment(declaration: Declaration, launch: Launch, expander: Expander) -> dict[str, str | None]:
    own: dict[str, str | None] = {**_env_file(declaration, expander)}
    for name, value in launch.env.items():
        if is_dropped(name, declaration):
            expander.notes.append(f"{client_of(declaration.client).dialect.name} does not pass `{name}` to a server")
        else:
            own[name] = value and expander.expand(value, "env")
    return own


def _client_variables(declaration: Declaration, environ: Mapping[str, str]) -> Mapping[str, str]:
    return client_of(declaration.client).own_environment(declaration, environ)


def _remote(declaration: Declaration, launch: Launch, expander: Expander, environ: Mapping[str, str]) -> Target:
    headers = {name: expander.expand(value, "headers") for name, value in launch.headers.items()}
    for name, source in launch.header_variables.items():
        if value := expander.variable(source.variable, None if source.required else ""):
            headers[name] = source.prefix + value
    headers = {name: value.strip() for name, value in headers.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.A) or not re.fullmatch(r"[\t -~]*", value):
            cause = f"the header `{name}` holds a character that HTTP does not allow"
            raise ConfigError(f"{declaration.place}: {cause}", "look for a line break or a non-ASCII character in it")
    client = launch.oauth._replace(
        client_id=launch.oauth.client_id and expander.expand(launch.oauth.client_id, "headers"),
        client_secret=launch.oauth.client_secret and expander.expand(launch.oauth.client_secret, "headers"),
    )
    url = checked_url(expander.expand(launch.url, "url"), declaration.place)
    client = oauth_client(declaration.id, client, environ)
    owner = Owner(declaration.workspace, declaration.id)
    return Target(launch.transport, url=url, headers=headers, oauth=client, owner=owner)
