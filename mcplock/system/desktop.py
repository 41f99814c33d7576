"""Desktop notifications, through the program that the system has for them. Where there is none, nothing happens."""

import contextlib
import html
import os
import subprocess
import sys

from mcplock.system import native

_PATIENCE = 15.0
_TEXT_VARIABLE = "MCPLOCK_NOTICE"
_APPLESCRIPT = 'on run argv\ndisplay notification (item 1 of argv) with title "mcplock"\nend run'
_POWERSHELL = (
    "Add-Type -AssemblyName System.Windows.Forms; $icon = New-Object System.Windows.Forms.NotifyIcon;"
    "$icon.Icon = [System.Drawing.SystemIcons]::Warning; $icon.Visible = $true;"
    f"$icon.ShowBalloonTip(10000, 'mcplock', $env:{_TEXT_VARIABLE}, 'Warning'); Start-Sleep 10; $icon.Dispose()"
)


def notify(text: str) -> None:
    """Show a notification, and wait for the program that does so. The text is never part of a script."""
    environment = dict(os.environ)
    if sys.platform == "win32":
        command = ["powershell", "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL]
        environment[_TEXT_VARIABLE] = text
    elif sys.platform == "darwin":
        command = ["osascript", "-e", _APPLESCRIPT, "--", text]
    else:
        # Notification servers render markup, and notify-send reads backslash escapes.
        body = html.escape(text, quote=False).replace("\\", "\\\\")
        command = ["notify-send", "--app-name=mcplock", "--icon=dialog-warning", "--", "mcplock", body]
        if os.path.exists(bus := f"/run/user/{os.getuid()}/bus"):  # Codex hides the variable from its servers.
            environment.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path={bus}")
    with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
        command[0] = native.own_program(command[0])
        nothing = subprocess.DEVNULL
        subprocess.run(
            command, env=environment, stdin=nothing, stdout=nothing, stderr=nothing, timeout=_PATIENCE, check=False
        )
