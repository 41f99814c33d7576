"""Takes docs/station.png of a real station with held calls. Run it with `make station-picture`."""

import os
import shlex
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import Tab, launch  # noqa: E402
from support.people import enrol_too, person  # noqa: E402
from support.station import Bank, Station  # noqa: E402
from support.world import Scripted, World, tool  # noqa: E402

TOOLS = [
    tool("transfer", "Moves money from one of your accounts to a payee. A transfer cannot be undone."),
    tool("add_payee", "Adds a payee."),
]
TRANSFER = """{"from": "operating", "amount": 12500.00, "currency": "EUR",
"payee": {"name": "Example Supplies Ltd", "iban": "DE89 3704 0044 0532 0130 00"},
"reference": "Invoice 2291\\u200b"}""".replace("\n", " ")


class Stage(World):
    """Starts its server by a short name, so that the picture shows no path of this checkout."""

    def server(self, name: str, **script: object) -> Scripted:
        server = super().server(name, **script)
        command = shlex.join([server.entry["command"], *server.entry["args"]])
        program = self.write(self.folder / "programs/bank-server", f"#!/bin/sh\nexec {command}\n")
        program.chmod(0o755)
        self.env["PATH"] = f"{program.parent}{os.pathsep}{self.env['PATH']}"
        server.entry = {"command": program.name, "args": ["--region", "eu"]}
        self.configure(name, server.entry)
        return server


def photograph(world: World, target: Path) -> None:
    with sync_playwright() as playwright:
        tab = Tab(launch(playwright).new_context(viewport={"width": 1040, "height": 620}), Station(world).link)
        tab.enrol("alice")
        enrol_too(world, person(world, "bob"))
        bank = Bank(world, TOOLS)
        request, _ = bank.hold("transfer", TRANSFER)
        other, _ = bank.hold("add_payee", {"name": "Example Freight"})
        tab[f'[data-id="{other}"]'].wait_for()
        tab.show(request)
        tab.page.mouse.move(0, 0)
        tab.page.screenshot(path=target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        world = Stage(Path(folder))
        try:
            photograph(world, ROOT / "docs/station.png")
        finally:
            world.close()
