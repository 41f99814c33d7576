from mcplock.airlock.freeze import freeze_in_force, set_frozen
from mcplock.commands.options import KeyOptions, switch
from mcplock.core.errors import McplockError, UsageError
from mcplock.report.terminal import stderr, stdout
from mcplock.report.text import done, hint, labelled
from mcplock.report.wording import count


class Options(KeyOptions):
    allow_reads: bool = switch("--allow-reads", "Let calls go on to tools that are pinned as read-only.")
    undo: bool = switch("--undo", "Lift the freeze. Needs a signer's --key or passkey, if any is enrolled.")


def run(options: Options) -> int:
    """Have all your guards refuse every call, and end all grants. Needs no key.

    Example: mcplock freeze
    """
    if options.undo and options.allow_reads:
        raise UsageError("--undo cannot be combined with --allow-reads", "lift the freeze, then freeze again")
    if options.undo:
        return _undo(options)
    # Before the airlock's code is even loaded, so that nothing broken can delay it.
    set_frozen(allow_reads=options.allow_reads)
    voided, fault = "", None
    try:
        from mcplock.airlock.control import freeze

        if number := freeze(options.audit_log, allow_reads=options.allow_reads):
            voided = f"; voided {count(number, 'open request')}"
    except McplockError as error:
        fault = error.message
    except ImportError as error:
        fault = f"cannot load {error.name or 'the airlock'}"
    reads_go_on = freeze_in_force() == "writes"
    stdout().show([done(f"Froze every guarded call{' that may change something' * reads_go_on}{voided}", "red")])
    if options.allow_reads and not reads_go_on:
        why = "reads are frozen too: all calls were frozen already, or the narrower freeze could not be stored"
        stdout().show([labelled("note", "yellow", why)])
    stdout().show(
        [
            hint("this stops only guarded sessions; `mcplock doctor` shows any server that is not guarded"),
            hint(f"to lift it, run `mcplock freeze --undo{_key_flag()}`"),
        ]
    )
    if fault:
        stderr().show([labelled("warning", "yellow", f"the freeze holds, but it may not be in the log: {fault}")])
    return 2 if fault and options.audit_log else 0


def _key_flag() -> str:
    """Gives the hint's `--key`. Whatever is broken, even an import, the freeze must still be reported."""
    try:
        from mcplock.commands.airlock.held import key_flags

        return key_flags()
    except Exception:
        return " --key KEY"


def _undo(options: Options) -> int:
    from mcplock.airlock.control import thaw
    from mcplock.commands.signing import present_signer

    was_frozen = thaw(present_signer(options.key, "lifting a freeze"), options.audit_log)
    stdout().show(
        [done("Lifted the freeze; earlier approvals and grants stay void") if was_frozen else ["Nothing is frozen"]]
    )
    return 0
