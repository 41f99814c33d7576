import json
import os
import re
import shutil
import socket
from datetime import datetime

import pytest
from support.syslog import listening, received
from support.world import REPOSITORY, WINDOWS

from mcplock.audit.forwarding import Message, Sender, messages_of
from mcplock.audit.log import START, append, head_file, rotated_file, rotated_files
from mcplock.audit.reading import check_chain, records
from mcplock.commands.audit.command import EVENTS, record_filter
from mcplock.config.settings import parse_settings
from mcplock.core.digests import digest
from mcplock.core.errors import ConfigError, StoreError, UsageError

posix = pytest.mark.skipif(WINDOWS, reason="Windows has neither syslog nor modes")


def add(log, max_size=1):
    return append(log, [{"event": "freeze"}] * 2, {"user": "u"}, max_size)


@pytest.fixture
def log(tmp_path):
    """Records 1-2, 3-5 and 6-8 are in rotated files, and 9-11 in the log."""
    for _ in range(4):
        add(tmp_path / "log")
    return tmp_path / "log"


def test_the_chain_runs_through_the_files(log):
    assert [path.name for path in rotated_files(log)] == [f"log.{seq:012d}" for seq in (2, 5, 8)]
    assert [(each["seq"], each["user"]) for each in records(log)] == [(seq, "u") for seq in range(1, 12)]
    assert check_chain(log)[2:] == ([], [], 1, 4, False)


def keep_lines(path, part):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[part]))


def swap(one, other):
    first, second = one.read_bytes(), other.read_bytes()
    one.write_bytes(second)
    other.write_bytes(first)


@pytest.mark.parametrize(
    ("tamper", "fault"),
    [
        (lambda files: files[0].unlink(), "records 1 to 2 are missing"),
        (lambda files: files[1].unlink(), "log.000000000005 is missing"),
        (lambda files: files[2].unlink(), "log.000000000008 is missing"),
        (lambda files: files[3].unlink(), "cut off"),
        (lambda files: [path.unlink() for path in files], "cut off"),
        (lambda files: [path.unlink() for path in files[3].parent.glob("log*") if path not in files[:3]], "head"),
        (lambda files: swap(files[0], files[1]), "reordered"),
        (lambda files: swap(files[2], files[3]), "reordered"),
        (lambda files: keep_lines(files[1], slice(-1)), "dropped"),
        (lambda files: keep_lines(files[0], slice(1, None)), "dropped"),
        (lambda files: files[1].write_bytes(files[1].read_bytes()[:-9]), "005 line 3: not an audit record"),
        (lambda files: files[1].write_bytes(files[1].read_bytes().replace(b'"u"', b'"v"')), "was edited"),
    ],
)
def test_tampering_with_a_file_is_found_and_later_rotations_do_not_hide_it(log, tamper, fault):
    tamper([*rotated_files(log), log])
    assert fault in "\n".join(check_chain(log).faults)
    for _ in range(2):
        add(log)
        assert check_chain(log).faults


def rehashed(record, **changes):
    record = {key: value for key, value in (record | changes).items() if key != "hash"}
    return record | {"hash": digest(record)}


def write_records(path, some):
    path.write_text("".join(json.dumps(each) + "\n" for each in some))


@pytest.mark.parametrize(
    ("index", "changes", "fault"),
    [
        (1, {"user": "v"}, "line 3: record 11 does not follow from the record before it"),
        (0, {"prev": START.hash}, "line 1: record 9 does not follow from the record before it"),
        (2, {"user": "v"}, "record 11 is not the one that the head names"),
        (2, {"seq": 12}, "line 3: record 12 follows record 10: records were dropped or reordered"),
    ],
)
def test_an_edit_with_its_own_hash_recomputed(log, index, changes, fault):
    last = list(records(log))[-3:]
    last[index] = rehashed(last[index], **changes)
    write_records(log, last)
    assert fault in check_chain(log).faults
    add(log)
    assert check_chain(log).faults


def test_what_is_said_of_the_head(tmp_path):
    log = tmp_path / "log"
    append(log, [])
    assert check_chain(log).faults == []
    head_file(log).unlink()
    assert check_chain(log).faults == []
    log.write_bytes(b'{"seq":1,')
    assert check_chain(log).faults == [
        "line 1: the last record is torn or cut off",
        "log.head is missing or damaged, so records may have been cut off the end",
    ]


def test_a_record_that_has_no_digest_was_edited(log):
    log.write_bytes(log.read_bytes().replace(b'"u"', b'"\\udcff"', 1))
    assert check_chain(log).faults == ["line 1: record 9 was edited"]


@pytest.mark.parametrize("edit", [{"torn": START.hash}, {"event": "freeze"}])
def test_only_the_record_that_names_a_tear_excuses_it(log, edit):
    log.write_bytes(log.read_bytes() + b'{"seq":12,')
    before = head_file(log).read_bytes()
    (repair,) = append(log, []).records
    head_file(log).write_bytes(before)
    assert not check_chain(log).faults
    keep_lines(log, slice(-1))
    log.write_bytes(log.read_bytes() + json.dumps(rehashed(repair, **edit)).encode() + b"\n")
    assert check_chain(log).faults == ["line 4: not an audit record"]


@pytest.mark.parametrize(
    "tamper",
    [
        lambda data: data + b"a line that no crash leaves\n",
        lambda data: data[:-50] + bytes(50),
        lambda data: data[:50] + bytes(50) + data[100:],
    ],
)
def test_damage_that_no_power_cut_explains_stays_a_fault(log, tamper):
    log.write_bytes(tamper(log.read_bytes()))
    add(log, 2**30)
    assert check_chain(log).faults


def test_a_second_crash_while_the_first_is_mended(log):
    log.write_bytes(log.read_bytes() + b'{"seq":12,"ti\n{"seq":12,"time')
    add(log)
    assert check_chain(log)[2:4] == ([], ["line 4: a record torn by a crash; the chain goes on after it"])


def test_a_line_over_the_limit_is_neither_written_nor_read(log, monkeypatch):
    append(log, [{"event": "freeze", "server": "s" * 2000}])
    monkeypatch.setattr("mcplock.audit.log.LONGEST_LINE", 1000)
    monkeypatch.setattr("mcplock.audit.log._LONGEST_VALUE", 100)
    assert check_chain(log).faults[0] == "line 4: not an audit record"
    append(other := log.with_name("other"), [{"event": "freeze", "server": "s" * 2000}])
    assert next(records(other))["server"] == digest("s" * 2000) and not check_chain(other).faults


def test_the_check_of_a_file_that_is_no_log_ends_early(log):
    log.write_bytes(b"x\n" * 5000)
    check = check_chain(log)
    assert len(check.faults) == 1000 and "stopped at line 1001" in check.notes[0]


def test_only_what_was_said_to_be_removed_may_be_gone(log):
    for path in rotated_files(log)[:2]:
        path.unlink()
    assert check_chain(log, 3).faults == ["records 3 to 5 are missing: the oldest files were removed"]
    check = check_chain(log, 6)
    assert not check.faults and next(records(log))["prev"] in check.notes[0]


@pytest.mark.parametrize("left", [None, b"", b'{"seq":12,"ti'])
def test_a_kill_after_the_rename(log, left):
    log.rename(rotated_file(log, 11))
    if left is not None:
        log.write_bytes(left)
    assert bool(check_chain(log).faults) == bool(left)
    assert "audit_rotated" in [each["event"] for each in add(log).records]
    assert not check_chain(log).faults


def test_a_log_that_is_ahead_of_its_head_is_mended_before_it_rotates(log):
    head = head_file(log).read_bytes()
    add(log, 2**30)
    head_file(log).write_bytes(head)
    for files in (4, 5):
        add(log)
        check = check_chain(log)
        assert (check.faults, check.files) == ([], files)


def test_a_log_that_cannot_be_renamed_goes_on(log, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    monkeypatch.setattr(os, "rename", refuse)
    add(log)
    check = check_chain(log)
    assert (check.faults, check.records, check.files) == ([], 13, 4)


@posix
def test_a_disk_that_is_full_at_a_rotation(log):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(StoreError):
            add(log)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not check_chain(log).faults
    assert add(log).head.seq == 14 and not check_chain(log).faults


def test_a_reader_keeps_its_moment_while_the_log_rotates(log):
    reader = records(log)
    next(reader)
    add(log)
    assert [each["seq"] for each in reader] == list(range(2, 12))
    assert not check_chain(log).faults


@posix
def test_a_link_and_a_mode_outlast_a_rotation(tmp_path):
    link, real = tmp_path / "link", tmp_path / "real"
    real.touch()
    real.chmod(0o640)
    link.symlink_to(real)
    for _ in range(2):
        add(link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert check_chain(link)[2:] == ([], [], 1, 2, False)


def test_a_version_1_log_rotates(tmp_path):
    shutil.copytree(REPOSITORY / "tests/fixtures/version-1/state", tmp_path, dirs_exist_ok=True)
    before = (log := tmp_path / "audit.jsonl").read_bytes()
    add(log)
    assert [path.read_bytes() for path in rotated_files(log)] == [before] and not check_chain(log).faults


def test_a_name_that_is_not_text_is_logged(log):
    append(log, [{"event": "revocation", "server": "a\udcff"}])
    assert list(records(log))[-1]["server"] == "a\\udcff" and not check_chain(log).faults


NOW = datetime.fromisoformat("2026-03-01T14:00Z").timestamp()


@pytest.mark.parametrize(
    ("since", "until", "selected"),
    [
        ("2026-03-01", "2026-03-01", True),
        ("2026-03-02", None, False),
        (None, "2026-02-28", False),
        ("2026-03-01 12:30", "2026-03-01t12:30z", True),
        ("2026-03-01T12:30:15Z", "2026-03-01T12:30:15Z", True),
        ("2026-03-01T12:30:15.250Z", "2026-03-01T12:30:15.250Z", True),
        ("2026-03-01T12:30:15.251Z", None, False),
        (None, "2026-03-01T13:29+01:00", False),
        ("2h", "1h", True),
        ("1h", None, False),
        ("999999w", "9999-12-31", True),
    ],
)
def test_times(since, until, selected):
    wanted = record_filter((), (), (), since, until, NOW)
    assert wanted({"time": "2026-03-01T12:30:15.250Z"}) == selected
    assert not wanted({"time": ["edited"]})


@pytest.mark.parametrize(("since", "until"), [("", None), ("2026-02-30", None), ("01/02/2026", None), ("1h", "2h")])
def test_wrong_times(since, until):
    with pytest.raises(UsageError):
        record_filter((), (), (), since, until, NOW)


def test_the_filter_and_the_manual_know_every_event():
    section = (REPOSITORY / "docs/reference/json.md").read_text().partition("### Events")[2].partition("\n## ")[0]
    cells = re.findall(r"(?m)^\| (`.*?) \|", section)[1:]
    assert sorted(re.findall(r"`(\w+)`", " ".join(cells))) == sorted(EVENTS)
    source = "".join(path.read_text("utf-8") for path in (REPOSITORY / "mcplock").rglob("*.py"))
    assert set(re.findall(r'(?:"event": |log_event\([\w.]+, |_EVENT = )"(\w+)"', source)) <= set(EVENTS)


@pytest.mark.parametrize(("text", "size"), [("1KB", 1024), ("50 mb", 50 << 20), ("2GiB", 2 << 30), ("9M", 9 << 20)])
def test_sizes(text, size):
    assert parse_settings(f'audit-max-size = "{text}"', "own", "user").audit_max_size == size


@pytest.mark.parametrize(
    ("line", "layer"),
    [
        *((f"audit-max-size = {value}", "user") for value in ('"0MB"', "50", '"1.5GB"', "true")),
        ('audit-socket = "log"', "user"),
        ('audit-socket = "/log"', "project"),
        ('audit-max-size = "1MB"', "project"),
    ],
)
def test_wrong_settings(line, layer):
    with pytest.raises(ConfigError):
        parse_settings(line, "own", layer)


@pytest.mark.parametrize("longest", [2000, 8000])
@pytest.mark.parametrize("filler", ["a", '"', "\\", "\U0001f600", "##["])
def test_the_parts_of_a_long_record_fit_and_join(longest, filler):
    record = {"seq": 7, "event": "policy_violation", "server": filler * 9000, "user": "u"}
    messages = messages_of(record, "Mar  1 12:00:00", 1, longest)
    parts = [json.loads(text.removeprefix("Mar  1 12:00:00 mcplock[1]: ")) for _, text in messages]
    assert all(severity == "warning" and len(f"<84>{text}".encode()) <= longest for severity, text in messages)
    assert json.loads("".join(part["text"] for part in parts)) == record
    assert [(part["seq"], part["user"], part["part"]) for part in parts] == [(7, "u", n + 1) for n in range(len(parts))]


@posix
def test_a_stream_that_fills_up_gets_whole_lines(sockets):
    messages = [Message("warning", str(number) * 2000) for number in range(300)]
    with listening(sockets / "log", socket.SOCK_STREAM) as daemon:
        Sender(str(sockets / "log"), print).send(messages)
        with daemon.accept()[0] as connection, connection.makefile("rb") as stream:
            assert [stream.readline() for _ in messages] == [f"<84>{text}\n".encode() for _, text in messages]


@posix
def test_a_restarted_daemon_is_found_again(sockets):
    faults = []
    sender = Sender(str(sockets / "log"), faults.append)
    for number in range(2):
        with listening(sockets / "log") as daemon:
            sender.send([Message("info", f"x[1]: {number}")])
            sender.finish()
            assert (received(daemon), faults) == ([number], [])
        (sockets / "log").unlink()
