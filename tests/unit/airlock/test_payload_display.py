"""What an approver is shown of a payload."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcplock.airlock.payload import payload_file
from mcplock.airlock.request import ApprovalRequest, HeldCall, Subject
from mcplock.commands.airlock.payload_text import payload_rows, quoted
from mcplock.commands.airlock.text import call_lines
from mcplock.core.escaping import has_hidden
from mcplock.core.jsontext import parse_exact
from mcplock.report.terminal import plain

TRICKY = st.text(st.sampled_from([*' \\"nx1b{}:#[a|', "\n", "\x1b", "\u202e", "\u3164", "\u4e00"]), max_size=300)


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("1.10", "1.10"),
        ("12345678901234567890123", "12345678901234567890123"),
        ('"1.10"', '"1.10"'),
        ("null", "null"),
        ('"null"', '"null"'),
        ("[]", "[]"),
        (r'"ab\\n\n"', r'"ab\\n\n"'),
        (r'"\u001b[2J\u202e\u200b\u00a0\ud800"', r'"\x1b[2J\u202e\u200b\xa0\ud800"'),
        (f'"a{" " * 500}b"', r'"a\{500 spaces}b"'),
        (r'"[bold]<b>\""', r'"[bold]<b>\""'),
    ],
)
def test_a_value(written, shown):
    assert list(payload_rows({"a": parse_exact(written.encode())})) == [(0, "a", shown, False)]


def test_a_name_cannot_pass_for_an_item_or_a_row():
    rows = payload_rows({"[0]": [True], "a: 1": {}, "p\u0430y": None})
    assert [row[:2] for row in rows] == [(0, '"[0]"'), (1, "[0]"), (0, '"a: 1"'), (0, '"p\u0430y"')]


@given(st.sets(TRICKY, min_size=2, max_size=8))
def test_different_strings_look_different(texts):
    shown = set(map(quoted, texts))
    assert len(shown) == len(texts)
    assert not any(map(has_hidden, shown))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('if a:\n    print("\\n")', ["2 lines", "1|if a:", '2|    print("\\n")']),
        ("a\\\n\tb\u202e ", ["2 lines, with escapes", "1|a\\\\", r"2|\tb\u202e\{1 space}"]),
        (f"a{' ' * 99}b\r\nc", ["2 lines, with escapes", r"1|a\{99 spaces}b\r", "2|c"]),
        ("a" + "\n" * 500 + "b", ["501 lines", "  1|a", "2-500|", "501|b"]),
    ],
)
def test_code_is_shown_as_lines(text, shown):
    heading, *lines = payload_rows({"code": text})
    assert [heading.text, *(f"{line.label}|{line.text}" for line in lines)] == shown


@given(
    st.sets(st.lists(st.sampled_from([*" \\tn\n\t", "\\{1 space}", "\n" * 4])).map("".join), min_size=2, max_size=30)
)
def test_different_texts_have_different_rows(texts):
    rows = {tuple(payload_rows({"a": text})) for text in texts}
    assert len(rows) == len(texts) and not any(has_hidden(row.text) for each in rows for row in each)


@given(TRICKY.map(lambda text: text.replace("\n", "\r")), st.integers(40, 120))
def test_folding_loses_no_character(text, width):
    request = ApprovalRequest("0" * 12, Subject("s", "", None, "", "t", "", "", True, 1), "", "", "", 0, 1)
    call = HeldCall(request, payload_file({"name": "t", "a": text}, ""), "")
    lines = list(map(plain, call_lines(call, None, 0, width)))
    first, *rest = lines[lines.index('  name: "t"') + 1 : -1]
    assert all(line.startswith("    |") and len(line) <= width for line in rest)
    assert first.removeprefix("  a: ") + "".join(line[5:] for line in rest) == quoted(text)
