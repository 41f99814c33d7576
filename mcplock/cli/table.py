"""Which commands there are, and where each lives."""

import importlib
from types import ModuleType

# Every command, under its heading in `mcplock --help`.
PANELS = {
    "Pin and check": ("pin", "verify", "diff", "trust"),
    "Lock the code": ("outdated", "install"),
    "Guard live sessions": ("wrap", "unwrap", "guard", "revoke", "doctor"),
    "Approve calls": ("station", "airlock", "signers", "receipts", "freeze"),
    "Sign in to remote servers": ("login", "logout"),
    "Look closer": ("observe", "demo", "audit"),
}
# A group's module has a table, `COMMANDS`. Any other command's has one `Options` and one `run`.
GROUPS = ("airlock", "signers", "receipts", "audit")
COMMANDS = tuple(name for names in PANELS.values() for name in names)
# Where a command is not in `NAME/command.py`.
_MODULES = {
    "demo": "demo",
    "guard": "guard",
    "unwrap": "wrap.unwrap",
    "logout": "login.logout",
    **{name: f"releases.{name}" for name in ("outdated", "install")},
    **{name: f"airlock.{name}" for name in ("station", "signers", "receipts", "freeze")},
}


def module_of(command: str) -> ModuleType:
    """Loads the module that declares and runs a command."""
    return importlib.import_module(f"mcplock.commands.{_MODULES.get(command, f'{command}.command')}")
