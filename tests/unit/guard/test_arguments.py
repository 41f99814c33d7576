import pytest

from mcplock.core.digests import digest
from mcplock.guard.arguments import arguments_digest


def of(arguments):
    return arguments_digest(b'{"params":{"name":"a","arguments":%s}}' % arguments.encode())


def test_ordinary_arguments_have_the_usual_digest():
    assert of('{"b": [1.50, 1e2], "a": 9007199254740992}') == digest({"a": 2**53, "b": [1.5, 100]})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("9007199254740992", "9007199254740993"),
        ("0.1", "0.10000000000000000001"),
        ("1e400", "2e400"),
        ("0", "1e-999999999999999999999"),
        ("[9007199254740993, 9007199254740992]", "[9007199254740992, 9007199254740993]"),
    ],
)
def test_numbers_that_a_double_would_round_are_told_apart(one, other):
    assert of(f'{{"n": {one}}}') != of(f'{{"n": {other}}}')
