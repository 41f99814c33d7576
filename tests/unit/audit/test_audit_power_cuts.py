"""Every state in which a loss of power could leave the audit log, replayed."""

import contextlib
import itertools
import os
import stat

import pytest
from support.world import WINDOWS

from mcplock.audit.log import append
from mcplock.audit.reading import check_chain, records

pytestmark = pytest.mark.skipif(WINDOWS, reason="Windows flushes no folder")


class Disk:
    """Keeps for certain only what was flushed: a file's bytes with the file, and its name with the folder."""

    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self._flushed_names, self._flushed, self._open = {}, {}, {}
        # Each with the number of the last record that a writer had been told was stored.
        self.states, self.promised = {}, 0

    def fsync(self, descriptor):
        self.cut()
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            self._flushed_names = self._names()
        else:
            self._flushed[status.st_ino] = self._content(status.st_ino)

    def cut(self):
        choices = (self._flushed_names, self._names())
        for for_head, for_logs in itertools.product(choices, choices):
            names = {name: inode for name, inode in for_head.items() if name == "log.head"}
            names |= {name: inode for name, inode in for_logs.items() if name != "log.head" and name[0] != "."}
            for contents in itertools.product(*map(self._remains, names.values())):
                self.states[frozenset(zip(names, contents, strict=True))] = self.promised

    def _names(self):
        names = {path.name: path.stat().st_ino for path in self._folder.iterdir()}
        for name, inode in names.items():
            if inode not in self._open:  # Held open, so that it can still be read and its number is not used again.
                self._open[inode] = self._stack.enter_context((self._folder / name).open("rb"))
        return names

    def _content(self, inode):
        return os.pread(self._open[inode].fileno(), 2**20, 0)

    def _remains(self, inode):
        """Of what was appended, each third may be there, be zeros or be cut off. One sector is overwritten whole."""
        old, new = self._flushed.get(inode, b""), self._content(inode)
        if not new.startswith(old):
            return {old, new}
        added = new[len(old) :]
        thirds = [added[len(added) * n // 3 : len(added) * (n + 1) // 3] for n in range(3)]
        kept = (itertools.product(*((each, bytes(len(each))) for each in thirds[:count])) for count in range(4))
        return {old + b"".join(parts) for parts in itertools.chain(*kept)} | {old + added[:-1]}


def test_no_power_cut_loses_a_stored_record_or_leaves_a_fault(tmp_path, monkeypatch):
    (folder := tmp_path / "before").mkdir()
    with contextlib.ExitStack() as stack:
        disk = Disk(folder, stack)
        monkeypatch.setattr(os, "fsync", disk.fsync)
        # The first records, more of them, a rotation, and a head that grows by a digit.
        for count, max_size in ((1, 2**20), (4, 2**20), (1, 1), (4, 2**20), (1, 2**20), (1, 1)):
            disk.promised = append(folder / "log", [{"event": "freeze"}] * count, max_size=max_size).head.seq
            disk.cut()
    written = list(records(folder / "log"))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    assert len(disk.states) > 80
    for number, (state, promised) in enumerate(disk.states.items()):
        (after := tmp_path / str(number)).mkdir()
        for name, content in state:
            (after / name).write_bytes(content)
        assert not any("head" in fault for fault in check_chain(after / "log").faults), state
        append(after / "log", [{"event": "freeze"}])
        assert check_chain(after / "log").faults == [], state
        assert list(records(after / "log"))[:promised] == written[:promised], state
