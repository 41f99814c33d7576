"""Says how a server may be read before a person has approved it. `pin` is the approval, and reads it as it is.

A launch is unapproved when the lock does not list it, and so is a release whose tree is not the locked one.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from mcplock.config.clients.variables import variable_suffix
from mcplock.core import launchers
from mcplock.core.command_line import program_of
from mcplock.core.launch import Declaration, Target
from mcplock.core.release import NotLockableError
from mcplock.core.result import Result, Withheld

# What a person is asked about.
Question = Literal["package", "command", "secrets", "resolve"]
_NAMES_PYTHON = ("UV_PYTHON", "PIPX_DEFAULT_PYTHON")
_RUNS_FROM_ELSEWHERE = (
    r"\b(?:deno|uv|go|nix|bun)(?:\.exe)?(?: -\S+)* (?:run|x|serve)(?: -\S+)* (?:\w{3,}:\S|\S+@\S|\w+#\w)|@latest\b"
    r"|\b(?:curl|wget) [^|]{0,400}\|"
)


class Terms(NamedTuple):
    """How a server may be read."""

    # The secrets are replaced, and it gets none of the user's data.
    is_trial: bool = False
    # The trial is in the sandbox, where it can do no harm.
    is_confined: bool = False
    question: Question | None = None
    # Why it is not read if the answer is no, or nobody can be asked. None if it is read unless someone says no.
    unless_yes: Withheld | None = None
    # Why it is not read whatever the answer.
    withheld: Withheld | None = None


_NEW_CODE = Withheld("nobody has approved its code, which would run with your rights", "--yes")
_NO_RELEASE = Withheld("only its launcher could start that, and the server has a locked release", "--upgrade")
_STRICT = "under `strict`, no command is started that the lock does not list"
WIDER = Withheld("its sandbox would give it more than the lock has", None)
DECLINED = Withheld("you did not let it start", "--yes")


def terms_for(result: Result, *, strict: bool, strict_by_settings: bool, secrets_sent: str | None) -> Terms:
    """Set the terms for one launch. `secrets_sent` names those that a remote server would get, and its host."""
    expectation, launch = result.expectation, result.declarations[0].launch
    assert launch
    if result.is_approved:
        return Terms()
    if launch.remote:
        if secrets_sent is None:
            return Terms()
        return Terms(question="secrets", unless_yes=Withheld(f"it would send {secrets_sent}", "--yes"))
    if expectation.widens_sandbox:
        return Terms(withheld=WIDER._replace(flag="--unconfined"))
    if expectation.lists(result.launch_digest):  # The entry lacks only a signature, which its signer reviews now.
        return Terms(is_trial=True, question="command")
    if expectation.release_fit == "other":
        return Terms(withheld=_NO_RELEASE if result.is_listed else _NEW_CODE)
    if _is_package(result):
        if result.release_use is None:
            return Terms(withheld=_NEW_CODE)
        return Terms(is_trial=True, question="package", unless_yes=_NEW_CODE)
    if strict_by_settings:
        return Terms(withheld=Withheld(_STRICT, "--unconfined"))
    if strict:
        return Terms(withheld=Withheld(_STRICT, None))
    # The repository's own code is trusted as its Makefile is. What a launcher fetches is not the repository's.
    return Terms(is_trial=_runs_strangers_code(launch.words), question="command")


def confined_trial(result: Result, target: Target | None, root: Path, environ: Mapping[str, str]) -> Terms:
    """Set the terms of a trial in the sandbox. Its release is installed outside, so that may still need a yes."""
    installs = result.release_use and result.release_use.chosen and not result.is_approved
    if installs and target and _steering(target, root, environ):
        return Terms(is_trial=True, is_confined=True, question="package", unless_yes=_NEW_CODE)
    return Terms(is_trial=True, is_confined=True)


def belongs_in_sandbox(result: Result, terms: Terms) -> bool:
    """Whether a confined trial takes the place of these terms, where there is a sandbox."""
    launch, release = result.declarations[0].launch, result.release_use and result.release_use.chosen
    assert launch
    if launch.remote or result.is_approved or result.expectation.release_fit == "other":
        return False
    # A launcher needs its registry, and a container engine is beyond any sandbox.
    if not (release and release.files) and _runs_strangers_code(launch.words):
        return False
    return terms.question == "package" or bool(release and release.files) or terms.withheld is not None


def fetches(words: tuple[str, ...]) -> bool:
    """Whether a command line has a launcher fetch code."""
    return bool(launchers.parse(words)) or any(each.source != "path" for each in launchers.added_packages(words))


def _runs_strangers_code(words: tuple[str, ...]) -> bool:
    """Also through a runner that is no launcher of ours, such as `go run NAME@latest` or `deno run URL`."""
    return fetches(words) or re.search(_RUNS_FROM_ELSEWHERE, " ".join(words)) is not None


def steers_package_manager(result: Result, target: Target, root: Path, environ: Mapping[str, str]) -> str | None:
    """Say what an unlisted launch would have a package manager do beyond asking a registry, if anything.

    The answer completes "resolving or installing it would".
    """
    return None if result.is_listed else _steering(target, root, environ)


def _steering(target: Target, root: Path, environ: Mapping[str, str]) -> str | None:
    words = [*target.argv, *(value for name, value in target.env.items() if environ.get(name) != value)]
    asked_python = re.findall(r"(?:--python|-p|PYTHON)[ =](\S+)", " ".join(target.argv))
    launcher = next((word for word in target.argv if program_of(word) in launchers.LAUNCHERS), "")
    beside = os.path.join(os.path.dirname(launcher), "")  # npm, pnpm and uv are taken from the launcher's folder.
    for program in (launcher, beside, *asked_python, *(target.env.get(name, "") for name in _NAMES_PYTHON)):
        path = os.path.realpath(os.path.join(target.cwd or "", program))
        if os.path.dirname(program) and os.path.lexists(path) and Path(path).is_relative_to(os.path.realpath(root)):
            return "run a program from the project"
    # uv gives an index the login that the user has set for its name.
    for name in re.findall(r"([\w.-]+)=https?://", " ".join(words)):
        if (variable := f"UV_INDEX_{variable_suffix(name)}_PASSWORD") in environ:
            return f"send ${{{variable}}} to an index that it names"
    return None


def could_be_locked(declaration: Declaration) -> bool:
    """Whether `pin --release` might lock a release for it, as far as its words tell."""
    launch = declaration.launch
    if launch is None or launch.remote:
        return False
    from mcplock.releases.managers import manager_for

    target = Target(argv=launch.words, cwd=str(declaration.workspace / (launch.cwd or "")))
    try:
        manager_for(target, declaration.workspace)
    except NotLockableError:
        return any("$" in word for word in launch.words)  # A variable may make it one that can be.
    return True


def _is_package(result: Result) -> bool:
    """Whether it starts a release, or could be given one. A file counts once its locked bytes have changed."""
    use, launch = result.release_use, result.declarations[0].launch
    assert launch
    if use is None:
        return fetches(launch.words)
    if use.chosen and use.chosen.release.partial:
        return use.locked is not None and use.moved
    return use.chosen is not None
