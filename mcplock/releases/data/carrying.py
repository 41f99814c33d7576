"""Brings what a server has written in one of its folders to the others.

Whatever is new goes into the store first, and from there to each folder that a server may start from. A version that
gives way is kept beside the store, and a file that cannot be carried stays where it is.
"""

import contextlib
import json
import os
import shutil
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from mcplock.core.errors import cause_of
from mcplock.core.release import ReleaseError
from mcplock.releases.data import places
from mcplock.releases.data.dataset import OWN_PATH, SUMMARY, Dataset, served_mark, watch_stamp
from mcplock.releases.data.places import Kind, Launcher, Ledger, Place, Seen, is_folder
from mcplock.releases.data.rules import Side, Versions, is_data, is_disposable, merged, package_of
from mcplock.releases.manifest import STAGED, files_in, sha256_of, stamp_of
from mcplock.releases.turns import held
from mcplock.system import native
from mcplock.system.files import flush_names, make_private_folder, replace_file
from mcplock.system.temporary import temporary

# The version and the stamp of an empty folder.
_FOLDER = "folder"
# The seconds that a server in another folder gets to end, as it does when a client restarts it.
_ENDING = 3


def carry(
    dataset: Dataset,
    package: str,
    launcher: Launcher | None,
    folders: Mapping[Path, Kind],
    into: Path | None,
    *,
    whole: bool = False,
    unclaimed: Collection[Path] = (),
) -> Mapping[str, Path]:
    """Merges the data of all the dataset's folders, hands it out, and returns the store's files.

    Raises `ReleaseError` if data cannot be merged, or `into` cannot be given all of it.
    `folders` are looked at besides those that the dataset knows. Without `launcher`, only installs are.
    The data in the `unclaimed` installs of mcplock 0.2 may be another project's, so it is only listed.
    """
    try:
        with held(dataset.folder, wait=True):
            make_private_folder(dataset.folder)
            dataset.remember()
            (dataset.folder / SUMMARY).unlink(missing_ok=True)
            with temporary(dataset.folder / "incoming") as incoming:
                make_private_folder(incoming)
                return _Carrying(dataset, package, launcher, incoming).run(folders, into, unclaimed, whole=whole)
    except OSError as fault:
        file = f" ({fault.filename})" if fault.filename else ""
        hint = "the data is still where it was; check the free space and the permissions, and try again"
        raise ReleaseError(f"its data could not be carried over{file}: {cause_of(fault)}", hint) from None


class _Carrying:
    def __init__(self, dataset: Dataset, package: str, launcher: Launcher | None, incoming: Path) -> None:
        self._dataset, self._package, self._launcher, self._incoming = dataset, package, launcher, incoming
        self._store = dataset.store
        self._ledger = places.read_ledger(dataset.folder)
        self._places: dict[Path, Place] = {}
        # For each place, the digest and the stamp of each file.
        self._now: dict[Path, dict[str, list[str]]] = {}
        self._running: Collection[Path] = ()

    def run(
        self, folders: Mapping[Path, Kind], into: Path | None, unclaimed: Collection[Path], *, whole: bool
    ) -> Mapping[str, Path]:
        known = {**{Path(name): seen.kind for name, seen in self._ledger.seen.items()}, **folders}
        self._places = places.places_of(self._dataset, self._package, self._launcher, known)
        for folder in known.keys() - self._places.keys():
            if not os.path.lexists(folder):
                self._ledger.seen.pop(str(folder), None)
        self._now = {folder: dict(self._versions(folder)) for folder in self._places}
        self._running = running = places.open_files(self._places) if len(self._places) > 2 else {}
        if into and into not in self._places:
            raise ReleaseError(f"{into} is damaged, so it cannot be given its data", "run `mcplock install`")
        if into or whole:
            self._refuse_altered(into)
        agreed = self._gather(is_in_use=any(not self._is_scratch(folder) for folder in running))
        for folder, place in self._places.items():
            if folder == into:
                self._deliver(folder, agreed, running.get(folder, set()))
            elif place.kind == "launcher" or (place.kind == "install" and folder in running):
                # It then stays as it is, and says so when a server is to be started from it.
                with contextlib.suppress(ReleaseError, OSError):
                    self._deliver(folder, agreed, running.get(folder, set()))
        if self._launcher:
            self._summarise(self._launcher, agreed, list(running), into, unclaimed)
        return {key: self._store / key for key in agreed}

    def _seen(self, folder: Path) -> dict[str, list[str]]:
        seen = self._ledger.seen.get(str(folder))
        return seen.files if seen and seen.birth == self._places[folder].birth else {}

    def _versions(self, folder: Path) -> Iterator[tuple[str, list[str]]]:
        """A changed file is copied first and the copy is hashed, since a server may be writing to it."""
        seen = self._seen(folder)
        for key, path in self._places[folder].data.items():
            if is_folder(key):
                yield key, [_FOLDER, _FOLDER]
                continue
            with contextlib.suppress(FileNotFoundError):
                stamp = stamp_of(path.stat())
                if key in seen and seen[key][1] == stamp:
                    yield key, seen[key]
                    continue
                _copy_flushed(path, self._incoming / "new")
                version = sha256_of(self._incoming / "new")
                native.replace(self._incoming / "new", self._incoming / version)
                yield key, [version, stamp]

    def _is_scratch(self, folder: Path) -> bool:
        return self._places[folder].kind == "install" and not served_mark(folder).exists()

    def _refuse_altered(self, into: Path | None) -> None:
        for folder, place in self._places.items():
            # Without `into`, the data is on its way to the launcher, whose own copies need not be carried.
            stays = folder == into or (
                place.kind == "launcher" and (into is None or self._places[into].kind == "launcher")
            )
            if place.altered and not (stays or self._is_scratch(folder)):
                what = "is a link" if place.altered[0].is_symlink() else "came with its package and has since changed"
                raise ReleaseError(
                    f"{place.altered[0]} {what}, so it cannot be carried over",
                    f"if it holds data, {OWN_PATH}; if not, delete it",
                )

    def _gather(self, *, is_in_use: bool) -> Versions:
        """Settles which version of each file holds, and gives those to the store."""
        sides = {}
        for folder, place in self._places.items():
            now = _digests(self._now[folder])
            before = {key: each for key, each in _digests(self._seen(folder)).items() if place.is_whole or key in now}
            if not (is_in_use and self._is_scratch(folder)):
                sides[str(folder)] = Side(before, now, self._is_scratch(folder))
        agreed, conflicts = merged(self._ledger.agreed, sides)
        for key, folders in conflicts.items():
            files = " and ".join(str(self._places[Path(folder)].data[key]) for folder in folders)
            raise ReleaseError(
                f"its data was changed in more than one place: {files}",
                "put what you want to keep into one of these files, and delete the other",
            )
        stored = _digests(self._now[self._store])
        for key, version in agreed.items():
            if not (is_folder(key) or (self._incoming / version).exists() or stored.get(key) == version):
                source = next(at for at, now in self._now.items() if now.get(key, [""])[0] == version)
                _copy_flushed(self._places[source].data[key], self._incoming / version)
        self._write(self._store, agreed)
        for folder in self._places:
            if not self._is_scratch(folder) or _digests(self._now[folder]) == agreed:
                self._note(folder)
            self._ledger.seen.setdefault(str(folder), Seen("install", "", {}))
        self._ledger = Ledger(dict(agreed), self._ledger.seen)
        places.write_ledger(self._dataset.folder, self._ledger)
        return agreed

    def _deliver(self, folder: Path, agreed: Versions, opened: set[str]) -> None:
        place, now = self._places[folder], _digests(self._now[folder])
        in_use = {key for key in now if os.path.realpath(place.data[key]) in opened}
        # A running server keeps its own log and pid file.
        agreed = {**agreed, **{key: now[key] for key in in_use if is_disposable(key)}}
        leaving = {place.data[key] for key in now.keys() - agreed.keys()}
        for key in sorted(key for key in {*agreed, *now} if agreed.get(key) != now.get(key) and not is_folder(key)):
            path, kept = place.path_of(key), self._store / key
            if key in in_use:
                raise ReleaseError(f"a running server has an older {path} open", "stop that server, and try again")
            if key not in now and (key in place.shipped or (path and _is_taken(path, leaving))):
                raise ReleaseError(f"its data in {kept} cannot be carried over: {path} is in the way", OWN_PATH)
            if key not in now and not (path and is_data(key, place.shipped) and self._has_package(place, key)):
                raise ReleaseError(f"its data in {kept} has no place among the packages in {folder}", OWN_PATH)
        self._write(folder, agreed)
        self._note(folder)
        places.write_ledger(self._dataset.folder, self._ledger)

    def _has_package(self, place: Place, key: str) -> bool:
        """False if the file lies in a package that only other folders have."""
        mark = f"{package_of(key)}/package.json"
        return mark in place.shipped or not any(mark in each.shipped for each in self._places.values())

    def _write(self, folder: Path, agreed: Versions) -> None:
        """All files are copied before any is put in place, so that a full disk parts no database from its journal."""
        place, now = self._places[folder], self._now[folder]
        keys = sorted(key for key in {*agreed, *now} if agreed.get(key) != now.get(key, [None])[0])
        paths = {key: path for key in keys if (path := place.path_of(key))}
        files = {key for key in paths if not is_folder(key)}
        with contextlib.ExitStack() as undo:
            staged = {}
            for key in files & agreed.keys():
                make_private_folder(place.folder)
                # At the top, since a file may still be where its folder will be. `files_in` passes over it.
                staged[key] = undo.enter_context(temporary(place.folder / (os.urandom(6).hex() + STAGED)))
                _copy_flushed(self._incoming / agreed[key] if place.kind == "store" else self._store / key, staged[key])
            for key in files & now.keys():
                self._keep_old_version(folder, key)
            for key in paths.keys() - agreed.keys():
                self._remove(folder, key)
            for key in staged:
                _make_room(paths[key])
            for key in sorted(staged):
                native.replace(staged[key], paths[key])
                now[key], place.data[key] = [agreed[key], stamp_of(paths[key].stat())], paths[key]
        # Before the ledger names them, or a power cut would make the old versions look like changes.
        for parent in {paths[key].parent for key in files}:
            flush_names(parent)
        for key in filter(is_folder, agreed):
            if path := place.path_of(key):
                make_private_folder(path)
                now[key], place.data[key] = [_FOLDER, _FOLDER], path

    def _keep_old_version(self, folder: Path, key: str) -> None:
        """Sets aside a file that is about to give way, unless the store has had that version."""
        path, (version, stamp) = self._places[folder].data[key], self._now[folder][key]
        if folder == self._store:
            _set_aside(path, self._dataset.folder / "replaced", key)
        elif (self._incoming / version).exists():
            _set_aside(path, self._dataset.folder / "passed-over", key)
        if stamp_of(path.stat()) != stamp:
            raise ReleaseError(f"{path} changed while its data was being carried over", "try again")

    def _remove(self, folder: Path, key: str) -> None:
        path = self._places[folder].data.pop(key)
        if not is_folder(key):
            path.unlink()
        # A running server counts on the folders that it has made.
        if is_folder(key) or folder not in self._running:
            _remove_empty(path, self._places[folder].folder)
        del self._now[folder][key]

    def _note(self, folder: Path) -> None:
        place = self._places[folder]
        self._ledger.seen[str(folder)] = Seen(place.kind, place.birth, dict(self._now[folder]))

    def _summarise(
        self, launcher: Launcher, agreed: Versions, running: list[Path], into: Path | None, unclaimed: Collection[Path]
    ) -> None:
        """Saves what a start checks: for each folder, the stamps of paths of which one changes with most writes."""
        watched = {str(folder): [*place.watched, served_mark(folder)] for folder, place in self._places.items()}
        has_copy = any(place.kind == "launcher" for place in self._places.values())
        used = [place for folder, place in self._places.items() if not self._is_scratch(folder)]
        left = {str(path): key for place in used for key, path in place.left.items()}
        for folder in unclaimed:
            if place := places.copy_at(folder, "earlier", launcher, {}, self._package):
                left |= {str(path): "" for path in place.lasting_files.values()}
        summary = {
            "current": [str(folder) for folder in self._places if _digests(self._now[folder]) == agreed],
            "running": list(map(str, running)),
            "stamps": {place: _stamps(place, paths) for place, paths in {**watched, "": launcher.watched()}.items()},
            "left": left,
            "shared": has_copy or len({*running, *filter(None, [into])}) > 1,
        }
        replace_file(self._dataset.folder / SUMMARY, json.dumps(summary).encode(), private=True, durable=False)


def _stamps(place: str, paths: list[Path]) -> dict[str, str]:
    # npx makes and removes a lock at the top of its copy at every start. So a top counts by its names.
    keys = (os.path.join(path, "") if place in ("", str(path)) else str(path) for path in paths)
    return {key: watch_stamp(key) for key in keys}


def _digests(files: Mapping[str, list[str]]) -> dict[str, str]:
    return {key: each[0] for key, each in files.items()}


def _copy_flushed(source: Path, copy: Path) -> None:
    """Makes a copy that cannot be run, and that is on the disk when this returns."""
    shutil.copyfile(source, copy)
    with open(copy, "r+b") as file:
        os.fsync(file.fileno())
    status = source.stat()
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    copy.chmod(stat.S_IMODE(status.st_mode) & 0o666 | stat.S_IWUSR)


def _set_aside(path: Path, folder: Path, key: str) -> None:
    """Copies a file to its key in the folder, over the last version that was kept there."""
    kept = folder / key
    # A name may have been that of a file once, and of a folder since.
    for each in (folder / name for name in (Path(key), *Path(key).parents[:-1])):
        if each.exists() and each.is_dir() == (each == kept):
            each.rename(f"{each}.{os.urandom(3).hex()}")
    make_private_folder(kept.parent)
    _copy_flushed(path, kept)
    flush_names(kept.parent)


def _is_taken(path: Path, leaving: Collection[Path]) -> bool:
    """Whether something will still be there once the `leaving` files are gone."""
    if path.is_dir() and not path.is_symlink():
        return any(Path(entry.path) not in leaving for _, entry in files_in(path))
    return os.path.lexists(path)


def _make_room(path: Path) -> None:
    """Removes the empty folders where a file is to be, and makes those above it."""
    for empty, _, _ in os.walk(path, topdown=False):
        os.rmdir(empty)
    make_private_folder(path.parent)


def _remove_empty(path: Path, top: Path) -> None:
    """Removes the folders that are empty, from `path` up to `top`."""
    with contextlib.suppress(OSError):
        for each in (path, *path.parents):
            if each == top:
                return
            with contextlib.suppress(FileNotFoundError):
                each.rmdir()


def wait_until_unused(dataset: Dataset, folder: Path) -> None:
    deadline = time.monotonic() + _ENDING
    while file := _data_in_use(dataset, folder):
        if time.monotonic() > deadline:
            hint = "stop that server, or give both one path for their data in their configs"
            raise ReleaseError(f"a server that runs from another folder has {file} open", hint)
        time.sleep(0.2)


def _data_in_use(dataset: Dataset, folder: Path) -> str | None:
    """Finds a data file that a server which runs from another folder is writing to."""
    seen = {Path(name): each for name, each in places.read_ledger(dataset.folder).seen.items() if Path(name) != folder}
    used = [at for at, each in seen.items() if each.kind == "launcher" or served_mark(at).exists()]
    for at, paths in places.open_files(used, to_write=True).items():
        for path in sorted(paths):
            name = Path(os.path.relpath(path, os.path.realpath(at))).as_posix()
            if {places.key_of(name), places.key_of(f"env/{name}")} & seen[at].files.keys() and not is_disposable(name):
                return path
    return None
