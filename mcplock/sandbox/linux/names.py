"""Answers a confined server's look-ups, without any leaving the machine.

Each granted name gets a stand-in address. A connection to that is one to the name, which the guard then looks up
itself. So the name is known at every connection, also where only a company's proxy can resolve it.
"""

import ipaddress
import re
import socket
import struct
import threading

from mcplock.sandbox.gateway import Gateway

RESOLVER = "127.77.0.1"
# No traffic goes there. It is a public range that is not in use, since some servers refuse to fetch from private ones.
_STAND_INS = ipaddress.ip_network("30.77.0.0/16")
_ADDRESS_QUESTION = b"\0\1\0\1"
_FOUND, _NO_SUCH_NAME = 0x8180, 0x8183


class Names:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._addresses, self._names = {"localhost": "127.0.0.1"}, dict[str, str]()
        self._lock = threading.Lock()
        hosts = "".join(f"{self._address_of(name)} {name}\n" for name in ("localhost", *gateway.names))
        # It has no UDP, so its resolver is told to use TCP. musl's cannot, and has only the first file.
        self.files = {
            "/etc/hosts": f"{hosts}127.0.0.1 {socket.gethostname()}\n".encode(),
            "/etc/resolv.conf": f"nameserver {RESOLVER}\noptions use-vc\nsearch .\n".encode(),
        }

    def name_of(self, address: str) -> str:
        return self._names.get(address, address)

    def _address_of(self, name: str) -> str | None:
        with self._lock:
            if name not in self._addresses and len(self._addresses) < _STAND_INS.num_addresses:
                self._addresses[name] = address = str(_STAND_INS[len(self._addresses)])
                self._names[address] = name
            return self._addresses.get(name)

    def serve(self, inner: socket.socket) -> None:
        """Answer DNS over TCP, until the server closes the connection or sends something else."""
        with inner.makefile("rb") as stream:
            while answer := self.answer(stream.read(int.from_bytes(stream.read(2)))):
                inner.sendall(len(answer).to_bytes(2) + answer)

    def answer(self, query: bytes) -> bytes | None:
        labels, at = [], 12
        while at < len(query) and query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]])
            at += 1 + query[at]
        question = query[12 : at + 5]
        if len(query) < at + 5 or len(question) > 260:
            return None
        name = b".".join(labels).decode("latin-1").lower()
        # A resolver would take a name that ends in a number for an address.
        is_name = re.fullmatch(r"([a-z0-9_-]{1,63}\.)*(?!0x|\d+$)[a-z0-9-]{1,63}", name) and labels[-1] != b"arpa"
        address = self._address_of(name) if is_name and self._gateway.knows(name) else None
        record = b""
        if address and question.endswith(_ADDRESS_QUESTION):
            record = b"\xc0\x0c" + _ADDRESS_QUESTION + struct.pack(">IH", 3600, 4) + socket.inet_aton(address)
        counts = struct.pack(">5H", _FOUND if address else _NO_SUCH_NAME, 1, bool(record), 0, 0)
        return query[:2] + counts + question + record
