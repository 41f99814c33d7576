from mcplock.airlock.freeze import set_frozen
from mcplock.commands.options import KeyOptions, switch
from mcplock.core.errors import McplockError
from mcplock.report.terminal import stderr, stdout
from mcplock.report.text import done, hint, labelled
from mcplock.report.wording import count


class Options(KeyOptions):
    undo: bool = switch("--undo", "Lift the freeze. Needs --key, if any signer is enrolled.")


def run(options: Options) -> int:
    """Have all your guards refuse each call that may change something. Reads go on. Needs no key.

    Example: mcplock freeze
    """
    if options.undo:
        return _undo(options)
    set_frozen()  # Before the airlock's code is even loaded, so that nothing broken can delay it.
    voided, fault = "", None
    try:
        from mcplock.airlock.control import freeze

        voided = f"; voided {count(number, 'open request')}" if (number := freeze(options.audit_log)) else ""
    except McplockError as error:
        fault = error.message
    except ImportError as error:
        fault = f"cannot load {error.name or 'the airlock'}"
    stdout().show(
        [
            done(f"Froze every guarded call that may change something{voided}", "red"),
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
    stdout().show([done("Lifted the freeze; earlier approvals stay void") if was_frozen else ["Nothing is frozen"]])
    return 0
