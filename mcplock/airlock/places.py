"""Masks a server's command and variables for an approver, but not the hosts and databases that they name.

Masking hides any word that is not plain language, so `db-prod3.example` and `db-test3.example` would look the same.
"""

import re
from collections.abc import Callable, Sequence

from mcplock.core.masking import MASK, is_secret_name, masked_tokens, masked_words

# Hides the server's known secrets in a text.
Mask = Callable[[str], str]

_NAME_OF_A_PLACE = r"""(?ix) [\w -]*
    (host | server | endpoint | data\ source | db | database | catalog | schema | bucket
    | cluster | namespace | context | region | profile | project | env | environment | stage)
    ([_-]?(name|id))?
    """
_PLACE = r"(tcp:)?[\w.][\w.-]*([:,]\d{1,5})?"


def shown_command(words: Sequence[str], mask: Mask) -> list[str]:
    shown = []
    for before, word, masked in zip(["", *words], words, masked_words(words), strict=False):
        flag = before if re.fullmatch(r"-[\w-]+", before) else ""
        if is_secret_name(flag):
            shown.append(mask(masked))
        elif _is_place(word) or _is_place(f"{flag}={word}"):
            shown.append(word)
        else:
            shown.append(_with_its_places(word, mask(masked)))
    return shown


def shown_variable(name: str, value: str, mask: Mask) -> str:
    """Gives a variable or a header as `NAME=value`."""
    if is_secret_name(name):
        return f"{name}={MASK}"
    if _is_place(f"{name}={value}"):
        return f"{name}={value}"
    return f"{name}={_with_its_places(value, mask(masked_words(['', value])[1]))}"


def _with_its_places(text: str, masked: str) -> str:
    """Returns `masked`, unless that hides where a connection string leads, as in `Host=db1;Password=...`."""
    places = list(filter(_is_place, text.split(";")))
    if "://" in text or all(place in masked for place in places):  # A URL's host is never masked.
        return masked
    return ";".join([*places, MASK])


def _is_place(setting: str) -> bool:
    name, _, value = setting.partition("=")
    is_named_so = re.fullmatch(_NAME_OF_A_PLACE, name) and not is_secret_name(name)
    return bool(is_named_so and re.fullmatch(_PLACE, value) and masked_tokens(value) == value)
