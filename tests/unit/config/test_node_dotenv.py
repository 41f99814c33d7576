"""The expected values are those of the `dotenv` package in Gemini CLI 0.72."""

import pytest

from mcplock.config.syntax.document import read_env_file
from mcplock.config.syntax.node_dotenv import parse_dotenv


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffA=1\r\nexport B = two words # why\rC: 3\nD:4\n# E=5\n", {"A": "1", "B": "two words", "C": "3"}),
        ("A=a#b\nB='a#b'\nC=`a'b`\n", {"A": "a", "B": "a#b", "C": "a'b"}),
        ('A="a\\nb"\nB=a\\nb\n', {"A": "a\nb", "B": "a\\nb"}),
        ("A='one\nB=inside'\nC=\nC=last", {"A": "one\nB=inside", "C": "last"}),
        ("A='open\nB=1", {"A": "'open", "B": "1"}),
        ("A='a' b\nB=", {"A": "'a' b", "B": ""}),
    ],
)
def test_assignments(text, expected):
    assert parse_dotenv(text) == expected


def test_an_env_file_is_read_as_vs_code_and_continue_read_it(tmp_path):
    (path := tmp_path / ".env").write_text('A: 1\nB=`two`\nC="C:\\temp"\nD=a#b\n')
    assert read_env_file(path, ".env") == {"A": "1", "B": "two", "C": "C:\\temp", "D": "a"}
