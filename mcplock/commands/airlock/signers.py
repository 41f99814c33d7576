"""Say who may approve held calls and sign pins.

Example: mcplock signers add alice ~/.ssh/id_ed25519.pub
"""

from pathlib import Path

from mcplock.airlock.folders import read_file
from mcplock.commands.airlock.held import approving_way, unattended_warnings
from mcplock.commands.airlock.text import people, table
from mcplock.commands.options import FormatOptions, KeyOptions, argument, switch
from mcplock.core.errors import AirlockError, UsageError
from mcplock.core.escaping import json_text
from mcplock.report.terminal import Line, stdout
from mcplock.report.text import done, hint, labelled
from mcplock.signing.enrolled import administrator_lists, administrators_way, enrolled_signers, signers_files
from mcplock.signing.own_keys import LARGEST_PUBLIC_KEY, first_enrolment
from mcplock.signing.unattended import UNATTENDED, known_unattended
from mcplock.system.files import is_present


class AddOptions(KeyOptions):
    name: str = argument("NAME", "The person's name in approvals and receipts.", required=True)
    public_key: Path = argument("KEY.pub", "Their public SSH key.", required=True)
    unattended: bool = switch("--unattended", "Enrol a key that signs without asking, for automation.")


class RemoveOptions(KeyOptions):
    name: str = argument("NAME", "The signer to remove, with all of their keys.", required=True)


class ListOptions(FormatOptions):
    export: bool = switch("--export", "Print the file that checks receipts: the signers, and the guard's key.")


def add(options: AddOptions) -> int:
    """Enrol a person. The first is free; any later one needs a present signer's --key or passkey.

    Example: mcplock signers add bob bob.pub --key ~/.ssh/id_ed25519
    """
    from mcplock.airlock import control
    from mcplock.commands.signing import making_it_ask, present_signer
    from mcplock.signing.keygen import signs_unasked
    from mcplock.signing.signers import GUARD

    file = options.public_key.expanduser()
    key, comment = _public_key(file)
    if options.unattended and comment:
        raise UsageError("a passkey always asks before it signs", "leave out --unattended")
    if options.unattended:
        comment = UNATTENDED
    elif not administrator_lists() and signs_unasked(file, key):
        raise AirlockError(
            "that key signs without asking, so an agent could approve its own calls with it",
            f"{making_it_ask(options.public_key)}; or for automation, add --unattended",
        )
    sign = present_signer(options.key, "adding a signer")
    new = control.add_signer(options.name, key, sign, options.audit_log, comment=comment)
    signers = enrolled_signers()
    lines: list[Line] = [done(f"Enrolled {new.name} with the key {new.fingerprint}")]
    if options.unattended:
        lines.append(labelled("note", "yellow", "it is unattended, which `doctor` and its receipts will say"))
    person = {each.person for each in signers if each.name == new.name}
    names = {each.name for each in signers if each.name not in (new.name, GUARD) and each.person in person}
    if names:
        same = f"this is the same person as {', '.join(sorted(names))}, and counts once for dual control"
        lines.append(labelled("warning", "yellow", same))
    lines.append(hint(f"when a call is held, {approving_way()}"))
    stdout().show(lines)
    return 0


def list_signers(options: ListOptions) -> int:
    """Show who is enrolled.

    Example: mcplock signers list --export > allowed_signers
    """
    from mcplock.airlock import control
    from mcplock.commands.signing import warn_of_lines_passed_over
    from mcplock.signing import sshsig
    from mcplock.signing.signers import GUARD, approvers, parse_file, signers_text

    if options.export:
        if options.format == "json":
            raise UsageError("--export prints OpenSSH's format, not JSON", "leave out --format")
        stdout().write(control.exported_signers())
        return 0
    signers = [each for each in enrolled_signers() if each.name != GUARD]
    for path in filter(is_present, signers_files()):
        warn_of_lines_passed_over(parse_file(signers_text(path, path.name), path.name), str(path))
    rows = [(each.name, sshsig.key_type(each.key), each.fingerprint) for each in signers]
    unattended = known_unattended(signers)
    files, by_administrator = [str(path) for path in signers_files()], bool(administrator_lists())
    whose = f"An administrator's list, in place of your own: {' and '.join(files)}"
    source: list[Line] = [[whose if by_administrator else f"Your own list: {files[0]}"]]
    if options.format == "json":
        listed = [
            {"name": name, "type": kind, "fingerprint": fingerprint, "unattended": each.key in unattended}
            for (name, kind, fingerprint), each in zip(rows, signers, strict=True)
        ]
        document = {"version": 1, "signers": listed, "people": len(approvers(signers))}
        document |= {"layer": "administrator" if by_administrator else "user", "files": files}
        stdout().write(json_text(document, indent=2) + "\n")
    elif signers:
        stdout().show(
            [*table(("name", "type", "key"), rows), [f"{people(len(approvers(signers)))} may approve"], *source]
        )
        stdout().show(labelled("warning", "yellow", text) for text in unattended_warnings())
    else:
        way = administrators_way() or f"to enrol yourself, run `{first_enrolment()}`"
        stdout().show([["Nobody is enrolled"], *(source if by_administrator else []), hint(way)])
    return 0


def remove(options: RemoveOptions) -> int:
    """Remove a person. Needs a present signer's --key or passkey. Their approvals and grants no longer count.

    Example: mcplock signers remove bob --key ~/.ssh/id_ed25519
    """
    from mcplock.airlock import control
    from mcplock.commands.signing import present_signer
    from mcplock.signing.signers import GUARD

    is_last = all(each.name in (options.name, GUARD) for each in enrolled_signers())
    control.remove_signer(options.name, present_signer(options.key, "removing a signer"), options.audit_log)
    lines = [done(f"Removed {options.name}")]
    if is_last:
        lines.append(labelled("warning", "yellow", "nobody is left, so held calls are refused, and anyone may enrol"))
    stdout().show(lines)
    return 0


def _public_key(path: Path) -> tuple[bytes, str]:
    """Reads a public key, and a passkey's comment. No error repeats the text, which may be a private key."""
    from mcplock.airlock.candidates import public_key_in
    from mcplock.signing.signers import Signer
    from mcplock.station.passkeys import credential_of

    data = read_file(path, LARGEST_PUBLIC_KEY).strip()
    if b"PRIVATE KEY-----" in data:
        raise AirlockError(f"{path} is a private key", f"give its public half, usually {path}.pub")
    if public := public_key_in(data):
        key, comment = public
        return key, comment if credential_of(Signer("", key, comment=comment)) else ""
    raise AirlockError(f"{path} is not one public SSH key", "give a .pub file, as `ssh-keygen -t ed25519` makes")


COMMANDS = {"add": (AddOptions, add), "list": (ListOptions, list_signers), "remove": (RemoveOptions, remove)}
