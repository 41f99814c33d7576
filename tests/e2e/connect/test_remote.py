"""HTTP's faults, and logins."""

import contextlib
import datetime
import select
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomlkit
from support.authorization import MACHINE
from support.socks import socks_proxy


@pytest.mark.parametrize("transport", ["http", "sse"])
@pytest.mark.parametrize(
    ("status", "words"),
    [
        (401, "mcplock login notes"),
        (403, "refused access"),
        (404, "HTTP 404"),
        (429, "limiting requests"),
        (500, "internal fault"),
    ],
)
def test_each_status_has_its_message_and_changes_no_era(world, transport, status, words):
    server = world.server(transport=transport, status=status)
    assert words in world.run("verify", expect=2).out
    assert len(server.logged("request")) == (3 if status == 429 else 1)


def test_a_brief_429_or_503_is_waited_out(world):
    world.server(transport="http", statuses=[429, 503])
    world.pin()


def test_a_long_retry_after_is_not_cut_short(world):
    server = world.server(transport="http", statuses=[503], retry_after="3600")
    world.run("verify", expect=2)
    assert len(server.logged("request")) == 1


def test_a_url_without_a_type_falls_back_to_sse(world):
    server = world.server(transport="sse", configured=False)
    world.write(".cursor/mcp.json", {"mcpServers": {"notes": {"url": server.url}}})
    world.pin()
    server.set(endpoint="http://localhost:1/messages")
    assert "another origin" in world.run("verify", expect=2).out


def test_a_stream_that_breaks_off_is_resumed(world):
    world.server(transport="http", break_streams=True)
    assert world.report("pin", expect=0).server["toolCount"] == 1


def test_a_refused_connection(world):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        world.configure("notes", {"type": "http", "url": f"http://127.0.0.1:{unlistening.getsockname()[1]}/mcp"})
        assert "refused the connection" in world.run("verify", expect=2).out


def test_loopback_does_not_go_through_a_proxy(world):
    proxy = world.server(transport="http", configured=False)
    world.server(transport="http")
    world.pin(env={"HTTP_PROXY": proxy.origin})
    assert not proxy.logged("request")


def certificate(world):
    """Writes both.pem for a server and ca.pem for its clients."""
    import ipaddress

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("notes.invalid")]
    address = x509.SubjectAlternativeName(names)
    pem = serialization.Encoding.PEM
    public = builder.add_extension(address, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return str(world.write("both.pem", public + private)), str(world.write("ca.pem", public))


def test_tls(world):
    both, authority = certificate(world)
    world.server(transport="http", tls=both)
    assert "TLS certificate" in world.run("pin", expect=2).out
    world.pin(env={"SSL_CERT_FILE": authority})
    world.run("verify", env={"NODE_EXTRA_CA_CERTS": "missing.pem", "CODEX_CA_CERTIFICATE": "ca.pem"}, expect=0)


def test_tls_through_a_proxys_tunnel(world):
    both, authority = certificate(world)
    port, asked = int(world.server(transport="http", tls=both, configured=False).origin.rpartition(":")[2]), set()

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.add((self.path, self.headers["proxy-authorization"]))
            with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.connection, self.connection: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    world.configure("notes", {"type": "http", "url": "https://notes.invalid/mcp"})
    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{proxy.server_port}", "NO_PROXY": ""}
        assert "TLS certificate" in world.run("pin", env=env, expect=2).out
        world.pin(env=env | {"SSL_CERT_FILE": authority})
        proxy.shutdown()
    assert asked == {("notes.invalid:443", "Basic bWU6cEBzcw==")}


def test_codex_takes_its_token_from_a_variable(world):
    server = world.server(transport="http", configured=False, bearer="t0k3n-value")
    entry = {
        "url": server.url,
        "bearer_token_env_var": "TOKEN",
        "env_http_headers": {"X-Team": "TEAM", "X-No": "UNSET"},
    }
    world.write(".codex/config.toml", tomlkit.dumps({"mcp_servers": {"notes": entry}}))
    assert "set TOKEN" in world.run("pin", expect=2).out
    assert "rejected the credentials" in world.run("pin", env={"TOKEN": "wrong"}, expect=2).out
    world.pin(env={"TOKEN": "t0k3n-value", "TEAM": "blue"})
    assert server.logged("request")[-1]["headers"]["x-team"] == "blue"


def grants(server):
    return [record["granted"] for record in server.logged("granted")]


def test_four_clients_one_login_from_a_subfolder(world):
    near, far = world.server("near"), world.server("far", "http", oauth={})
    world.write(
        ".vscode/mcp.json", f'{{ // ours\n"servers": {{"near": {near.entry}, "far": {far.entry},}}}}'.replace("'", '"')
    )
    world.write(".codex/config.toml", tomlkit.dumps({"mcp_servers": {"near": near.entry, "far": {"url": far.url}}}))
    opencode = {
        "near": {"type": "local", "command": [sys.executable, *near.entry["args"]]},
        "far": {"type": "remote", "url": far.url},
    }
    world.write("opencode.json", {"mcp": opencode})
    below = {"cwd": world.write("src/deep/file", "").parent, "env": world.browser()}

    assert "mcplock login far" in world.run("pin", expect=2, **below).out
    assert not far.logged("authorized")
    world.run("login", "far", expect=0, **below)
    world.pin(**below)
    assert [len(entry["launch"]) for entry in world.pinned.values()] == [1, 1]
    far.set(oauth={"generation": 1})
    assert (
        world.run("verify", "--strict", expect=0, **below).out
        == "Verified 2 servers (2 tools) against mcp-tools.lock\n"
    )
    assert grants(far) == ["authorization_code", "refresh_token"]
    assert all(path.stat().st_mode & 0o077 == 0 for path in (world.state / "state/logins").rglob("*"))

    assert world.run("logout", "far", expect=0).out == "Signed out of far\n"
    assert "mcplock login far" in world.run("verify", expect=2, **below).out
    assert len(far.logged("authorized")) == 1


def test_the_next_login_asks_for_a_scope_that_was_lacking(world):
    world.server(transport="http", oauth={"scope": "notes:read"})
    world.run("login", "notes", env=world.browser(), expect=0)
    assert "run `mcplock login notes` to ask" in world.run("pin", expect=2).out
    world.run("login", "notes", env=world.browser(), expect=0)
    world.pin()


def test_a_client_registered_beforehand(world):
    server = world.server(transport="http", oauth={})
    world.configure("notes", {**server.entry, "oauth": {"clientId": "ours"}})
    world.run("login", "notes", env=world.browser(), expect=0)
    server.set(oauth={"generation": 1})
    world.pin()
    assert server.logged("authorized") == [{"authorized": "ours"}]


def test_client_credentials(world):
    server = world.server(transport="http", oauth={})
    env = {"MCPLOCK_CLIENT_ID_NOTES": MACHINE["client_id"], "MCPLOCK_CLIENT_SECRET_NOTES": MACHINE["client_secret"]}
    assert "set MCPLOCK_ISSUER_NOTES" in world.run("pin", env=env, expect=2).out
    env["MCPLOCK_ISSUER_NOTES"] = server.origin
    assert (
        "could not be authorized" in world.run("pin", env=env | {"MCPLOCK_CLIENT_SECRET_NOTES": "wrong"}, expect=2).out
    )
    world.pin(env=env)
    assert grants(server) == ["client_credentials"]


def test_oauth_requests_obey_egress(world):
    issuer = world.server(transport="http", configured=False, oauth={})
    elsewhere = issuer.origin.replace("127.0.0.1", "localhost")
    world.server(transport="http", oauth={"issuer": elsewhere})
    world.settings('egress = ["127.0.0.1"]')
    assert "egress" in world.run("login", "notes", env=world.browser(), expect=3).err
    machine = {
        "MCPLOCK_CLIENT_ID_NOTES": "ci",
        "MCPLOCK_CLIENT_SECRET_NOTES": "secret",
        "MCPLOCK_ISSUER_NOTES": elsewhere,
    }
    world.run("verify", "--yes", env=machine, expect=3)
    assert not issuer.logged("request")


@pytest.mark.parametrize(
    ("scheme", "no_proxy"), [("socks5", ""), ("socks", "[::1,*.,a b,10.0.0.0/8"), ("socks5h", "x")]
)
def test_a_socks_proxy(world, scheme, no_proxy):
    server = world.server(transport="http", configured=False)
    world.configure("notes", {"type": "http", "url": "http://notes.invalid/mcp"})
    with socks_proxy(int(server.origin.rpartition(":")[2])) as proxy:
        world.pin(env={"ALL_PROXY": f"{scheme}://127.0.0.1:{proxy.server_address[1]}", "NO_PROXY": no_proxy})
    assert (set(proxy.names), list(world.pinned["notes"]["tools"])) == ({"notes.invalid"}, ["read_note"])


@pytest.mark.parametrize(
    ("name", "value"), [("SSL_CERT_FILE", "missing.pem"), ("SSL_CERT_FILE", ".mcp.json"), ("SSL_CERT_DIR", "missing")]
)
def test_unusable_certificates_name_their_variable(world, name, value):
    world.server(transport="http")
    assert f"{name} cannot be used" in world.run("pin", env={name: value}, expect=2).out


def test_a_private_key_signs_in(world):
    import jwt
    from cryptography.hazmat.primitives import serialization as s
    from cryptography.hazmat.primitives.asymmetric import ec

    server, key = world.server(transport="http", oauth={}), ec.generate_private_key(ec.SECP256R1())
    env = {"MCPLOCK_CLIENT_ID_NOTES": "ci", "MCPLOCK_ISSUER_NOTES": server.origin, "MCPLOCK_PRIVATE_KEY_NOTES": "no"}
    assert "MCPLOCK_PRIVATE_KEY_NOTES holds no usable key" in world.run("pin", env=env, expect=2).out
    pem = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()).decode()
    world.pin(env=env | {"MCPLOCK_PRIVATE_KEY_NOTES": pem, "MCPLOCK_KEY_ID_NOTES": "first"})
    assertion = server.logged("granted")[0]["form"]["client_assertion"]
    assert jwt.decode(assertion, key.public_key(), ["ES256"], audience=server.origin, issuer="ci")["sub"] == "ci"
    assert jwt.get_unverified_header(assertion)["kid"] == "first"


def test_a_client_id_metadata_document_is_remembered_by_its_login(world):
    server, document = world.server(transport="http", oauth={}), "https://team.invalid/mcplock.json"
    name = "MCPLOCK_CLIENT_METADATA_URL_NOTES"
    assert name in world.run("login", "notes", env={name: "https://team.invalid"}, expect=2).err
    world.run("login", "notes", env=world.browser() | {name: document}, expect=0)
    server.set(oauth={"generation": 1})
    world.pin()
    assert [record["form"]["client_id"] for record in server.logged("granted")] == [document, document]


def test_no_templates_with_a_404_is_no_expired_session(world):
    unknown = [404, {"code": -32601, "message": "Unknown"}]
    world.server(transport="http", templates=[], refuse={"resources/templates/list": unknown})
    assert world.report("pin", expect=0).server["toolCount"] == 1


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_listing_that_is_not_utf8_is_not_repaired(world, transport):
    world.server(transport=transport, raw={"tools/list": '{"tools":[{"name":"caf\udce9"}]}'})
    assert "not UTF-8" in world.run("pin", expect=2).out
