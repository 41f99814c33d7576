"""Logins, all through the SDK's OAuth client."""

import asyncio
import contextlib
import json
import shutil
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import httpx2
from mcp.client import oauth

from mcplock.connect.channel import Egress
from mcplock.connect.http import errors
from mcplock.connect.http.assertions import signer
from mcplock.connect.http.library import new_client
from mcplock.core.errors import DeniedError, ServerError, StoreError, cause_of
from mcplock.core.launch import Target
from mcplock.system.files import make_private_folder, replace_file

_ISSUER_FILE = "issuer.json"
_SCOPES_FILE = "wanted-scopes"
_MOST_RENEWALS = 3


def authenticate(client: httpx2.AsyncClient, target: Target, egress: Egress, folder: Path) -> None:
    """It never opens a browser."""
    client.auth = _unattended(target, egress, folder)
    client.event_hooks["response"].append(partial(_note_wanted_scopes, target.url, folder))


def _unattended(target: Target, egress: Egress, folder: Path) -> httpx2.Auth:
    client = target.oauth
    if client.issuer and client.client_id:
        return oauth.ClientCredentialsAuth(
            target.url,
            issuer=client.issuer,
            client_id=client.client_id,
            client_secret=client.client_secret,
            assertion_provider=signer(client.client_id, client.key) if client.key else None,
            scopes=client.scopes or (),
            http_client_factory=partial(new_client, egress),
        )
    return _user_auth(target, egress, folder, _stored(folder, "issuer"))


async def _note_wanted_scopes(url: str, folder: Path, response: httpx2.Response) -> None:
    """Only `login` may ask a person, so the next one asks for what the server has just found lacking."""
    challenge = oauth.Challenge.from_response(response, url)
    if challenge and challenge.insufficient_scope:
        with contextlib.suppress(OSError):
            replace_file(folder / _SCOPES_FILE, " ".join(challenge.scopes).encode(), private=True)


def _step_up(url: str, folder: Path) -> oauth.Challenge | None:
    try:
        scopes = (folder / _SCOPES_FILE).read_text("utf-8", "replace")
    except OSError:
        return None
    return oauth.Challenge(server_url=url, params={"error": "insufficient_scope", "scope": scopes})


def login(target: Target, egress: Egress, folder: Path, open_url: Callable[[str], None], timeout: float) -> None:
    async def show(url: str) -> None:
        open_url(url)

    async def flow() -> None:
        issuer = None
        if target.oauth.client_id:  # A client registered beforehand belongs to one authorization server.
            issuer = (await _user_auth(target, egress, folder, None).discover()).authorization_server.issuer
        auth = _user_auth(target, egress, folder, issuer)
        await oauth.authorize_in_browser(auth, _step_up(target.url, folder), open_url=show, timeout=timeout)
        # A client that starts the guard may not pass on the variable that names the document.
        login = {"version": 1, "issuer": issuer, "clientMetadataUrl": _metadata_url(target, folder)}
        replace_file(folder / _ISSUER_FILE, json.dumps(login).encode(), private=True)

    first_login = not folder.is_dir()
    try:
        make_private_folder(folder)
    except OSError as fault:
        raise StoreError(
            f"cannot create {folder}: {cause_of(fault)}", "make it writable, or set MCPLOCK_HOME"
        ) from None
    try:
        _run(flow)
    except BaseException:
        if first_login:
            shutil.rmtree(folder, ignore_errors=True)
        raise


def logout(target: Target, egress: Egress, folder: Path, *, contact: bool) -> bool:
    """Forget the tokens. Returns whether the authorization server revoked them too."""
    revoked = False
    with contextlib.suppress(ServerError):  # Forgetting them here must not depend on the network.
        if contact:
            revoke_tokens(target, egress, folder)
            revoked = True
    forget(folder)
    return revoked


def forget(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except OSError as fault:
        raise StoreError(f"cannot remove {folder}: {cause_of(fault)}", "remove it by hand") from None


def revoke_tokens(target: Target, egress: Egress, folder: Path) -> None:
    """Have the authorization server revoke them (RFC 7009), or raise `ServerError`. They stay in `folder`.

    The SDK's `delete_tokens` removes them first, and leaves the access token to the server's discretion.
    """

    async def flow() -> None:
        auth = _user_auth(target, egress, folder, _stored(folder, "issuer"))
        context = oauth.StepContext(
            server_url=target.url,
            settings=await auth.get_settings(),
            client_metadata_url=_metadata_url(target, folder),
            http_client_factory=partial(new_client, egress),
        )
        tokens = await auth.get_tokens()
        for _ in range(_MOST_RENEWALS):
            if tokens is None:
                raise ServerError("the stored login holds no tokens that can be read")
            await _revoke_both(context, tokens)
            tokens, revoked = await auth.get_tokens(), tokens
            if tokens == revoked:  # Otherwise another process has renewed them meanwhile.
                return
        raise ServerError("another process keeps renewing them", "stop it")

    _run(flow)


async def _revoke_both(context: oauth.StepContext, tokens: oauth.Tokens) -> None:
    kinds = {"refresh": tokens} if tokens.refresh_token else {}
    kinds["access"] = tokens.model_copy(update={"refresh_token": None})
    refused = []
    for kind, each in kinds.items():
        try:
            if not await oauth.OAuthSteps().revoke(context, each):
                raise ServerError("its authorization server has no revocation endpoint")
        except oauth.OAuthUnavailableError:
            raise ServerError("its authorization server is unreachable or unavailable", "try again later") from None
        except oauth.AuthorizationRequiredError:
            cause = "the secret of the OAuth client that they were issued to is not known here"
            raise ServerError(cause, "run this where a config gives that client's `oauth` table") from None
        except oauth.OAuthError:
            if kind == "refresh" or not tokens.expired:
                refused.append(kind)
        except DeniedError as error:
            cause = f"its authorization server may not be contacted: {error.denial._replace(detour=None).message}"
            raise ServerError(cause, "have the policy changed, or revoke them at the provider") from None
    if refused:
        raise ServerError(f"its authorization server refused to revoke the {' and the '.join(refused)} token")


def stored_url(folder: Path) -> str | None:
    """Whose login a folder holds. The SDK's store cannot list its values, so its file is read."""
    import sqlite3

    address = f"{(folder / 'oauth.sqlite3').as_uri()}?mode=ro"
    with (
        contextlib.suppress(sqlite3.Error, ValueError),
        contextlib.closing(sqlite3.connect(address, uri=True)) as store,
    ):
        for (value,) in store.execute("SELECT value FROM entries WHERE key LIKE '%/tokens/%'"):
            return oauth.StoredTokens.model_validate_json(value).context.server_url
    return None


def _run(flow: Callable[[], Awaitable[None]]) -> None:
    async def run() -> None:
        await flow()

    try:
        asyncio.run(run())
    except Exception as fault:
        raise errors.explained(fault) from None


def _user_auth(target: Target, egress: Egress, folder: Path, issuer: str | None) -> oauth.UserAuth:
    client = target.oauth
    registered = None
    if issuer and client.client_id:
        registered = oauth.RegisteredClient(
            issuer=issuer, client_id=client.client_id, client_secret=client.client_secret
        )
    settings = oauth.ServerSettings(
        client=registered,
        scopes=client.scopes,
        redirect_uri=client.redirect_uri,
        allow_fixed_redirect_uri=client.redirect_uri is not None,
    )
    app = oauth.OAuthApp(
        "mcplock",
        store=oauth.FileOAuthStore(folder, encryption_key=None),
        client_metadata_url=_metadata_url(target, folder),
        server_settings={target.url: settings},
        http_client_factory=partial(new_client, egress),
    )
    return app.auth(target.url, user_id="local")


def _metadata_url(target: Target, folder: Path) -> str | None:
    return target.oauth.metadata_url or _stored(folder, "clientMetadataUrl")


def _stored(folder: Path, key: str) -> str | None:
    try:
        value = json.loads((folder / _ISSUER_FILE).read_bytes())[key]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    return value if isinstance(value, str) else None
