"""The text behind digests, one file each. No verdict needs it, so every fault here is only a miss."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from mcplock.core.digests import DIGEST, PREFIX, bare, digest_bytes
from mcplock.core.errors import LockError
from mcplock.core.limits import MAX_BYTES
from mcplock.core.masking import MaskedText, Secrets
from mcplock.system.files import make_private_folder, read_text, replace_file, stamp
from mcplock.system.folders import cache_folder

_DEFAULT_LIMIT_MIB = 256
_BLOCK = 4096
_MASKED = ".masked"


class TextCache:
    def __init__(self) -> None:
        self._texts = cache_folder() / "text"
        self._locks = cache_folder() / "locks"
        self._grown = False

    def verified(self, digest: str) -> bytes | None:
        text = self._read(bare(digest))
        return text if text is not None and digest_bytes(text) == digest else None

    def get(self, digest: str) -> bytes | None:
        """Give the text behind a digest, or else a masked copy, for which no digest vouches."""
        if (text := self.verified(digest)) is not None:
            return text
        masked = MaskedText(self._read(bare(digest) + _MASKED) or b"")
        return masked if masked.is_json() else None

    def _read(self, name: str) -> bytes | None:
        with contextlib.suppress(OSError), (self._texts / name).open("rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES))
        return None

    def put(self, texts: Mapping[str, bytes], secrets: Secrets) -> None:
        with contextlib.suppress(OSError):
            make_private_folder(self._texts)
            stored = secrets.for_storage(texts)
            unescaped = [secret.encode(errors="replace") for secret in secrets.likely]
            for digest in texts:
                path, text = os.path.join(self._texts, bare(digest)), stored.get(digest)
                # A skill's file is no JSON, so a secret in it is not spelled as `for_storage` looks for it.
                if text and not isinstance(text, MaskedText) and any(each in text for each in unescaped):
                    text = None
                if text is None or isinstance(text, MaskedText):
                    Path(path).unlink(missing_ok=True)  # From before it was known for a secret.
                    path += _MASKED
                if text and not _holds(path, text):
                    self._grown = True
                    with open(path, "wb", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                        file.write(text)

    def tidy(self, lock_path: Path) -> None:
        """Note that this lock is in use, then drop the oldest texts that no lock in use pins."""
        with contextlib.suppress(OSError):
            location = os.fsencode(os.path.realpath(lock_path))
            note = self._locks / bare(digest_bytes(location))
            if stamp(note) is None:
                make_private_folder(self._locks)
                replace_file(note, location, private=True, durable=False)
            if self._grown:
                self._grown = False
                self._shrink()

    def _shrink(self) -> None:
        setting = os.environ.get("MCPLOCK_CACHE_MIB", "")
        limit = (int(setting) if setting.isdecimal() else _DEFAULT_LIMIT_MIB) * 1024 * 1024
        with os.scandir(self._texts) as entries:
            files = [(entry.stat().st_mtime_ns, max(entry.stat().st_size, _BLOCK), entry.name) for entry in entries]
        excess = sum(size for _, size, _ in files) - limit
        pinned = self._pinned() if excess > 0 else set()
        for _, size, name in sorted(files):
            if excess <= 0:
                break
            if PREFIX + name.removesuffix(_MASKED) not in pinned:
                (self._texts / name).unlink(missing_ok=True)
                excess -= size

    def _pinned(self) -> set[str]:
        pinned: set[str] = set()
        for note in self._locks.iterdir():
            try:
                lock = Path(os.fsdecode(note.read_bytes()))
                pinned.update(DIGEST.findall(read_text(lock, lock.name, LockError).text))
            except (OSError, ValueError, LockError):
                note.unlink(missing_ok=True)
        return pinned


def _holds(path: str, text: bytes) -> bool:
    try:
        with open(path, "rb", 0) as file:
            return bool(file.read(len(text) + 1) == text)
    except FileNotFoundError:
        return False
