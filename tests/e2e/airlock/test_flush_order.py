"""The order in which the real command writes and flushes its records, as strace sees it."""

import re
import shutil
from pathlib import Path

from support.held import Bank
from support.people import enrol, person
from support.world import BIN, need


def disk_steps(world, *arguments):
    """Such as `fsync audit.jsonl`. A rename shows its new name, and a temporary file the name that it will get."""
    need(shutil.which("strace"), "strace")
    trace = world.folder / "trace"
    strace = ["strace", "-y", "-s0", "-o", trace, "-e", "trace=/^(write|fsync|fdatasync|rename.*)$"]
    assert world.spawn([*strace, BIN / "mcplock", *arguments]).wait(100) == 0
    steps = []
    for line in trace.read_text().splitlines():
        paths = re.findall(rf'[<"]({re.escape(str(world.folder))}[^>"]*)', line)
        if paths:
            name = re.sub(r"^\.(.*?)(\.[0-9a-f]{12})?\.tmp$", r"\1", Path(paths[-1]).name)
            steps.append(f"{re.match('write|f.*?sync|rename', line)[0]} {name}")
    return steps


def replacing(name, folder):
    return [f"write {name}", f"fsync {name}", f"rename {name}", f"fsync {folder}"]


def has_run(steps, run):
    return any(steps[at : at + len(run)] == run for at in range(len(steps)))


def test_a_record_costs_one_flush_and_the_head_follows_it(world):
    world.server()
    (world.folder / "logs").mkdir()

    def steps():
        every = disk_steps(world, "verify", "--audit-log", world.folder / "logs/log")
        return [step for step in every if step.split()[1].startswith("log")]

    record = ["write log", "fsync log", "write log.head"]
    assert steps() == [*replacing("log.head", "logs"), "fsync logs", *record]
    assert steps() == record
    world.settings('audit-max-size = "1KB"', user=True)
    assert steps() == [*replacing("log.head", "logs"), "rename log.000000000002", "fsync logs", "fsync logs", *record]


def test_signers_receipts_and_exports_are_on_the_disk_when_the_command_ends(world):
    alice = person(world)
    steps = disk_steps(world, "signers", "add", "alice", alice.public, "--unattended")
    assert has_run(steps, replacing("guard", "key")) and steps[-4:] == replacing("allowed_signers", "mcplock")

    enrol(world, alice)
    bank = Bank(world)
    request = bank.hold()
    steps = disk_steps(world, "airlock", "deny", request)
    assert has_run(steps, [*replacing("receipt.signed", request), f"rename {request}", "fsync receipts"])

    steps = disk_steps(world, "receipts", "export", request, "--output", "out")
    assert steps[-4:] == ["write request.json", "fsync request.json", "fsync out", "fsync project"]
