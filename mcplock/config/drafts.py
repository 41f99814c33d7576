"""New texts for a person's files, which are written all or not at all."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mcplock.config.syntax.document import read_file
from mcplock.core.errors import ConfigError, UsageError, cause_of
from mcplock.system.files import (
    TextFile,
    exclusive,
    is_present,
    make_private_folder,
    replace_file,
    replace_without_copy,
)
from mcplock.system.folders import state_folder


class Draft(NamedTuple):
    path: Path
    shown: str
    # None if there is no such file yet.
    before: TextFile | None
    after: str

    @property
    def old_text(self) -> str:
        return self.before.text if self.before else ""


def unchanged_draft(path: Path, shown: str) -> Draft:
    before = _current(path, shown)
    return Draft(path, shown, before, before.text if before else "")


def write_draft(draft: Draft) -> None:
    """Write the new text, unless the file has changed since it was read."""
    try:
        draft.path.parent.mkdir(parents=True, exist_ok=True)
        with exclusive(draft.path):
            if _current(draft.path, draft.shown) != draft.before:
                raise ConfigError(
                    f"{draft.shown} changed while it was being edited, and was left alone", "run it again"
                )
            if draft.before:
                replace_without_copy(draft.path, draft.before.encoded(draft.after), _scratch_folders(draft.path))
            else:
                replace_file(draft.path, draft.after.encode())
    except OSError as fault:
        raise ConfigError(
            f"cannot write {draft.shown}: {cause_of(fault)}", "it is as it was; check its folder"
        ) from None


@contextlib.contextmanager
def written_together(drafts: Iterable[Draft]) -> Iterator[None]:
    """Write the drafts, and put the files back if one of them, or the block, fails."""
    with contextlib.ExitStack() as undo:
        for draft in drafts:
            write_draft(draft)
            undo.callback(_put_back, draft)
        yield
        undo.pop_all()


def _put_back(draft: Draft) -> None:
    if draft.before is None:
        draft.path.unlink(missing_ok=True)
        return
    written = TextFile(draft.after, draft.before.encoded(draft.after)[:4])
    write_draft(Draft(draft.path, draft.shown, written, draft.before.text))


def _current(path: Path, shown: str) -> TextFile | None:
    return read_file(path, shown) if is_present(path) else None


def _scratch_folders(path: Path) -> list[Path]:
    """Where a copy of a config, secrets included, cannot be committed."""
    repositories = (folder / ".git" for folder in path.parents if os.path.isdir(folder / ".git"))
    own = []
    with contextlib.suppress(UsageError, OSError):
        make_private_folder(state_folder())
        own.append(state_folder())
    return [*own, *islice(repositories, 1)]
