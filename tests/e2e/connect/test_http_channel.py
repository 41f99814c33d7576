"""What the remote channel tells its listener, against a server on loopback whose answers each test writes."""

import contextlib
import gzip
import json
import socket
import ssl
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.world import eventually
from test_remote import certificate

from mcplock.connect.http import tls
from mcplock.connect.http.channel import RemoteChannel
from mcplock.connect.http.outgoing import CONNECTIONS
from mcplock.core.errors import SessionExpiredError
from mcplock.core.launch import Target

EVENTS = "text/event-stream"


def result(request_id, size=0):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "result": {"text": "x" * size}}).encode()


def error(request_id, code):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": "No"}}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"content_type": kind, "content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if message.get("method") == "initialize":
            self.answer(200, result(0), mcp_session_id="first", set_cookie="machine=7; Path=/")
        else:
            self.server.received.append(message)
            self.server.respond(self, message)

    def do_DELETE(self):
        self.answer(200)


class Site(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        pass


class Peer:
    def __init__(self, url, transport="http"):
        self.messages, self.failures, self.closed, self.allowed = [], [], [], True
        self.channel = RemoteChannel(Target(transport, url=url), self, lambda url, is_server=False: None)
        self.send(id=0, method="initialize", params={"protocolVersion": "2025-11-25", "clientInfo": {"name": "t"}})
        eventually(lambda: self.messages).clear()

    def send(self, **message):
        self.channel.send(json.dumps(message).encode(), message)

    def call(self, *ids, **params):
        for each in ids:
            self.send(id=each, method="tools/call", params=params)

    def on_message(self, data):
        self.messages.append(data)

    def on_failure(self, request_id, error):
        self.failures.append(request_id)

    def on_gap(self):
        pass

    def is_withdrawn(self, request_id):
        return False

    def may_send(self):
        return self.allowed

    def on_close(self, error):
        self.closed.append(error)


@pytest.fixture
def connect():
    """Gives a peer in a session, and the list of what the server has received."""

    def connect(respond, login="", path="/mcp", context=None):
        site = stack.enter_context(Site(("127.0.0.1", 0), Handler))
        scheme = "http"
        if context:
            scheme, site.socket = "https", context.wrap_socket(site.socket, server_side=True)
        site.respond, site.received = respond, []
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(site.shutdown)
        peer = Peer(f"{scheme}://{login}127.0.0.1:{site.server_port}{path}")
        stack.callback(peer.channel.close, 0)
        return peer, site.received

    with contextlib.ExitStack() as stack:
        yield connect


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (404, lambda _: b""),
        (404, lambda _: error(None, -32001)),  # The TypeScript SDK.
        (404, lambda _: error("server-error", -32600)),  # The Python SDK.
        (400, lambda _: error(None, -32000)),  # The TypeScript SDK, restarted.
        (400, lambda asked: error(asked, -32000)),  # server-everything.
        (400, lambda _: b"No valid session"),
    ],
)
def test_a_lost_session_names_every_request_that_did_not_run(connect, status, body):
    peer, _ = connect(lambda http, message: http.answer(status, body(message["id"])))
    peer.call(1, "two", 3)
    (closed,) = eventually(lambda: peer.closed)
    assert (type(closed), closed.not_run, peer.messages, peer.failures) == (SessionExpiredError, (1, "two", 3), [], [])


def test_a_request_that_may_have_run_is_not_among_them(connect):
    def respond(http, message):
        http.rfile.read() if message["id"] == 1 else http.answer(404)

    peer, received = connect(respond)
    peer.call(1)
    eventually(lambda: received)
    peer.call(2)
    assert eventually(lambda: peer.closed)[0].not_run == (2,)


@pytest.mark.parametrize(
    ("status", "code"), [(404, -32601), (404, -32002), (404, -32001), (400, -32000), (400, -32602)]
)
def test_an_error_that_only_travels_with_the_status_is_the_reply(connect, status, code):
    def respond(http, message):
        http.answer(*(200, result(message["id"])) if message["method"] == "ping" else (status, error(1, code)))

    peer, _ = connect(respond)
    peer.call(1)
    assert ([json.loads(each)["error"]["code"] for each in eventually(lambda: peer.messages)], peer.closed) == (
        [code],
        [],
    )


def test_a_connection_that_died_idle_is_replaced_and_one_that_died_later_is_not(connect):
    dead = threading.Event()

    def respond(http, message):
        if message["id"] < 3:
            http.answer(200, result(message["id"]))
        if message["id"] != 2:
            http.connection.shutdown(socket.SHUT_RDWR)
            dead.set()

    peer, received = connect(respond)
    for number in (1, 2, 3):
        peer.call(number)
        eventually(lambda number=number: dead.is_set() and len(peer.messages + peer.failures) == number)
    assert ([each["id"] for each in received], peer.failures) == ([1, 2, 3], [3])


@pytest.mark.parametrize("size", [0, 70_000])
def test_a_reply_that_is_cut_off_or_has_a_wrong_id_fails(connect, size):
    def respond(http, message):
        asked = message["id"]
        body = [result(True, size), result(2, size)[:-2], result("3", size), result(4, size)[:-2]][(asked - 1) % 4]
        http.close_connection = True
        length = {"content_length": 10**6} if asked % 4 == 0 else {}
        http.answer(200, *(body,) if asked <= 4 else (b"data: " + body + b"\n\n", EVENTS), connection="close", **length)

    peer, _ = connect(respond)
    peer.call(*range(1, 9))
    eventually(lambda: sorted(peer.failures) == list(range(1, 9)))


def test_a_wrong_id_on_a_stream_that_stays_open_fails(connect):
    peer, _ = connect(lambda http, _: http.answer(200, b"data: %s\n\n" % result(9), EVENTS, content_length=10**6))
    peer.call(1)
    assert eventually(lambda: peer.failures) == [1]


def test_an_error_with_a_null_id_answers_its_post(connect):
    peer, _ = connect(lambda http, _: http.answer(200, error(None, -32603)))
    peer.call(1)
    assert json.loads(eventually(lambda: peer.messages)[0]) == json.loads(error(1, -32603))


def test_compression_and_cookies(connect):
    reply = result(1, 3_000_000)
    bodies = [
        ("gzip", gzip.compress(reply[:9], 1) + gzip.compress(reply[9:], 1)),
        ("deflate", zlib.compress(reply, 1)),
        ("deflate", zlib.compress(reply, 1, -15)),
    ]

    def respond(http, _):
        coding, body = bodies.pop()
        http.answer(200 if http.headers["cookie"] == "machine=7" else 500, body, content_encoding=coding)

    peer, _ = connect(respond)
    peer.call(1, 1, 1)
    eventually(lambda: peer.messages == [reply] * 3)


def test_large_replies_over_tls_are_whole_although_the_server_closes_at_once(connect, world, monkeypatch):
    both, authority = certificate(world)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(both)
    monkeypatch.setattr(tls, "trust", lambda: ssl.create_default_context(cafile=authority))
    reply = result(1, 3_000_000)
    peer, _ = connect(lambda http, _: http.answer(200, reply, connection="close"), context=context)
    peer.call(*[1] * 24)
    eventually(lambda: len(peer.messages + peer.failures) == 24)
    assert (peer.failures, peer.messages.count(reply)) == ([], 24)


def test_a_url_is_encoded_and_its_login_follows_a_redirect(connect):
    asked = []

    def respond(http, _):
        asked.append((http.path, http.headers["authorization"]))
        if http.path == "/moved":
            http.answer(200, result(1))
        else:
            http.answer(307, location=f"http://{http.headers['host']}/moved")

    peer, _ = connect(respond, login="me:p%40ss@", path="/a/../b c?d=é#e")
    peer.call(1)
    eventually(lambda: peer.messages)
    assert asked == [("/b%20c?d=%C3%A9", "Basic bWU6cEBzcw=="), ("/moved", "Basic bWU6cEBzcw==")]


def test_a_notification_leaves_its_connection_open_and_only_fifty_cookies_are_kept(connect):
    asked = []

    def respond(http, message):
        asked.append((http.client_address, http.headers["cookie"]))
        http.answer(202, set_cookie=f"c{len(asked)}=1")

    peer, _ = connect(respond)
    for _ in range(60):
        peer.send(method="notifications/progress")
    eventually(lambda: len(asked) == 60)
    assert len({address for address, _ in asked}) < 30 and len(asked[-1][1].split("; ")) == 50


def test_long_calls_are_bounded_starve_nothing_and_are_dropped_when_the_listener_says_so(connect):
    finish, most = threading.Event(), CONNECTIONS["call"]

    def respond(http, message):
        if message.get("method") == "tools/call":
            finish.wait(60)
        http.answer(200, result(message["id"]))

    peer, received = connect(respond)
    peer.call(*range(1, 3001))
    eventually(lambda: len(received) == most)
    peer.call(*range(4000, 4040), text="x" * 1024 * 1024)
    eventually(lambda: 4039 in peer.failures and peer.channel.wait_for_room(0.1))
    peer.send(id="ping", method="ping")
    peer.send(id="list", method="tools/list")
    peer.send(id="reply", result={})
    eventually(lambda: len(received) == most + 3 and len(peer.messages) == 2)
    peer.allowed = False
    finish.set()
    eventually(lambda: len(peer.messages) == most + 2)
    peer.channel.close(0)
    assert len(received) == most + 3


def test_a_legacy_stream_that_closes_is_a_lost_session(world):
    server = world.server(transport="sse")
    peer = Peer(server.url, "sse")
    server.set(hang_up=1)
    (closed,) = eventually(lambda: peer.closed)
    peer.channel.close(0)
    assert (type(closed), closed.not_run) == (SessionExpiredError, ())
