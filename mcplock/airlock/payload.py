"""A held call's payload: its exact parameters. What is stored is what is shown, signed and sent."""

from mcplock.core import protocol
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import AirlockError, MalformedError
from mcplock.core.jsontext import Json, JsonObject, Number, as_object, encode_exact, parse_exact, size_outside_strings
from mcplock.core.limits import MAX_DEPTH
from mcplock.core.lookalikes import folded

MAX_PAYLOAD = 1024 * 1024
# Room for what a request has besides its payload.
_ENVELOPE_ROOM = 64 * 1024

# The protocol's own members of `_meta`, which belong to one request and not to the call. They are not stored.
_PER_REQUEST = frozenset(
    {
        *(protocol.VERSION_KEY, protocol.CAPABILITIES_KEY, protocol.CLIENT_KEY, "io.modelcontextprotocol/logLevel"),
        *("progressToken", "traceparent", "tracestate", "baggage"),
    }
)


def params_to_hold(request: bytes) -> JsonObject:
    """Returns a call's parameters, or raises `AirlockError` if a person could not be sure of them."""
    if len(request) > 8 * MAX_PAYLOAD or size_outside_strings(request) > MAX_PAYLOAD + _ENVELOPE_ROOM:
        raise _too_large()
    try:
        params = _without_meta(protocol.params_of(parse_exact(request)), _PER_REQUEST)
        _check(params, 1)
        if len(encode_exact(params)) > MAX_PAYLOAD:
            raise _too_large()
    except MalformedError as error:
        raise AirlockError(f"its payload {error.message}") from None
    return params


def payload_file(params: JsonObject, salt: str) -> bytes:
    """The salt keeps the file's digest from confirming a guess at the parameters."""
    return encode_exact({"salt": salt, "params": params}) + b"\n"


def params_in(payload: bytes) -> JsonObject:
    """Numbers are `Number`s. Raises `AirlockError`."""
    try:
        params = parse_exact(payload)["params"]
        _check(params, 1)
        if isinstance(params["name"], str):
            return as_object(params)
    except (MalformedError, LookupError, TypeError):
        pass
    raise AirlockError("the payload is damaged")


def repeat_key(params: JsonObject) -> str:
    """Equal for a call and its repeat.

    Neither the order of members counts, nor `_meta`, in which clients number their calls. The stored ones are sent.
    """
    return digest_bytes(encode_exact({key: value for key, value in params.items() if key != "_meta"}, sort=True))


def request_with(params: JsonObject, request: bytes) -> bytes:
    """The stored parameters, under the id and the per-request members of the request that is waiting."""
    waiting = parse_exact(request)
    meta = {key: value for key, value in protocol.meta_of(waiting).items() if key in _PER_REQUEST}
    sent = {**params, "_meta": as_object(params.get("_meta")) | meta} if meta else params
    return encode_exact(protocol.request(waiting["id"], "tools/call", sent))


def next_round(sent: bytes, request: bytes) -> bytes | None:
    """Returns what to send if `request` only repeats `sent` with the input that the server asked for; else None."""
    try:
        earlier, now = params_to_hold(sent), params_to_hold(request)
    except AirlockError:
        return None
    call, repeated = (
        {key: value for key, value in params.items() if key not in protocol.ROUND_TRIP_KEYS}
        for params in (earlier, now)
    )
    answers = {key: now[key] for key in protocol.ROUND_TRIP_KEYS if key in now}
    return request_with(call | answers, request) if repeat_key(call) == repeat_key(repeated) else None


def _without_meta(params: JsonObject, names: frozenset[str]) -> JsonObject:
    if not isinstance(meta := params.get("_meta"), dict):
        return params
    kept = {key: value for key, value in meta.items() if key not in names}
    return {key: kept if key == "_meta" else value for key, value in params.items() if key != "_meta" or kept}


def _check(value: Json, depth: int) -> None:
    if isinstance(value, Number) and value[-1] in "Ny":
        raise MalformedError("holds NaN or Infinity, which is not JSON")
    if isinstance(value, dict) and _is_ambiguous(value):
        raise MalformedError("has two members whose names differ only in case, which servers read in different ways")
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise MalformedError(f"is nested deeper than the limit of {MAX_DEPTH}")
        for child in value.values() if isinstance(value, dict) else value:
            _check(child, depth + 1)


def _is_ambiguous(members: JsonObject) -> bool:
    """Lookalikes with one value, as `http_proxy` and `HTTP_PROXY` often are, leave nothing to disagree on."""
    names = len({folded(key) for key in members})
    return names < len(members) and names < len({(folded(key), encode_exact(each)) for key, each in members.items()})


def _too_large() -> AirlockError:
    return AirlockError("its payload is over the limit of 1 MiB", "send it in smaller calls")
