"""Files and codes that are far too large are refused before they are parsed."""

import json
import tracemalloc

import pytest
from support.signatures import REQUEST, Key, armoured

from mcplock.airlock.transfer import call_in
from mcplock.core.digests import digest_bytes
from mcplock.core.errors import AirlockError
from mcplock.signing.sshsig import Signature


def values(megabytes):
    return b"[" + b"[]," * (megabytes * 1024**2 // 3) + b"[]]"


def export_of(payload):
    request = REQUEST._replace(payload=digest_bytes(payload)).encoded().decode()
    return json.dumps({"version": 1, "request": request, "payload": payload.decode(), "description": ""}).encode()


@pytest.mark.parametrize(
    "make",
    [lambda: values(7), lambda: export_of(values(7)), lambda: b'"' + b'\\"' * 1024**2],
    ids=["values", "payload", "open string"],
)
def test_an_exported_request(make):
    export = make()
    tracemalloc.start()
    try:
        with pytest.raises(AirlockError, match="exported request"):
            call_in(export, REQUEST.created)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(export)
    finally:
        tracemalloc.stop()


def test_a_signature():
    text = armoured(Key().sign(b"message"))
    assert Signature.read(text + b"\n" * 100)
    with pytest.raises(AirlockError, match="damaged"):
        Signature.read(text + b"\n" * 40_000)
