"""Removes the installs that are no longer used, and of those only what they brought."""

import contextlib
import re
import shutil
import time
from pathlib import Path

from mcplock.core.release import ReleaseError
from mcplock.releases.data.carrying import carry
from mcplock.releases.data.dataset import Dataset, data_folder, served_mark
from mcplock.releases.data.places import open_files
from mcplock.releases.manifest import MANIFEST, differences, read_manifest
from mcplock.releases.turns import DATASET, DAY, READY, UNFINISHED, attempts_in, held, is_ready, is_run_from
from mcplock.system.files import make_private_folder

_UNUSED_DAYS = 60


def prune(top: Path) -> None:
    """Removes the unused and the replaced installs in the folder. Whatever is in doubt stays."""
    for home in (each for each in top.glob("*") if re.fullmatch(r"[0-9a-f]{12}", each.name)):
        with contextlib.suppress(OSError, ReleaseError):
            if _is_unused(home) or _replaced_in(home):
                with held(home, wait=False) as free:
                    if free:
                        _prune_home(home)


def remove_unfinished(home: Path) -> None:
    for mark in home.glob(f"*{UNFINISHED}"):
        shutil.rmtree(mark.with_suffix(""), ignore_errors=True)
        if not mark.with_suffix("").exists():
            mark.unlink()


def _prune_home(home: Path) -> None:
    is_unused = _is_unused(home)
    attempts = attempts_in(home) if is_unused else _replaced_in(home)
    for folder in set(attempts) - open_files(attempts).keys():
        if is_run_from(folder) or ((home / DATASET).exists() and not _save_written(folder)):
            continue
        if is_ready(folder):
            (home / READY).unlink()
        # From here on, a half-removed folder is not taken for one whose data was deleted.
        folder.with_suffix(UNFINISHED).touch()
        (folder / MANIFEST).unlink(missing_ok=True)
        served_mark(folder).unlink(missing_ok=True)
    remove_unfinished(home)
    if is_unused and not attempts_in(home):
        shutil.rmtree(home)


def _save_written(folder: Path) -> bool:
    """Data goes to the store, and other files that are not as they came to `pruned/`. False if that cannot be told."""
    if (manifest := read_manifest(folder)) is None:
        return False
    dataset = Dataset(data_folder() / (folder.parent / DATASET).read_text())
    carry(dataset, "", None, {folder: "install"}, None)
    found = differences(folder, manifest)
    unserved = [] if served_mark(folder).exists() else found.data
    for name in (*found.changed, *found.code, *found.links, *unserved):
        kept = dataset.folder / "pruned" / f"{folder.parent.name}-{folder.name}" / name
        make_private_folder(kept.parent)
        shutil.move(folder / name, kept)
    return True


def _replaced_in(home: Path) -> list[Path]:
    """A day after `--reinstall`, so that a guard which had just chosen one has started it."""
    attempts = attempts_in(home)
    ready = next(filter(is_ready, attempts), None)
    return [each for each in attempts if each != ready] if ready and _days_since(ready / MANIFEST) > 1 else []


def _is_unused(home: Path) -> bool:
    if (home / READY).exists():
        return _days_since(home / READY) > _UNUSED_DAYS
    return _days_since(home) > 1


def _days_since(path: Path) -> float:
    return (time.time() - path.stat().st_mtime) / DAY
