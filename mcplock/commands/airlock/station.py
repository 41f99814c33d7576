import contextlib
import threading

from mcplock.commands.options import option, switch
from mcplock.core.errors import McplockError, UsageError
from mcplock.report.terminal import stderr, stdout


class Options:
    port: int | None = option("--port", "Listen on this port of 127.0.0.1 (default: a free one).", "N")
    no_browser: bool = switch("--no-browser", "Only print the address to open.")


def run(options: Options) -> int:
    """Open the page on which you approve held calls with a passkey. It runs until you stop it.

    Example: mcplock station
    """
    import webbrowser

    from mcplock.station.routes import Access, listening, serve

    if options.port is not None and not 0 <= options.port <= 65535:
        raise UsageError("--port must be between 0 and 65535", "leave it out to get a free port")
    with listening(options.port) as listener:
        access = Access(listener.getsockname()[1], _show_next_link)
        stderr().show([["The station is at this link, which works once. Stop it with Ctrl-C."]])
        stdout().show([[access.link]])
        if not options.no_browser:
            threading.Thread(target=webbrowser.open, args=(access.link,), daemon=True).start()
        # Off the main thread, uvicorn leaves the signals to us.
        server = threading.Thread(target=serve, args=(listener, access), daemon=True)
        server.start()
        while server.is_alive():
            server.join(1)
    raise McplockError("the station has stopped", "run it again")


def _show_next_link(link: str) -> None:
    with contextlib.suppress(OSError, McplockError):  # Whoever read the first line may have gone.
        stderr().show([["A tab has connected. For another, or to come back after closing it, open"]])
        stdout().show([[link]])
