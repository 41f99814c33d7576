"""The folders that hold a server's data, and what is in each."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from itertools import accumulate, pairwise, takewhile
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from mcplock.core.release import ReleaseError, Tree
from mcplock.releases.data.dataset import LEDGER, Dataset, data_folder
from mcplock.releases.data.rules import is_code_name, is_data, is_disposable
from mcplock.releases.manifest import Differences, Manifest, differences, files_in, leads_to, read_manifest, sha256_of
from mcplock.releases.turns import READY, attempts_in
from mcplock.system.files import replace_file
from mcplock.system.folders import cache_folder

# `earlier` is an install without a manifest. The `store` is mcplock's own copy, which outlasts all the others.
Kind = Literal["install", "launcher", "earlier", "store"]

_PYTHON_LIBRARY = r"^env/lib/(?:python|pypy)[\d.]+t?/"
_ANY_LIBRARY = "env/lib/python/"
_PNPM_PACKAGE = r"^node_modules/\.pnpm/[^/]+/(?=node_modules/)"
_WATCHED = 32
# Of a launcher's copies that hold no data, no more than these are searched.
_COPIES = 8
# Of the files that were not carried, no more than these are named at a time.
_NAMED = 5


class Written(NamedTuple):
    """By a server, in a folder that has no manifest."""

    added: list[str]
    # Files that a package brought, and links.
    changed: list[str]
    # Another value means that the launcher has made the folder anew.
    birth: str
    # All of the folder's files.
    names: list[str]
    # Added files that are not data.
    code: list[str]


class Launcher(Protocol):
    """What a launcher says of the copies that it makes of a server, in which that may have kept data."""

    # Where an install has what is at the top of a launcher's copy.
    inside: str

    def copies(self) -> list[Path]:
        """Lists those that exist of this launch, the newest first. No program is run."""

    def watched(self) -> list[Path]:
        """Paths of which one changes when the launcher makes a copy."""

    def is_in(self, folder: Path) -> bool:
        """Whether the folder holds the server's package."""

    def written_in(self, folder: Path, manifest: Manifest) -> Written:
        """Finds what a server wrote there. `manifest` is of an install of the package, perhaps in another version."""

    def next_copy(self, tree: Tree) -> Path | None:
        """Has the launcher make the copy that it would start now, without starting it. None if it keeps none."""


class Place(NamedTuple):
    folder: Path
    kind: Kind
    # By `key_of`. The key of an empty folder ends with a slash.
    data: dict[str, Path]
    # Files that may hold data and cannot be carried: links, and those that are no longer as a package brought them.
    altered: list[Path]
    # The keys of its other files.
    shipped: Container[str]
    # What was known of the place holds only while this is the same.
    birth: str = ""
    # Where an install would have this folder.
    inside: str = ""
    # If files of its packages are gone, nobody meant to delete the data that went with them.
    is_whole: bool = True
    # The folders in which a server is most likely to make a file.
    likely: Collection[Path] = ()
    # Added code and links to data, which stay where they are. By `key_of`.
    left: Mapping[str, Path] = {}

    def path_of(self, key: str) -> Path | None:
        """Finds where the file of that key belongs here. None if the key leads out of the folder."""
        if key in self.data:
            return self.data[key]
        if key.startswith(_ANY_LIBRARY) and self.kind != "store":
            top = self.folder / "env".removeprefix(self.inside.rstrip("/"))
            for library in top.glob("lib/*/site-packages"):
                key = key.replace(_ANY_LIBRARY, f"env/lib/{library.parent.name}/", 1)
        path = self.folder / key.removeprefix(self.inside)
        is_within = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.folder))
        return path if key.startswith(self.inside) and is_within else None

    @property
    def lasting_files(self) -> dict[str, Path]:
        return {key: path for key, path in self.data.items() if not (is_folder(key) or is_disposable(key))}

    @property
    def watched(self) -> list[Path]:
        """The data and its folders. Every start looks at them, so only a few are the install's own."""
        parents = {parent for path in self.data.values() for parent in path.parents}
        inside = (parent for parent in parents if parent.is_relative_to(self.folder))
        return [self.folder, *self.data.values(), *inside, *self.likely]


def key_of(name: str) -> str:
    """Names a file in the same way under any Python version, and in pnpm's layout."""
    return re.sub(_PNPM_PACKAGE, "", re.sub(_PYTHON_LIBRARY, _ANY_LIBRARY, name))


def is_folder(key: str) -> bool:
    return key.endswith("/")


def places_of(
    dataset: Dataset, package: str, launcher: Launcher | None, known: Mapping[Path, Kind]
) -> dict[Path, Place]:
    """Reads the store, those of the `known` folders that are still there, and the launcher's new copies."""
    stored = {name: Path(entry.path) for name, entry in files_in(dataset.store)}
    stored |= {name: dataset.store / name for name in _empty_folders(dataset.store, stored, ())}
    places = {dataset.store: Place(dataset.store, "store", stored, [], ())}
    installs = [folder for folder, kind in known.items() if kind == "install"]
    found = {folder: place for folder in installs if (place := _install_at(folder, package))}
    places |= found
    if launcher is None:
        return places
    manifest = (read_manifest([*found][-1]) if found else None) or {}
    for folder, kind in known.items():
        kind = "launcher" if kind == "launcher" else "earlier"
        if folder not in places and (place := copy_at(folder, kind, launcher, manifest, package)):
            places[folder] = place
    if dataset.has_launchers_copy:
        new = takewhile(lambda folder: folder not in places, launcher.copies()[:_COPIES])
        places |= _copies_to_follow([copy_at(folder, "launcher", launcher, manifest, package) for folder in new])
    return places


def _copies_to_follow(copies: list[Place | None]) -> dict[Path, Place]:
    """Picks the launcher's newest copy, and the last one that it used, where it has left the data."""
    holding = [place for place in copies if place and place.lasting_files]
    contents = ({key: sha256_of(path) for key, path in place.lasting_files.items()} for place in holding)
    if holding[1:] and any(one != other for one, other in pairwise(contents)):
        files = (str(min(place.lasting_files.values())) for place in holding)
        raise ReleaseError(
            f"its launcher has several copies with data: {' and '.join(files)}",
            "leave the data in the copy that this server should go on with, and move it out of the others",
        )
    return {place.folder: place for place in (*copies[:1], *holding[:1]) if place}


def _install_at(folder: Path, package: str) -> Place | None:
    """None if it has no manifest."""
    if (manifest := read_manifest(folder)) is None:
        return None
    found = differences(folder, manifest)
    left = {*found.code, *found.links} - {*found.generated}
    return Place(
        folder,
        "install",
        {key_of(name): folder / name for name in (*found.data, *_empty_folders(folder, found.data, manifest))},
        altered_in(folder, manifest, found),
        set(map(key_of, manifest)),
        is_whole=not found.missing,
        likely=_likely(folder, manifest, package),
        left={key_of(name): folder / name for name in left if "__pycache__/" not in name},
    )


def altered_in(folder: Path, manifest: Manifest, found: Differences) -> list[Path]:
    """The files of an install that may hold data and cannot be carried."""
    changed = [name for name in found.changed if not is_code_name(name) and not manifest[name][0].endswith(" x")]
    links = {name for name in found.code if is_data(name, manifest) and os.path.islink(folder / name)}
    return [folder / name for name in (*changed, *sorted(links - {*found.generated}))]


def copy_at(folder: Path, kind: Kind, launcher: Launcher, manifest: Manifest, package: str) -> Place | None:
    """Reads a launcher's copy, or an install without a manifest. None if the package is no longer there."""
    folder = folder / launcher.inside if kind == "earlier" else folder
    if not launcher.is_in(folder):
        return None
    written = launcher.written_in(folder, manifest)
    added = set(written.added)
    empty = _empty_folders(folder, added, {*written.names} - added - {*written.code, *written.changed})
    data = {key_of(launcher.inside + name): folder / name for name in (*written.added, *empty)}
    shipped = {key_of(launcher.inside + name) for name in written.names} - data.keys()
    links = [name for name in written.changed if leads_to(added, folder, name)]
    altered = [folder / name for name in written.changed if name not in links]
    left = {key_of(launcher.inside + name): folder / name for name in (*written.code, *links)}
    likely = _likely(folder, written.names, package)
    return Place(folder, kind, data, altered, shipped, written.birth, launcher.inside, likely=likely, left=left)


def open_files(folders: Iterable[Path], *, to_write: bool = False) -> dict[Path, set[str]]:
    """For each of the folders that a process is running from, the files that such processes have open.

    Only Linux tells which are open `to_write`; elsewhere all count.
    """
    import psutil

    spellings = {folder: {f"{folder}{os.sep}", os.path.realpath(folder) + os.sep} for folder in folders}
    found: dict[Path, set[str]] = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            command = " ".join(process.cmdline())
            for folder in (folder for folder in spellings if any(each in command for each in spellings[folder])):
                files = (file for file in process.open_files() if not to_write or getattr(file, "mode", "") != "r")
                found.setdefault(folder, set()).update(file.path for file in files)
    return found


def _empty_folders(folder: Path, data: Collection[str], shipped: Iterable[str]) -> Iterator[str]:
    """Those within a folder that was made for data. A git repository is none without its empty `refs/`."""
    if not data:
        return
    brought = {parent for name in {name.rpartition("/")[0] for name in shipped} for parent in _way_to(name)}
    ways = (_way_to(name.rpartition("/")[0]) for name in data)
    for top in {next((each for each in way if each not in brought), "") for way in ways} - {""}:
        for path, folders, files in os.walk(folder / top):
            if not folders and not files:
                yield f"{Path(path).relative_to(folder).as_posix()}/"


def _way_to(name: str) -> Iterator[str]:
    """`a`, `a/b` and `a/b/c` for the last of these."""
    return accumulate(name.split("/"), "{}/{}".format)


def _likely(folder: Path, names: Iterable[str], package: str) -> list[Path]:
    own = re.sub(r"[-_.]", "[-_./]", re.sub(r"[^\w@/.-]", "", package.partition(":")[2]))
    folders = {name.rpartition("/")[0] for name in names}
    near = (each for each in folders if re.search(rf"(?i)/{own}(/|$)|/site-packages$", each))
    ordered = sorted((each for each in near if "__pycache__" not in each), key=lambda each: (each.count("/"), each))
    return [folder / each for each in ordered[:_WATCHED]]


class Seen(NamedTuple):
    kind: Kind
    birth: str
    # A file's key: its digest and its stamp.
    files: dict[str, list[str]]


class Ledger(NamedTuple):
    """What each folder of a dataset held when they were last compared."""

    # A file's key: the digest of the version that holds.
    agreed: dict[str, str]
    # By folder.
    seen: dict[str, Seen]


def read_ledger(folder: Path) -> Ledger:
    try:
        document = json.loads((folder / LEDGER).read_bytes())
        return Ledger(dict(document["agreed"]), {place: Seen(*each) for place, each in document["seen"].items()})
    except FileNotFoundError:
        return Ledger({}, {})
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ReleaseError(f"{folder / LEDGER} is damaged", "delete that file; the data beside it stays") from None


def write_ledger(folder: Path, ledger: Ledger) -> None:
    replace_file(folder / LEDGER, json.dumps(ledger._asdict()).encode(), private=True)


def earlier_installs() -> Path:
    """Where mcplock 0.2 had its installs. It kept no record of whose data they hold."""
    return cache_folder() / "installs"


def earlier_attempts(launcher: Launcher | None, starts: tuple[str, ...] = ("",)) -> list[Path]:
    """Lists those that hold the launcher's package, in the homes whose names have one of the `starts`."""
    readies = sorted(earlier_installs().glob(f"*/{READY}"), key=os.path.getmtime)
    attempts = [each for ready in readies if ready.parent.name.startswith(starts) for each in attempts_in(ready.parent)]
    return [each for each in attempts if launcher and launcher.is_in(each / launcher.inside)]


def unclaimed(launcher: Launcher | None) -> list[Path]:
    """Lists the earlier attempts whose data no server has taken over."""
    if not (attempts := earlier_attempts(launcher)):
        return []
    taken: set[str] = set()
    for ledger in data_folder().glob(f"*/{LEDGER}"):
        with contextlib.suppress(OSError, ReleaseError):
            taken.update(read_ledger(ledger.parent).seen)
    return [each for each in attempts if str(each) not in taken]


def notes_on_left(left: Mapping[str, str], folder: Path, launcher: Launcher | None) -> list[str]:
    """Describes those of the files `left` behind that the install in the folder lacks."""
    place = Place(folder, "install", {}, [], ())
    # Another project may have taken one over since.
    of_others = unclaimed(launcher) if "" in left.values() else []
    notes = []
    for file, key in sorted(left.items()):
        if not os.path.lexists(file):
            continue
        if any(map(Path(file).is_relative_to, of_others)):
            notes.append(f"{file} was not carried over, since it may be another project's; if not, copy it")
        elif key and not os.path.lexists(place.path_of(key) or ""):
            notes.append(f"{file} was not carried over, since it could be code; move it elsewhere, or delete it")
    if notes[_NAMED:]:
        return [*notes[:_NAMED], f"{len(notes) - _NAMED:,} more were not carried over"]
    return notes
