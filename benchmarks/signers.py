"""What a long list of signers costs."""

import base64
import os
import time
from functools import partial

from harness import MCPLOCK, Project, in_turn, report

_FEW, _MANY = 4000, 40_000
_ED25519 = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"


def _list(count):
    """People with two keys each, and every tenth key is shared with the person before."""
    keys = [base64.b64encode(_ED25519 + os.urandom(32)).decode() for _ in range(count)]
    return "".join(f"person{n // 2} ssh-ed25519 {keys[n - (n % 10 == 2)]}\n" for n in range(count))


def _count_people(text):
    from mcplock.signing import signers  # Not at the top: our size would count in the memory that others measure.

    signers.parse_file.cache_clear()
    began = time.perf_counter()
    listed = signers.parse_signers(text, "signers")
    assert len(signers.approvers(signers.narrowed(listed, [listed]))) == len(listed) * 4 // 10
    return time.perf_counter() - began


def _commands(project, text):
    """Enrols a person, lists everyone, and removes that person."""
    home, key = project.folder / "mcplock", project.folder / "key"
    home.mkdir(exist_ok=True)
    project.env["MCPLOCK_HOME"] = str(home)
    (home / "allowed_signers").write_text(f"{text}alice {key.with_suffix('.pub').read_text()}")
    runs = (("add", "bob", f"{key}.pub", "--unattended", "--key", key), ("list",), ("remove", "bob", "--key", key))
    return sum(project.run(MCPLOCK, "signers", *each).seconds for each in runs)


def many_signers(scratch):
    project, few, many = Project(scratch), _list(_FEW), _list(_MANY)
    project.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", project.folder / "key")
    for work, rounds, measure in (
        ("reading the signers, narrowing them by a second list and counting the people", 3, _count_people),
        ("`signers add`, `list` and `remove` together", 1, partial(_commands, project)),
    ):
        short, long = in_turn(rounds, few=partial(measure, few), many=partial(measure, many)).values()
        figures = f"{short:.2f} s for {_FEW:,} signers and {long:.2f} s for {_MANY:,}; ratio {long / short:.1f}"
        report(work, figures, "ten times as many take under 15 times as long", met=long < 15 * short)
