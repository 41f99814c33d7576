"""Ends a login: has its authorization server revoke every token of it (RFC 7009), and removes it."""

import contextlib
import shutil
from functools import partial
from pathlib import Path

from mcp.client import oauth

from mcplock.connect.channel import Egress
from mcplock.connect.http.oauth import run_flow, user_auth
from mcplock.connect.http.pools import new_client
from mcplock.connect.http.token_store import held_tokens
from mcplock.connect.http.tokens import SIGNED_IN, SIGNED_OUT, remembered
from mcplock.core.errors import DeniedError, ServerError, StoreError, cause_of
from mcplock.core.launch import OAuthClient, Target

_MOST_RENEWALS = 3
# RFC 7009 wants a 200 for a token that is dead already, but some servers say so instead.
_DEAD_ALREADY = ("invalid_token",)


class IrrevocableError(ServerError):
    """No later try can revoke the tokens either."""


def revoke_tokens(folder: Path, client: OAuthClient, egress: Egress) -> None:
    """Revokes all that the folder holds, or as many as can be and then raises `ServerError`. Writes nothing.

    The SDK's `delete_tokens` removes them first, and leaves the access token to the server's discretion.
    """

    async def flow() -> None:
        tried: list[oauth.Tokens | None] = []
        faults: list[ServerError] = []
        for _ in range(_MOST_RENEWALS + 1):
            # A running guard may have renewed them meanwhile.
            if not (untried := [each for each in held_tokens(folder) if each.tokens not in tried]):
                break
            for stored in untried:
                tried.append(stored.tokens)
                try:
                    await _revoke_both(stored, folder, client, egress)
                except ServerError as fault:
                    faults.append(fault)
        else:
            raise ServerError("another process keeps renewing them", "stop it")
        if faults:  # One that another try may mend comes first, so that the tokens are kept for it.
            raise min(faults, key=lambda fault: isinstance(fault, IrrevocableError))

    run_flow(flow())


def forget(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except OSError as fault:
        raise StoreError(f"cannot remove {folder}: {cause_of(fault)}", "remove it by hand") from None


def set_aside(folder: Path, egress: Egress) -> None:
    """Takes a login out of use, in running guards too, and keeps its tokens to be revoked later."""

    async def flow() -> None:
        for url in {stored.context.server_url for stored in held_tokens(folder)}:
            await user_auth(Target("auto", url=url), egress, folder, None).delete_tokens(revoke=False)

    with contextlib.suppress(OSError):
        (folder / SIGNED_IN).replace(folder / SIGNED_OUT)
    with contextlib.suppress(ServerError):  # The logout is reported as failed in any case.
        run_flow(flow())


async def _revoke_both(stored: oauth.StoredTokens, folder: Path, client: OAuthClient, egress: Egress) -> None:
    tokens, url = stored.tokens, stored.context.server_url
    assert tokens
    auth = user_auth(Target("auto", url=url, oauth=client), egress, folder, remembered(folder, "issuer"))
    context = oauth.StepContext(
        server_url=url,
        settings=await auth.get_settings(),
        client_metadata_url=client.metadata_url or remembered(folder, "clientMetadataUrl"),
        http_client_factory=partial(new_client, egress),
    )
    kinds = {"refresh": tokens} if tokens.refresh_token else {}
    kinds["access"] = tokens.model_copy(update={"refresh_token": None})
    refused = []
    for kind, each in kinds.items():
        try:
            if not await oauth.OAuthSteps().revoke(context, each):
                raise IrrevocableError("its authorization server has no revocation endpoint")
        except oauth.OAuthUnavailableError:
            raise ServerError("its authorization server is unreachable or unavailable", "try again later") from None
        except oauth.AuthorizationRequiredError:
            cause = "the secret of the OAuth client that they were issued to is not known here"
            raise ServerError(cause, "run this where a config gives that client's `oauth` table") from None
        except oauth.OAuthError as error:
            if error.error_code not in _DEAD_ALREADY and (kind == "refresh" or not tokens.expired):
                refused.append(kind)
        except DeniedError as error:
            cause = f"its authorization server may not be contacted: {error.denial._replace(detour=None).message}"
            raise ServerError(cause, "have the policy changed, or revoke them at the provider") from None
    if refused:
        raise ServerError(f"its authorization server refused to revoke the {' and the '.join(refused)} token")
