import socket

import httpx2

from mcplock.connect.http.errors import explained


def test_a_dns_failure():
    """Not through the command: a real look-up would leave this machine."""
    fault = httpx2.ConnectError("https://secret.example")
    fault.__cause__ = socket.gaierror(socket.EAI_NONAME, "Name or service not known")
    assert explained(fault).message == "has a host name that DNS cannot resolve"
