"""An installed package's files, and reading one as text."""

import codecs
import io
import os
import re
import tokenize
from collections.abc import Mapping
from typing import NamedTuple

from mcplock.core.errors import cause_of
from mcplock.review.source import Language

MOST_BYTES = 32 * 2**20
NATIVE = "a native binary"

# ELF, Mach-O, a universal Mach-O file, WebAssembly, and a Windows program.
_NATIVE_STARTS = (
    b"\x7fELF",
    b"\xcf\xfa\xed\xfe",
    b"\xce\xfa\xed\xfe",
    b"\xca\xfe\xba\xbe",
    b"\0asm",
    b"MZ\x90",
    b"MZx\0",
)
_LANGUAGES: Mapping[str, Language] = {
    **dict.fromkeys(("js", "cjs", "mjs", "jsx", "ts", "cts", "mts", "tsx"), "javascript"),
    **dict.fromkeys(("py", "pyw", "pyi", "pth"), "python"),
    **dict.fromkeys(("json", "map"), "json"),
}


class File(NamedTuple):
    path: str
    # As the install's manifest has it, so that equal files need not be read.
    content: str


class Package(NamedTuple):
    """One installed copy. A file's name is from the package's folder, or for Python from `site-packages`."""

    name: str
    version: str
    files: Mapping[str, File]


class UnreadableError(Exception):
    """`why` says what the file is, such as "a link"."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.why = why


def text_of(file: File) -> str:
    """Reads a file as its runtime would. Raises `UnreadableError`."""
    if file.content.startswith(("link ", "special")):
        raise UnreadableError("a link" if file.content.startswith("link ") else "not a regular file")
    try:
        with open(file.path, "rb") as opened:
            if opened.peek(4).startswith(_NATIVE_STARTS):
                raise UnreadableError(NATIVE)
            if os.fstat(opened.fileno()).st_size > MOST_BYTES:
                raise UnreadableError(f"over {MOST_BYTES // 2**20} MiB")
            data = opened.read()
    except OSError as fault:
        raise UnreadableError(f"unreadable: {cause_of(fault)}") from None
    language = _LANGUAGES.get(file.path.rpartition(".")[2].lower())
    # Node.js runs a file with stray bytes, so those must not keep it from being searched.
    if language == "javascript":
        return data.decode("utf-8-sig", "replace")
    try:
        if language == "python":
            return data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return data.decode("utf-16")
        if b"\0" in data:
            raise UnreadableError("binary")
        return data.decode("utf-8-sig")
    except (ValueError, SyntaxError, LookupError):
        raise UnreadableError("undecodable") from None


def language_of(name: str, text: str) -> Language:
    if language := _LANGUAGES.get(name.rpartition(".")[2].lower()):
        return language
    if shebang := re.match(r"#!.{0,200}?\b(node|bun|deno|python)", text):
        return "python" if shebang[1] == "python" else "javascript"
    return "other"
