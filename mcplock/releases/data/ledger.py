"""What each folder of a dataset held when they were last compared."""

import json
from pathlib import Path
from typing import NamedTuple

from mcplock.core.release import ReleaseError
from mcplock.releases.data.dataset import LEDGER
from mcplock.releases.data.places import Kind
from mcplock.system.files import replace_file


class Seen(NamedTuple):
    kind: Kind
    birth: str
    # A file's key: its digest and its stamp.
    files: dict[str, list[str]]


class Ledger(NamedTuple):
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
