import pytest

from mcplock.config.syntax.document import parse_document
from mcplock.core.errors import ConfigError


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a:\n~~b: 1\n", 2),
        ("a:\n  - name: x\n    command:~node\n    args: []\n", 3),
        ("a:\n  -~name: x\n", 2),
        ("a:\n  command: ~node\n", 2),
        ("a:\n  b: 1\n ~c: 2\n", 3),
    ],
)
def test_a_no_break_space_in_the_structure_is_named(text, line):
    with pytest.raises(ConfigError, match=f"x.yaml:{line}: a no-break space"):
        parse_document(text.replace("~", "\u00a0"), "yaml", "x.yaml")


@pytest.mark.parametrize("text", ["a: 10~km", 'a: "~b"', "a: |\n  Note:~b\n  ~c\n", "# Note:~x\na: b~c"])
def test_one_in_text_is_kept(text):
    assert "\u00a0" in parse_document(text.replace("~", "\u00a0"), "yaml", "x.yaml").value["a"]
