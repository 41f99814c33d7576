"""Logins, all through the SDK's OAuth client."""

import asyncio
import contextlib
import json
import secrets
import shutil
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path

import httpx2
import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from mcp.client import oauth

from mcplock.connect.channel import Egress
from mcplock.connect.http import errors, tokens
from mcplock.connect.http.pools import new_client
from mcplock.connect.http.token_store import KeepingStore, held_tokens
from mcplock.core.errors import ServerError, StoreError, cause_of
from mcplock.core.launch import SigningKey, Target
from mcplock.system.files import make_private_folder, replace_file

_SCOPES_FILE = "wanted-scopes"
_ASSERTION_LIFE = 300
_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


def authenticate(client: httpx2.AsyncClient, target: Target, egress: Egress) -> None:
    """Has the client sign in with client credentials, or else with its owner's login. It never opens a browser."""
    machine = target.oauth
    if machine.issuer and machine.client_id:  # Their tokens are kept in memory, for this connection alone.
        client.auth = oauth.ClientCredentialsAuth(
            target.url,
            issuer=machine.issuer,
            client_id=machine.client_id,
            client_secret=machine.client_secret,
            assertion_provider=_signer(machine.client_id, machine.key) if machine.key else None,
            scopes=machine.scopes or (),
            http_client_factory=partial(new_client, egress),
        )
    elif folder := tokens.folder_in_use(target):
        client.auth = user_auth(target, egress, folder, tokens.remembered(folder, "issuer"), only_refreshes=True)
        client.event_hooks["response"].append(partial(_note_wanted_scopes, target.url, folder))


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


def login(target: Target, egress: Egress, open_url: Callable[[str], None], timeout: float) -> None:
    """Signs the target's owner in. Its earlier tokens are kept for its logout.

    They are not revoked now, since a server may end the whole grant with them, the new tokens included (RFC 7009).
    """
    owner = target.owner
    assert owner
    folder = tokens.own_folder(owner, target.url)
    earlier = tokens.folder_in_use(target) or folder
    # A client that starts the guard may not pass on the variable that names the document.
    document = target.oauth.metadata_url or tokens.remembered(earlier, "clientMetadataUrl")
    target = target._replace(oauth=target.oauth._replace(metadata_url=document))
    issuer = None

    async def show(url: str) -> None:
        open_url(url)

    async def flow() -> None:
        nonlocal issuer
        if target.oauth.client_id:  # A client registered beforehand belongs to one authorization server.
            issuer = (await user_auth(target, egress, folder, None).discover()).authorization_server.issuer
        auth = user_auth(target, egress, folder, issuer)
        await oauth.authorize_in_browser(auth, _step_up(target.url, earlier), open_url=show, timeout=timeout)

    try:
        make_private_folder(folder)
        run_flow(flow())
        facts = {"version": 1, "issuer": issuer, "clientMetadataUrl": document}
        replace_file(folder / tokens.SIGNED_IN, json.dumps(facts).encode(), private=True)
        tokens.leave_to_other_heirs(owner, target.url)
    except OSError as fault:
        hint = "make it writable, or set MCPLOCK_HOME"
        raise StoreError(f"cannot write in {folder}: {cause_of(fault)}", hint) from None
    finally:
        with contextlib.suppress(ServerError):
            if not held_tokens(folder):
                shutil.rmtree(folder, ignore_errors=True)


def run_flow(flow: Coroutine[None, None, None]) -> None:
    """Runs it to its end. Whatever goes wrong is a `ServerError`."""
    try:
        asyncio.run(flow)
    except Exception as fault:
        raise errors.explained(fault) from None


def user_auth(
    target: Target, egress: Egress, folder: Path, issuer: str | None, *, only_refreshes: bool = False
) -> oauth.UserAuth:
    """The SDK's view of the login in that folder."""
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
        store=KeepingStore(folder, only_refreshes=only_refreshes),
        client_metadata_url=client.metadata_url or tokens.remembered(folder, "clientMetadataUrl"),
        server_settings={target.url: settings},
        http_client_factory=partial(new_client, egress),
    )
    return app.auth(target.url, user_id="local")


def _signer(client_id: str, signing: SigningKey) -> Callable[[str], Awaitable[str]]:
    """What signs the assertions with which a client proves who it is (`private_key_jwt`, RFC 7523)."""
    algorithm = _algorithm(signing)

    async def sign(audience: str) -> str:
        now = int(time.time())
        claims = {"iss": client_id, "sub": client_id, "aud": audience, "iat": now, "exp": now + _ASSERTION_LIFE}
        headers = {"kid": signing.key_id} if signing.key_id else None
        return jwt.encode({**claims, "jti": secrets.token_urlsafe()}, signing.pem, algorithm, headers)

    return sign


def _algorithm(signing: SigningKey) -> str:
    try:
        key = load_pem_private_key(signing.pem.encode(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if isinstance(key, rsa.RSAPrivateKey):
        return "RS256"
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return "EdDSA"
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _BY_CURVE:
        return _BY_CURVE[key.curve.name]
    hint = "give it the text of an RSA, ECDSA or Ed25519 private key, as PEM without a passphrase"
    raise ServerError(f"could not be authorized, because {signing.variable} holds no usable key", hint)
