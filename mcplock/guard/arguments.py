"""The digest of a call's arguments. Two calls that a server can tell apart never share one."""

from collections.abc import Iterator
from decimal import Decimal

from mcplock.core.digests import canonical, digest_bytes, utf16_order
from mcplock.core.errors import MalformedError
from mcplock.core.jsontext import Json, Number, encode, parse, parse_exact
from mcplock.core.protocol import params_of


def arguments_digest(request: bytes) -> str:
    """Digests the canonical form. If that rounds a number (RFC 8785 has only doubles), all follow it as written."""
    arguments = params_of(parse(request)).get("arguments", {})
    try:
        text = canonical(arguments)
    except MalformedError:  # They have no canonical form, but the call is not ours to refuse.
        text = encode(arguments)
    exact = params_of(parse_exact(request)).get("arguments")
    numbers = list(_numbers(exact))
    if any(_is_rounded(number) for number in numbers):
        text += "".join(f"\n{number}" for number in numbers).encode()
    return digest_bytes(text)


def _is_rounded(number: Number) -> bool:
    try:
        return Decimal(number) != Decimal(repr(float(number)))
    except ArithmeticError:
        return True


def _numbers(value: Json) -> Iterator[Number]:
    """Yields the numbers in the order of the canonical form."""
    stack = [value]
    while stack:
        match stack.pop():
            case Number() as number:
                yield number
            case dict() as members:
                stack += (members[key] for key in sorted(members, key=utf16_order, reverse=True))
            case list() as items:
                stack += reversed(items)
