"""Coverage-guided fuzzing of our own parsers: `fuzz.py TARGET [libFuzzer options]`. `make fuzz` runs them all."""

import ast
import contextlib
import json
import socket
import sys
import tempfile
import tomllib
import warnings
from pathlib import Path

import atheris
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

with atheris.instrument_imports(include=["mcplock"]):
    from mcplock.admission.denied_launches import command_denial
    from mcplock.airlock import transfer
    from mcplock.airlock.archive import Receipt
    from mcplock.airlock.candidates import public_key_in, public_line
    from mcplock.airlock.grant import Grant
    from mcplock.airlock.payload import params_in, params_to_hold, payload_file, repeat_key, request_with
    from mcplock.airlock.request import ApprovalRequest, HeldCall, Subject
    from mcplock.airlock.saving import saving_parameters, sets_any
    from mcplock.commands.airlock.text import call_lines, receipt_table
    from mcplock.config.clients.declarations import declaration_of, read_config
    from mcplock.config.clients.discovery import named_file
    from mcplock.config.syntax.document import parse_document
    from mcplock.config.syntax.node_dotenv import parse_dotenv
    from mcplock.connect.stdio.pipes import lines
    from mcplock.core.deny_rules import PackageRule, deny_rule
    from mcplock.core.digests import digest_bytes
    from mcplock.core.errors import McplockError
    from mcplock.core.escaping import has_hidden
    from mcplock.core.grants import Grants, Host, is_grantable
    from mcplock.core.jsontext import parse
    from mcplock.core.launchers import PackageLaunch, floating_package, parse_all
    from mcplock.core.masking import masked_words
    from mcplock.core.parts import PartPin
    from mcplock.core.policy import Policy, Settings
    from mcplock.core.release import Release, TreeError
    from mcplock.core.skill_text import allows_more
    from mcplock.guard.messages import unpack
    from mcplock.observe.findings import findings
    from mcplock.observe.observation import Claims, Launchers, Observation, Places
    from mcplock.observe.strace import Trace
    from mcplock.releases.npm.lock import LOCK, entries_in, locked_packages
    from mcplock.releases.npm.lock_edits import installable_files, native_files
    from mcplock.releases.pypi import lock as python_files
    from mcplock.report.terminal import plain
    from mcplock.review.comments import comments_in
    from mcplock.review.files import File
    from mcplock.review.search import Search
    from mcplock.sandbox.access import Bounds
    from mcplock.sandbox.gateway import Gateway
    from mcplock.sandbox.proxy import serve_proxy
    from mcplock.sandbox.reach import Reach
    from mcplock.signing import sshsig
    from mcplock.signing.signed_pins import NotSignedError, as_written, signer_of_pin
    from mcplock.signing.signers import Signer, approvers, parse_signers, signer_line
    from mcplock.station.statements import in_words
    from mcplock.store.lockfile import parse_lock, render_lock, signed_message

from support.python_index import as_pip_reads
from support.signatures import APPROVAL, REQUEST, Key
from support.skills import ALLOWING

ROOT, FIXTURES = Path("/project"), Path(__file__).parent / "fixtures"
KEYS = [Key(kind) for kind in ("ed25519", "sk-ed25519", "sk-ecdsa", "passkey")]


def config(name, data):
    with contextlib.suppress(McplockError):
        found = read_config(named_file(ROOT / name, ROOT), data.decode(errors="replace"))
        for server in found.servers if found else ():
            launch = declaration_of(found, server).launch
            assert launch is None or launch.digest


def agrees(syntax, oracle, data):
    """Whatever both accept, they read alike."""
    text = data.decode(errors="replace")
    try:
        expected = oracle(text)
        found = parse_document(text, syntax, "fuzz").value
    except (ValueError, RecursionError, McplockError):
        return
    assert repr(found) == repr(expected)


def jsonc(data):
    config(".vscode/mcp.json", data)
    agrees("json", json.loads, data)


def toml(data):
    config(".codex/config.toml", data)
    agrees("toml", tomllib.loads, data)


def yaml(data):
    config(".continue/mcpServers/a.yaml", data)


def front_matter(data):
    config(".claude/agents/a.md", data)
    config(".gemini/agents/a.md", data)


def dotenv(data):
    """No text hides an assignment that follows it."""
    assert parse_dotenv(data.decode(errors="replace") + "\n#\nLAST=read")["LAST"] == "read"


def framing(data):
    step = data[0] % 16 + 1 if data else 1
    pieces = iter([data[at : at + step] for at in range(0, len(data), step)])
    assert list(lines(pieces)) == (data.removesuffix(b"\n").split(b"\n") if data else [])
    with contextlib.suppress(McplockError):
        assert repr(parse(data)) == repr(json.loads(data.decode()))
        for message in unpack(data)[0]:  # What is forwarded is one line that says what was judged.
            assert b"\n" not in message.data and b"\r" not in message.data
            assert message.kind == "invalid" or repr(parse(message.data)) == repr(message.body)


def lock(data):
    try:
        entries = parse_lock(data.decode(errors="replace"), "fuzz")
    except McplockError:
        return
    assert parse_lock(render_lock(entries), "fuzz") == entries


def strace(data):
    touches = []
    trace = Trace("/", Launchers.named_in(["npx"]), touches.append)
    for line in data.decode("latin-1").split("\n"):
        trace.feed(line)
    trace.finish()
    findings(Observation("strace", "", 0, False, None, Places("/h"), Claims(1, 1, 1), tuple(touches)))


def launchers(data):
    argv = data.decode(errors="replace").split("\0")
    for launch in parse_all(argv):
        if isinstance(launch, PackageLaunch) and not launch.in_script:
            assert all(package.text in argv[package.position] for package in launch.packages)
            assert floating_package(argv) is not None or not launch.package.floating
    assert len(masked_words(argv)) == len(argv)


def npm_lock(data):
    """From whatever passes, npm is given a hash for each entry and no address."""
    files = native_files({"a": "*"}, {}) | {LOCK: data.decode(errors="replace")}
    try:
        locked_packages(Release("npm:a", "1.0.0", ""), files)
    except TreeError:
        return
    for location, entry in entries_in(installable_files(entries_in(files))).items():
        assert not location or entry["integrity"].startswith("sha512-")
        assert ".." not in location.split("/") and not {"resolved", "link", "hasShrinkwrap"} & entry.keys()


def requirements(data):
    """Whatever is accepted, pip reads alike."""
    asked, _, locked = data.decode(errors="replace").partition("\0")
    files = {"requirements.in": asked, "requirements.txt": locked}
    with contextlib.suppress(TreeError):
        packages = python_files.locked_packages(Release("pypi:a", "1.0", ""), files)
        assert {package[:3] for package in packages} == as_pip_reads(locked)


def deny(data):
    """A rule covers the launch that it spells, and no command line makes the check fail."""
    text, *argv = data.decode(errors="replace").split("\0")
    if rule := deny_rule(text):
        policy = Policy(Settings(deny=(rule,)))
        command_denial(policy, argv, None)
        for url in argv:
            policy.egress_denial(url)
        assert not isinstance(rule, PackageRule) or rule.covers(rule.ecosystem, rule.name, rule.version)


def hosts(data):
    """A grant is shown as it is read, and no pattern covers an address of this machine or its network."""
    grant, _, other = data.decode(errors="replace").partition("\0")
    if host := Host.parse(grant):
        assert Host.parse(str(host)) == host and not has_hidden(str(host))
        assert not ("*" in host.name and (tried := Host.parse(other)) and tried.is_private and host.covers(tried))
    if is_grantable(grant):
        assert Grants.of(Grants.of({"read": [grant]}).as_json()) == Grants.of({"read": [grant]})


def gateway(data):
    """With nothing granted, no look-up is answered, and the proxy refuses without making a connection."""
    from mcplock.sandbox.linux.names import Names

    closed = Gateway(Reach(Bounds("/h", "/p")), {}, lambda refusal: None)
    if answer := Names(closed).answer(data):
        assert answer[6:8] == b"\0\0" or answer.endswith(bytes([127, 0, 0, 1]))
    server, ours = socket.socketpair()
    with server, ours:
        server.sendall(data)
        server.shutdown(socket.SHUT_WR)
        serve_proxy(closed, ours)
        assert server.recv(64).startswith((b"HTTP/1.1 400 ", b"HTTP/1.1 403 "))


def signed_lock(data):
    """No edit of a lock keeps a signature for another entry or id."""
    with contextlib.suppress(McplockError, NotSignedError):
        for server, pin in parse_lock(data.decode(errors="replace"), "fuzz").items():
            signer_of_pin(server, pin, [Signer("a", SIGNATURE.key)])
            assert pin.unsigned == SIGNED_LOCK[server].unsigned


def held_call(payload):
    some = digest_bytes(b"")
    subject = Subject("a", some, None, some, "b", some, some, True, 1)
    return HeldCall(ApprovalRequest("0" * 12, subject, digest_bytes(payload), some, "", 0, 60), payload, "")


CALL = held_call(b'{"salt":"","params":{"name":"b","arguments":{"c":[1.10,"\\u202e    ",{},null]}}}')
SIGNING_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
SIGNATURE = sshsig.sign(SIGNING_KEY, CALL.request.encoded(), "a")
SIGNED_LOCK = {
    server: pin._replace(signature=as_written(sshsig.sign(SIGNING_KEY, signed_message(server, pin), "mcplock-lock")))
    for server, pin in parse_lock((FIXTURES / "version-2/project/mcp-tools.lock").read_text(), "fuzz").items()
}


def export(data):
    """No mutation finds a payload's digest, so the data is also tried as the payload of a request that names it."""
    as_payload = held_call(data.decode(errors="replace").partition("\0")[2].encode())
    for file in (data.partition(b"\0")[0], transfer.export_file(as_payload)):
        try:
            call = transfer.call_in(file, 1)
        except McplockError:
            continue
        assert digest_bytes(call.payload) == call.request.payload
        assert not any(has_hidden(plain(line)) for line in call_lines(call, None, 1, 80))


def code(data):
    with contextlib.suppress(McplockError):
        _, signature = transfer.read_code(data.decode(errors="replace"))
        signature.check(CALL.request.encoded(), "a")
        assert signature == SIGNATURE or signature.key != SIGNATURE.key


def signatures(data):
    """No edit of a signature makes it one of another message by a key of ours."""
    for read in (sshsig.Signature.parse, sshsig.Signature.read):
        with contextlib.suppress(McplockError):
            signature = read(data)
            assert sshsig.Signature.read(signature.armoured) == signature
            signature.check(b"never signed", APPROVAL)
            assert signature.key not in [key.public for key in KEYS]


def signers(data):
    try:
        found = parse_signers(data.decode(errors="replace"), "fuzz")
    except McplockError:
        return
    assert len(approvers(found)) <= len({each.key for each in found})
    for each in found:
        assert parse_signers(signer_line(each.name, each.key), "fuzz")[0][:2] == each[:2]


def requests(data):
    with contextlib.suppress(McplockError):
        assert ApprovalRequest.decoded(data).encoded() == data


def grants(data):
    with contextlib.suppress(McplockError):
        grant = Grant.decoded(data)
        assert grant.encoded() == data and grant.subject.needs == 1 and not grant.covers(grant.subject, grant.expires)


def receipts(data):
    with contextlib.suppress(McplockError):
        assert not any(has_hidden(plain(line)) for line in receipt_table([Receipt.decoded(data)]))


def statements(data):
    namespace, _, statement = data.partition(b"\n")
    words = in_words(namespace.decode(errors="replace"), statement, [Signer("a", SIGNATURE.key)])
    assert words is None or (len(words) > 1 and not any(map(has_hidden, words)))


def public_keys(data):
    """A key that is proposed is the one that is read back."""
    with contextlib.suppress(McplockError):
        if public := public_key_in(data):
            assert public_key_in(public_line(Signer("a", public[0], comment=public[1])).encode())[0] == public[0]


def schemas(data):
    with contextlib.suppress(McplockError):
        names = saving_parameters(parse(data))
        assert sets_any(dict.fromkeys(names, "a"), names) == bool(names)


def payloads(data):
    """What is sent for a stored call is a repeat of it."""
    try:
        messages, _ = unpack(data)
        if messages[0].kind != "request":
            return
        params = params_to_hold(messages[0].data)
        stored = params_in(payload_file(params, "salt"))
    except McplockError:
        return
    if isinstance(params.get("_meta", {}), dict):
        with contextlib.suppress(McplockError):
            assert repeat_key(params_to_hold(request_with(stored, messages[0].data))) == repeat_key(params)


def sources(data):
    """Any file can be searched, and Python reads the same without what is taken for its `#` comments."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("a.js", "a.py", "package.json", "a.pth", "a"):
            Path(folder, name).write_bytes(data)
            Search().file(name, File(f"{folder}/{name}", ""))
    text = bare = data.decode(errors="replace").replace("\r", "\n")
    for start, end in comments_in(text, "python", ""):
        if text[start] == "#":
            bare = bare[: start + 1] + " " * (end - start - 1) + bare[end:]
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = ast.dump(ast.parse(text))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return
        assert ast.dump(ast.parse(bare)) == expected


def skill_files(data):
    """No front matter after it hides a first line that allows a tool."""
    pin = PartPin({})
    allows_more(b"---\n" + data, pin)
    assert allows_more(b"---\nallowed-tools: Bash\nname: " + data, pin)


NPM_ENTRY = {"version": "1.0.0", "integrity": f"sha512-{'B' * 86}=="}
NPM_ENTRIES = {
    "node_modules/a": NPM_ENTRY
    | {"bin": {"a": "a.js"}, "dependencies": {"b": "^1", "@c/d": "npm:e@1"}, "bundleDependencies": ["b"]},
    "node_modules/a/node_modules/b": {"version": "1.0.0", "inBundle": True, "peerDependencies": {"f": "*"}},
    "node_modules/@c/d": NPM_ENTRY | {"name": "e", "os": ["!aix"], "peerDependenciesMeta": {"f": {"optional": True}}},
}
SEEDS = {
    "deny": [
        b"npm:@a/b@1.2.3\0npx\0-p\0https://h/@a/b/-/b-1.2.3.tgz\0c\0node_modules/@a/b",
        b"pypi:a_b==1.0\0uvx\0--with=a.b[c]@1\0--from\0a @ git+https://h/a.git\0d",
        b"oci:h:1/a/b:1.2\0docker\0run\0h:1/a/b:1.2@sha256:00",
        b"url:https://*.h:1/a/*\0https://u:p@a.h:1/a/../%61/?q",
    ],
    "hosts": [b"*.a.test:8443\x00127.0.0.1:8443", b"*\0[::ffff:10.0.0.1]", b"[::1]:5", b"~/a/./b"],
    "gateway": [b"GET http://a.test:1/b HTTP/1.1\r\nA: b\r\n\r\n", bytes(12) + b"\1a\4test\0\0\1\0\1"],
    "sources": [
        b"/* a */ b = `${c / 2}` + /[/*]/ // d\nrequire('e' + '\\x66', atob('YUBiLmNvbQ=='), ['g', 'h'].join('.'))",
        b'"""a"""\nfrom os import (b,  # c\n  system)\nd = f"{e!r:{f}}#" \'http://1.2.3.4/\'  # g@h.com\n',
        b'{"main": "./a/*", "scripts": {"install": "b ~/.ssh"}}',
    ],
    "skill_files": ALLOWING + "a: &b [c]\n<<: *b\n",
    "signed_lock": render_lock(SIGNED_LOCK),
    "npm_lock": native_files({"a": "*"}, NPM_ENTRIES)[LOCK],
    "requirements": "a[x]>=1\nb==2\n# --prerelease allow\n\0# Lowest Python: 3.10\n# Built from source: b\n"
    f"a==1.0 \\\n    --hash=sha256:{'0' * 64}\n"
    "b==2 ; (python_full_version < '3.11' and os_name == 'nt') or 'a' in sys_platform \\\n"
    f"    --hash=sha256:{'1' * 64} \\\n    --hash=sha256:{'2' * 64}\n",
    "export": (transfer.export_file(CALL) + b"\0" + CALL.payload).decode(),
    "code": transfer.code_for(CALL.request.id, SIGNATURE),
    "signatures": [key.sign(b"signed") for key in KEYS],
    "signers": KEYS[0].line('"a,b"', 'namespaces="m*,!x",valid-after="20200101Z"') + "# c\n" + KEYS[3].line("d"),
    "requests": [REQUEST.encoded()],
    "payloads": '{"id":1,"method":"tools/call","params":{"name":"t","arguments":{"a":[1.10,"\\u00e9"]},'
    '"_meta":{"progressToken":1,"callId":2}}}',
    "launchers": "env\0npx\0--no-audit\0-p\0@a/b@1.2.3\0c\0uvx\0--with=a[b,c]==1,d\0e@1\0"
    "docker run -ieA h:1/a:1.2 && dnx 'A.B' --version 1\0npm\0x\0--\0a",
    "jsonc": '{/* a */"servers":{"a":{"command":"x","args":["${env:A}",1.5,],"env":{"A":null}},// b\n'
    '"b":{"type":"http","url":"http://h/\\u00e9","headers":{"A":"b"},"oauth":{"clientId":"c"}}}}',
    "toml": '[mcp_servers."a b"]\ncommand = """x"""\nargs = [\'y\', # z\n]\nenv.A = "b"\n[[t]]\nu = {v = 1979-05-27}\n',
    "yaml": "mcpServers:\n  - name: a\n    command: &c x\n    args: [*c, 'y']\n    env:\n      A: |\n        b\n",
    "front_matter": "---\ndescription: a: b\nmcpServers:\n  - a\n  - b: {command: x, args: [y]}\n"
    "mcp_servers:\n  c:\n    http_url: http://h\n---\nText\n",
    "grants": [(FIXTURES / "airlock-2/granted/grant.json").read_bytes()],
    "receipts": [(FIXTURES / "airlock-2/granted/receipt.json").read_bytes()],
    "statements": [
        b'mcplock-signers\n{"add":"b","key":"k","unattended":true,"nonce":"0"}',
        b'mcplock-signers\n{"remove":"a","nonce":"0"}',
        b'mcplock-unrevoke\n{"servers":["a"],"all":false}',
        b'mcplock-thaw\n{"nonce":"0"}',
        b'mcplock-lock\n{"entry":{"a":[1]},"server":"a"}',
    ],
    "public_keys": [key.line("a").partition(" ")[2].strip().encode() + b" a comment" for key in KEYS],
    "schemas": '{"properties":{"outFile":{},"a":{"anyOf":[{"$ref":"#/b"}]}},"b":{"title":"Save it to a file."}}',
    "dotenv": "A=1 # b\nexport C: `d`\r\nE='f\ng'\nH=\"i\\n\"\n",
    "framing": '[{"jsonrpc":"2.0","id":1,"method":"a","params":{"b":[1e3]}},\r\n{"ID":"x","result":null}]\n',
    "lock": [path.read_bytes() for path in sorted(FIXTURES.glob("version-*/**/mcp-tools.lock"))],
    "strace": r"""1 execve("\x6e\x70\x78", [...], 0x1) = 0
1 clone3({flags=CLONE_THREAD} <unfinished ...>
2 openat(AT_FDCWD<\x2f>, "\x2e\x65\x6e\x76", O_RDWR) = 3<\x2f\x61>
1 <... clone3 resumed>, 88) = 2
2 socket(AF_INET, SOCK_DGRAM, 0) = 3<\x73>
2 bind(3<\x73>, {sa_family=AF_INET, sin_port=htons(1), sin_addr=inet_addr("\x3a\x3a")}, 16) = 0
2 connect(3<\x73>, {sa_family=AF_UNIX, sun_path=@"\x61"}, 4) = 0
2 linkat(3<\x2f>, "\x61", 4<\x2f>, "\x62", 0) = 0
2 execve("\x61" <pid changed to 1 ...>
1 +++ superseded by execve in pid 2 +++
""",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        seeds = SEEDS[sys.argv[1]]
        for number, seed in enumerate([seeds.encode()] if isinstance(seeds, str) else seeds):
            Path(corpus, f"seed-{number}").write_bytes(seed)
        crashes = f"-artifact_prefix={tempfile.gettempdir()}/mcplock-"
        atheris.Setup([sys.argv[0], "-timeout=10", crashes, *sys.argv[2:], corpus], globals()[sys.argv[1]])
        atheris.Fuzz()
