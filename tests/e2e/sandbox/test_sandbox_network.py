"""Hosts, names, sockets, a company's proxy and the kill switch. Every target is a listener of the test's."""

import base64
import contextlib
import shutil
import time
from pathlib import Path

import pytest
from support.confining import confined, table, visit
from support.socks import socks_proxy
from support.world import eventually, need

NAMES = {"api.example.test": ["127.0.0.1"], "a.example.net": ["127.0.0.1"], "six.example.test": ["::1"]}
WITH_NAMES = {"names": NAMES}
PAGE = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npage"


def refused(world):
    return [(each["kind"], each["target"], each["why"]) for each in world.report("sandbox").server["refused"]]


def test_a_granted_name_address_and_socket_are_reached(world, door, sockets):
    four, six, local = door(), door("::1"), door(sockets / "s")
    names = [f"api.example.test:{four.port}", f"*.example.net:{four.port}", f"six.example.test:{six.port}"]
    hosts = [*names, f"127.0.0.1:{four.port}", f"[::1]:{six.port}"]
    client = confined(world, hosts=hosts, sockets=[sockets / "s"], session=WITH_NAMES)
    for name in ("api.example.test", "A.Example.Net", "localhost", "127.0.0.1", "::ffff:127.0.0.1"):
        assert client.tries(visit(name, four.port)) == "welcome", name
    for name in ("six.example.test", "::1"):
        assert client.tries(visit(name, six.port)) == "welcome", name
    code = f"s = socket.socket(socket.AF_UNIX); s.connect('{sockets}/s'); s.send(b'x'); result = s.recv(9).decode()"
    assert client.tries(code) == "welcome"
    assert (len(four.visits), len(six.visits), len(local.visits)) == (5, 2, 1)
    four.close()
    assert client.tries(visit("127.0.0.1", four.port)) == "ECONNREFUSED"


def test_other_names_and_ports_are_refused_by_name(world, door):
    granted, other = door(), door()
    client = confined(world, hosts=[f"*.example.net:{granted.port}", f"127.0.0.1:{granted.port}"], session=WITH_NAMES)
    for name in ("api.example.test", "example.net"):
        assert client.tries(visit(name, granted.port)) == "gaierror"
    assert client.tries(visit("a.example.net", other.port)) == "EACCES"
    client.close()
    assert not granted.visits and not other.visits
    assert [target for _, target, _ in refused(world)] == [
        "api.example.test",
        "example.net",
        f"a.example.net:{other.port}",
    ]


@pytest.mark.parametrize("grant", ["api.example.test", "*.example.test", "*"])
def test_a_granted_name_does_not_lead_to_a_private_address(world, door, grant):
    private = door()
    client = confined(world, hosts=[f"{grant}:{private.port}"], session=WITH_NAMES)
    for name in ("api.example.test", "127.0.0.1", "localhost"):
        assert client.tries(visit(name, private.port)) == "EACCES"
    client.close()
    assert not private.visits
    assert refused(world)[0][2] == f"which leads to the private address 127.0.0.1:{private.port}"


@pytest.mark.parametrize("rule", ['egress = ["127.0.0.1"]', 'deny = ["url:http://api.example.test/*"]'])
def test_policy_bounds_the_hosts_of_a_running_server(world, door, rule):
    listening = door()
    hosts = [f"api.example.test:{listening.port}", f"127.0.0.1:{listening.port}"]
    client = confined(world, hosts=hosts, session=WITH_NAMES)
    assert client.tries(visit("api.example.test", listening.port)) == "welcome"
    world.settings(rule, user=True)
    eventually(lambda: "EACCES" in str(client.call("try", code=visit("api.example.test", listening.port))))
    assert client.tries(visit("127.0.0.1", listening.port)) == "welcome"
    assert f"which `{rule.split()[0]}` in" in world.run("sandbox").out


def test_node_needs_no_proxy_setting(world, door):
    node, site = need(shutil.which("node"), "Node.js"), door(reply=lambda connection, heard: connection.sendall(PAGE))
    hosts = [f"*.example.net:{site.port}", f"127.0.0.1:{site.port}"]
    client = confined(world, hosts=hosts, read=[Path(node).resolve()], session=WITH_NAMES)
    url = f"http://a.example.net:{site.port}"
    script = f"require('os').networkInterfaces(); fetch('{url}').then(r => r.text()).then(console.log)"
    assert client.tries(f"result = subprocess.check_output([{node!r}, '-e', {script!r}], text=True)") == "page\n"


def as_company_proxy(connection, heard):
    if heard.startswith(b"CONNECT"):
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        heard += connection.recv(99)
        connection.sendall(b"tunnelled")
    else:
        connection.sendall(PAGE)
        heard += connection.recv(65536)


def test_a_companys_proxy_carries_the_granted_hosts_and_keeps_its_login(world, door):
    proxy = door(reply=as_company_proxy)
    env = dict.fromkeys(("HTTPS_PROXY", "http_proxy"), f"http://me:pass%40word@127.0.0.1:{proxy.port}")
    client = confined(world, hosts=["far.example.test", "far.example.test:80"], session={"env": env})
    login = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:pass@word")

    assert client.tries(visit("far.example.test", 443)) == "tunnelled"
    assert proxy.visits[0].startswith(b"CONNECT far.example.test:443 ") and login in proxy.visits[0]
    assert client.tries("result = urllib.request.urlopen('http://far.example.test/a?b').read().decode()") == "page"
    assert proxy.visits[1].startswith(b"GET http://far.example.test/a?b ") and login in proxy.visits[1]

    assert "word" not in client.tries("result = str(os.environ)")
    assert client.tries(visit("127.0.0.1", proxy.port)) == "EACCES"
    assert client.tries("urllib.request.urlopen('http://other.example.test/')") == "str"
    two = b"GET http://far.example.test/ HTTP/1.1\r\nHost: other\r\n\r\nGET http://other.example.test/ HTTP/1.1\r\n\r\n"
    address = "(lambda url: (url.hostname, url.port))(urllib.parse.urlsplit(os.environ['HTTP_PROXY']))"
    assert client.tries(f"s = socket.create_connection({address}); s.send({two}); s.recv(9); urllib.request") == "done"
    assert len(proxy.visits) == 3 and b"other" not in proxy.visits[2]


def test_a_socks_proxy_carries_them_too(world, door):
    listening = door()
    with socks_proxy(listening.port) as proxy:
        hosts, env = (
            [f"far.example.test:{listening.port}"],
            {"ALL_PROXY": f"socks5h://127.0.0.1:{proxy.server_address[1]}"},
        )
        client = confined(world, hosts=hosts, session={"env": env})
        assert client.tries(visit("far.example.test", listening.port)) == "welcome"


@pytest.mark.parametrize("end", ["revoke", "kill", "narrow"])
@pytest.mark.parametrize("kind", ["hosts", "sockets"])
def test_open_connections_are_cut_although_the_server_would_go_on(world, door, sockets, end, kind):
    ended = []

    def endless(connection, heard):
        with contextlib.suppress(OSError):
            while connection.send(b"x" * 1024):
                time.sleep(0.01)
        ended.append(True)

    listening = door("127.0.0.1" if kind == "hosts" else sockets / "s", endless)
    client = confined(world, **{kind: [f"127.0.0.1:{listening.port}" if kind == "hosts" else sockets / "s"]})
    family, address = ("AF_INET", ("127.0.0.1", listening.port)) if kind == "hosts" else ("AF_UNIX", f"{sockets}/s")
    download = (
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        f"s = socket.socket(socket.{family}); s.connect({address!r}); s.send(b'x')\n"
        "if not os.fork():\n    os.setsid(); signal.alarm(30)\n    try:\n        while s.recv(4096): pass\n"
        "    finally:\n        os._exit(0)"
    )
    assert client.tries(download) == "done"
    eventually(lambda: listening.visits)
    assert not ended
    if end == "revoke":
        world.run("revoke", "notes", expect=0)
    elif end == "kill":
        client.process.kill()
    else:
        world.settings(table())
    eventually(lambda: ended, 10)
