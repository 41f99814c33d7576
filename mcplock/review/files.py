"""An installed package's files, and reading one as text."""

import codecs
import io
import os
import re
import tokenize
from collections.abc import Mapping
from typing import NamedTuple

from mcplock.core.errors import cause_of
from mcplock.review.comments import Language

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


class Content(NamedTuple):
    # As much as can be read.
    text: str
    # What the file is, such as "a link", if that is not all.
    why_not: str | None = None


def content_of(file: File) -> Content:
    """Reads a file as its runtime would."""
    if file.content.startswith(("link ", "special")):
        return Content("", "a link" if file.content.startswith("link ") else "not a regular file")
    try:
        with open(file.path, "rb") as opened:
            if opened.peek(4).startswith(_NATIVE_STARTS):
                return Content("", NATIVE)
            if os.fstat(opened.fileno()).st_size > MOST_BYTES:
                return Content("", f"over {MOST_BYTES // 2**20} MiB")
            data = opened.read()
    except OSError as fault:
        return Content("", f"unreadable: {cause_of(fault)}")
    return _decoded(data, _LANGUAGES.get(file.path.rpartition(".")[2].lower()))


def _decoded(data: bytes, language: Language | None) -> Content:
    """A runtime passes over stray bytes in a comment, so those must not keep a file from being searched."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_wide and b"\0" in data and language != "javascript":
        return Content("", "binary")
    try:
        encoding = "utf-16" if is_wide else "utf-8-sig"
        if language == "python" and not is_wide:
            encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        text = data.decode(encoding)
    except (ValueError, SyntaxError, LookupError):
        return Content(data.decode("utf-8-sig", "backslashreplace"), "undecodable")
    return Content(text, "binary" if text.count("\0") * 4 > len(text) else None)


def language_of(name: str, text: str) -> Language:
    if language := _LANGUAGES.get(name.rpartition(".")[2].lower()):
        return language
    if shebang := re.match(r"#!.{0,200}?\b(node|bun|deno|python)", text):
        return "python" if shebang[1] == "python" else "javascript"
    return "other"
