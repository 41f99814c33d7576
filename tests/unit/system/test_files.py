"""Text keeps its bytes through an edit, and no file that a checkout holds is read without end."""

import os

import pytest

from mcplock.core.errors import ConfigError
from mcplock.core.limits import MAX_BYTES
from mcplock.system.files import decode_text, read_tool_file


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["unmarked", "marked"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_an_edit_keeps_the_mark_and_the_byte_order(mark, encoding):
    file = decode_text(f"{mark}# é\r\n".encode(encoding), "a", ConfigError)
    assert file.text == "# é\r\n"
    assert file.encoded("# ü\r\n") == f"{mark}# ü\r\n".encode(encoding)


@pytest.mark.parametrize(
    ("data", "name"), [(b"a\n\xe9", "UTF-8"), (b"\xef\xbb\xbfa\n\xe9", "UTF-8"), (b"\xff\xfea\0\n\0b", "UTF-16-LE")]
)
def test_bad_bytes_are_named_with_their_line(data, name):
    with pytest.raises(ConfigError, match=f"not valid {name}$") as raised:
        decode_text(data, "a", ConfigError)
    assert raised.value.place.line == 2


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes among files")
def test_a_pipe_or_no_file_is_empty(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert [read_tool_file(tmp_path / name, ConfigError) for name in ("pipe", "absent", "pipe/below")] == [""] * 3


def test_a_tools_file_over_the_limit_is_refused(tmp_path):
    with (tmp_path / ".npmrc").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ConfigError, match="over the limit"):
        read_tool_file(tmp_path / ".npmrc", ConfigError)
