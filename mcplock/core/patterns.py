"""Names with `*` in them, as settings give them."""


def fits(name: str, pattern: str) -> bool:
    """Only `*` is special, since a name may hold any other character."""
    first, *rest = pattern.split("*")
    if not rest or not name.startswith(first):
        return name == pattern
    at = len(first)
    for part in rest[:-1]:
        if (found := name.find(part, at)) < 0:
            return False
        at = found + len(part)
    return name[at:].endswith(rest[-1])
