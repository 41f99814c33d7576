"""HTTP statuses and library exceptions, as errors in our own words."""

import socket
import ssl
from collections.abc import Iterator

from httpx2 import ConnectError, Response, TransportError

from mcplock.core.errors import SERVER_ID, MalformedError, ServerError, SessionExpiredError
from mcplock.core.limits import MESSAGE_TOO_LARGE

_LOGIN_HINT = f"run `mcplock login {SERVER_ID}`, or put a token in the entry's `headers`"
_NO_ACCESS = "refused access (HTTP 403)", "check the account's permissions and the token's scopes"


def refusal(response: Response) -> ServerError:
    status = response.status_code
    if status == 401:
        what = "rejected the credentials" if "authorization" in response.request.headers else "needs a login"
        return ServerError(f"{what} (HTTP 401)", _LOGIN_HINT)
    if status == 403:
        return ServerError(*_NO_ACCESS)
    if status == 404:
        return ServerError("has no MCP endpoint at that URL (HTTP 404)", "check the URL's path and the entry's `type`")
    if status == 429:
        return ServerError("is limiting requests (HTTP 429)", "try again later")
    if status >= 500:
        return ServerError(f"had an internal fault or is unavailable (HTTP {status})", "try again later")
    return ServerError(f"refused the request (HTTP {status})", "check the URL, and whether `type` is `http` or `sse`")


def session_ended(status: int) -> SessionExpiredError:
    return SessionExpiredError(f"ended the session (HTTP {status})", "try again")


def _causes(fault: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if fault is None:
            return
        yield fault
        earlier = fault.__cause__ or fault.__context__  # httpx2's pool raises `from None`, which leaves only a context.
        fault = fault.exceptions[0] if isinstance(fault, BaseExceptionGroup) else earlier


def explained(fault: Exception) -> ServerError:
    """The fault as an error for the user. Never the library's own text, which can quote a URL or a header."""
    for cause in _causes(fault):
        if isinstance(cause, ServerError):
            return cause
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ServerError("has a TLS certificate that is not trusted", "for a private CA, set SSL_CERT_FILE")
        if isinstance(cause, ssl.SSLError):
            return ServerError("failed the TLS handshake", "check that the URL's scheme and port are right")
        if isinstance(cause, socket.gaierror):
            return ServerError("has a host name that DNS cannot resolve", "check the URL and the network")
        if isinstance(cause, ConnectionRefusedError):
            return ServerError("refused the connection", "check that it is running, and the URL's port")
    if type(fault).__module__.startswith("mcp."):
        return _oauth_error(fault)
    if isinstance(fault, MemoryError):
        return MalformedError(MESSAGE_TOO_LARGE)
    if isinstance(fault, ConnectError):
        return ServerError("could not be reached", "check the network and the proxy settings")
    kind = "" if isinstance(fault, TransportError) else f" ({type(fault).__name__})"
    return ServerError(f"broke off the exchange{kind}", "try again; check the URL and proxy settings")


def _oauth_error(fault: Exception) -> ServerError:
    from mcp.client import oauth

    reason = getattr(fault, "reason", None)
    if isinstance(fault, oauth.AuthorizationRequiredError) and fault.challenge and fault.challenge.insufficient_scope:
        return ServerError(
            "needs more scopes than the login has (HTTP 403)", f"run `mcplock login {SERVER_ID}` to ask for them"
        )
    if reason in ("scope_not_granted", "insufficient_scope"):
        return ServerError(*_NO_ACCESS)
    if isinstance(fault, oauth.AuthorizationRequiredError):
        return ServerError("needs a new login (HTTP 401)", _LOGIN_HINT)
    if isinstance(fault, oauth.PreRegistrationRequiredError):
        return ServerError(
            "lets no client register itself", "add a registered client's id to the entry's `oauth` table"
        )
    if isinstance(fault, oauth.OAuthUnavailableError):
        return ServerError("has an authorization server that is unavailable", "try again later", [str(fault)])
    return ServerError("could not be authorized", "check the OAuth client's id, secret and issuer", [str(fault)])
