"""Event streams and the proxy variables."""

import pytest
from httpx2 import URL

from mcplock.connect.http.events import BOM, EventParser
from mcplock.connect.http.proxies import proxy_for
from mcplock.core.errors import ServerError

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("stream", "data", "last_id", "wait"),
    [
        (BOM + b"data: a\n\n", [b"a"], b"", 1),
        (BOM + BOM + b"data: a\n\n" + BOM + b"data: b\n\n", [], b"", 1),
        (b"data: a\r\rdata: b\r\n\r\ndata: c\r\ndata: d\n\r", [b"a", b"b", b"c\nd"], b"", 1),
        (b": note\ndata:a\n:\ndata:  b\nData: c\ndata : d\n\n", [b"a\n b"], b"", 1),
        (b"data\n\ndata\ndata\n\nevent: other\n\ndata: a\n\n", [b"", b"\n", b"a"], b"", 1),
        (b"event: other\ndata: a\n\nevent\ndata: b\n\n", [b"b"], b"", 1),
        (b"data: \xe9\x0b\x0c\x1c\xc2\x85\xe2\x80\xa8\n\n", [b"\xe9\x0b\x0c\x1c\xc2\x85\xe2\x80\xa8"], b"", 1),
        (b"id: 1\n\nid: 2\0\n\n", [], b"1", 1),
        (b"id: 1\n\nid\n\n", [], b"", 1),
        (b"id: 1\ndata: a\n\nid: 2\ndata: b\n", [b"a"], b"1", 1),
        (b"retry: 2000\nretry: 3e3\nretry: -1\nretry\nretry: \xd9\xa1\nretry: 1 \n", [], b"", 2),
        (b"retry: " + b"9" * 400 + b"\n", [], b"", 86_400),
    ],
)
def test_an_event_stream_however_it_is_split(stream, data, last_id, wait):
    halves = ([stream[:at], stream[at:]] for at in range(len(stream)))
    for chunks in (*halves, [bytes([byte]) for byte in stream]):
        parser = EventParser()
        found = [event.data for chunk in chunks for event in parser.feed(chunk) if event.kind == b"message"]
        assert (found, parser.last_id, parser.wait) == (data, last_id, wait)


@pytest.mark.parametrize(
    ("host", "excluding", "others"),
    [
        (
            "a.b.example",
            ["*", "x, b.example", ".example", "*.B.example", "a.b.example:443", "https://a.b.example", "[ example."],
            ["", ",,", ".", "xample", "a.b.example:80", "http://a.b.example", "[::1", "::/0", "a:b:c", "<local>"],
        ),
        ("10.1.2.3", ["10.1.2.3", "10.0.0.0/8", "10.1.2.3:443"], ["10.0.0.0/99", "11.0.0.0/8", "fd00::/8"]),
        ("[fd00::1]", ["fd00::1", "[fd00::1]", "[fd00::1]:443", "fd00::/8"], ["::1", "[fd00::1]:1"]),
    ],
)
def test_no_proxy(host, excluding, others):
    for value in (*excluding, *others):
        proxy = proxy_for(URL(f"https://{host}/"), {"ALL_PROXY": "socks://proxy/", "NO_PROXY": value})
        assert proxy == (None if value in excluding else "socks5://proxy:1080"), value


@pytest.mark.parametrize("value", ["socks4://p:1", "http://", "http://me:hunter2@p:port", "http://[::1", "a b"])
def test_a_bad_proxy_url_names_its_variable_and_not_its_value(value):
    with pytest.raises(ServerError) as raised:
        proxy_for(URL("https://a.example/"), {"https_proxy": value, "ALL_PROXY": "proxy:1"})
    assert "https_proxy" in raised.value.message and value not in raised.value.message
