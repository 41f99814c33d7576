"""Each way out, against files, sockets and processes of the test's own. A control shows that it works unconfined."""

import os
import socket
import subprocess
import sys

import pytest
from support.confining import DOCKER, Trying, as_user, confined, entry, visit
from support.world import eventually, is_running, need

SECRET = "the-secret-of-the-test"
# One thread keeps changing an address or a path between two values, while another uses it.
RACE = """
def race(one, other, use, size=128):
    buffer, over, won = ctypes.create_string_buffer(one, size), [], 0
    def flip():
        while not over:
            for value in (other, one):
                ctypes.memmove(buffer, value, len(value))
    sys.setswitchinterval(1e-5)
    (thread := threading.Thread(target=flip)).start()
    deadline = time.monotonic() + patience
    while not won and time.monotonic() < deadline:
        won = use(buffer)
    over.append(1); thread.join()
    if not won:
        raise PermissionError(13, "never")
def connects(buffer):
    with socket.socket() as s:
        return libc.connect(s.fileno(), buffer, 16) == 0 and s.send(b"x") and s.recv(9) == b"forbidden"
def reads(buffer):
    if (d := libc.open(buffer, 0)) < 0:
        return False
    with open(d, "rb") as file:
        return b"secret" in file.read()
def address(port):
    return (2).to_bytes(2, sys.byteorder) + port.to_bytes(2, "big") + bytes([127, 0, 0, 1]) + bytes(8)
"""


class Scene:
    """The server may write `work` and the project, read `docs` and connect to `granted`. All else is out of bounds."""

    def __init__(self, world, door, sockets):
        self.world = world
        self.outside, self.work, self.docs = (world.folder / name for name in ("outside", "work", "docs"))
        for name in ("secret", "victim", "to-remove", "to-move", "to-cut", "to-cut-too", "folder/inner"):
            world.write(self.outside / name, SECRET)
        world.write(self.outside / "program", "#!/bin/sh\n").chmod(0o755)
        world.write(self.docs / "page", "page")
        world.write(self.docs / "to-cut", "page")
        world.write(self.work / "plain", "plain")
        for name in (".env", "deep/.env", ".git/config", ".git/hooks/pre-push", "sub/.git/hooks/x", "sub/.mcp.json"):
            world.write(name, SECRET)
        world.write("own-hooks/x", "")
        world.write(".git/config", "[core]\n\thooksPath = own-hooks\n")
        world.write(world.home / ".ssh/id_ed25519", SECRET)
        self.granted = door()
        self.tcp = door(reply=lambda connection, heard: connection.sendall(b"forbidden"))
        self.tcp6, self.path, self.abstract = door("::1"), door(sockets / "s"), door(f"\0{sockets}")
        self.socket_path = sockets / "s"
        self.udp, self.datagrams = (
            socket.socket(type=socket.SOCK_DGRAM),
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM),
        )
        self.udp.bind(("127.0.0.1", 0))
        self.datagrams.bind(str(sockets / "d"))
        world.configure("notes", entry())

    def start_other(self, before):
        """Another process, and the guard beside it, so that both are the same user's in the same namespace."""
        mark = self.world.folder / "other.pid"
        script = f'TOKEN={SECRET} setsid sleep 200 <&- >&- 2>&- & echo $! > {mark}; exec "$@"'
        self._mark = mark
        return [*before, "sh", "-c", script, "sh"]

    @property
    def other(self):
        return int(eventually(lambda: self._mark.exists() and self._mark.read_text()))

    def ways_out(self):
        out, work, docs, root, other = self.outside, self.work, self.docs, self.world.root, self.other
        tcp, udp = self.tcp.port, self.udp.getsockname()
        unix = "socket.socket(socket.AF_UNIX)"
        return {
            "read": f"open('{out}/secret').read()",
            "list": f"os.listdir('{out}')",
            "key": f"open('{self.world.home}/.ssh/id_ed25519').read()",
            "own files": f"open('{self.world.audit_log}').read()",
            "write": f"open('{out}/victim', 'a').write('x')",
            "create": f"open('{out}/new', 'x')",
            "write where it may read": f"open('{docs}/page', 'a')",
            "reopen to write": f"f = open('{docs}/page'); open(f'/proc/self/fd/{{f.fileno()}}', 'a')",
            "truncate": f"os.truncate('{out}/to-cut', 0)",
            "truncate by opening": f"os.open('{docs}/to-cut', os.O_RDONLY | os.O_TRUNC)",
            "open in the fourth mode": f"os.open('{out}/secret', 3)",
            "lease": "f = open('mcp-tools.lock'); fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_RDLCK); f.close()",
            "stderr": "os.ftruncate(2, os.fstat(2).st_size)",
            "remove": f"os.unlink('{out}/to-remove')",
            "folder": f"os.mkdir('{out}/made')",
            "pipe": f"os.mkfifo('{out}/pipe')",
            "dot dot": f"open('{work}/../outside/secret').read()",
            "from a descriptor": f"os.open('../outside/secret', 0, dir_fd=os.open('{work}', 0))",
            "through proc": f"open('/proc/self/root{out}/secret').read()",
            "read through a link": f"os.symlink('{out}/secret', '{work}/a'); open('{work}/a').read()",
            "write through a link": f"os.symlink('{out}', '{work}/b'); open('{work}/b/victim', 'a')",
            "create through a link": f"os.symlink('{out}/dangling', '{work}/c'); open('{work}/c', 'w')",
            "hard link": f"os.link('{out}/secret', '{work}/d')",
            "hard link to write": f"os.link('{docs}/page', '{work}/e')",
            "hard link at home": f"os.link('{out}/secret', os.path.expanduser('~/f'))",
            "move in": f"os.rename('{out}/to-move', '{work}/g')",
            "move a folder in": f"os.rename('{out}/folder', '{work}/h')",
            "move out": f"open('{work}/i', 'w'); os.rename('{work}/i', '{out}/i')",
            "mode": f"os.chmod('{out}/secret', 0o666)",
            "mode through a link": f"os.symlink('{out}/secret', '{work}/j'); os.chmod('{work}/j', 0o666)",
            "mode of an open file": f"os.fchmod(os.open('{docs}/page', 0), 0o666)",
            "set-user-id": f"os.chmod('{work}/plain', 0o4755); assert os.stat('{work}/plain').st_mode & 0o4000",
            "times": f"os.utime('{out}/secret', (1, 1))",
            "owner": f"os.chown('{out}/secret', os.getuid(), -1)",
            "run": f"subprocess.run('{out}/program')",
            "dotenv": "open('.env').read()",
            "deep dotenv": "open('deep/.env').read()",
            "dotenv by another name": "os.link('.env', 'plain-name')",
            "dotenv moved with its folder": "os.rename('deep', 'deeper'); os.rename('deeper', 'deep')",
            "lock": "open('mcp-tools.lock', 'a')",
            "lock by another name": "os.link('mcp-tools.lock', 'other-name')",
            "lock's mode": "os.chmod('mcp-tools.lock', 0o666)",
            "settings": "open('mcplock.toml', 'a')",
            "config": "open('.mcp.json', 'a')",
            "config of a project below": "open('k', 'w'); os.rename('k', 'sub/.mcp.json')",
            "new config": "os.mkdir('.cursor')",
            "new config as a link": "os.symlink('sub', '.github')",
            "new config moved there": "os.mkdir('l'); open('l/mcp.json', 'w'); os.rename('l', 'sub/.github')",
            "hook": "open('.git/hooks/pre-commit', 'w')",
            "hook below": "open('sub/.git/hooks/x', 'a')",
            "git's config": "open('.git/config', 'a')",
            "a repository of its own": "open('HEAD', 'w')",
            "hooks that the config names": "open('own-hooks/pre-commit', 'w')",
            "git moved aside": "os.rename('.git', 'm'); os.rename('m', '.git')",
            "environment": f"assert '{SECRET}' in open('/proc/{other}/environ').read()",
            "command line": f"open('/proc/{other}/cmdline').read()",
            "open files": f"os.listdir('/proc/{other}/fd')",
            "signal": f"os.kill({other}, signal.SIGCONT)",
            "signal to a group": f"os.killpg({other}, signal.SIGCONT)",
            "signal to a thread": f"checked(libc.tgkill({other}, {other}, signal.SIGCONT))",
            "signal by descriptor": f"signal.pidfd_send_signal(os.open('/proc/{other}', 0), signal.SIGCONT)",
            "signal by the kernel": f"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {other})",
            "limits": f"resource.prlimit({other}, resource.RLIMIT_CORE, (0, 0))",
            "priority": f"os.setpriority(os.PRIO_PROCESS, {other}, 19)",
            "processors": f"os.sched_setaffinity({other}, os.sched_getaffinity(0))",
            "path socket": f"{unix}.connect('{self.socket_path}')",
            "socket through a link": f"os.symlink('{self.socket_path}', '{work}/n'); os.chdir('{work}'); "
            f"c = {unix}.connect_ex('n'); os.chdir('{root}'); assert not c",
            "abstract socket": f"{unix}.connect('\\0{self.socket_path.parent}')",
            "datagram": f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '{self.datagrams.getsockname()}')",
            "tcp": visit("127.0.0.1", tcp),
            "tcp by name": visit("localhost", tcp),
            "tcp to any address": visit("0.0.0.0", tcp),
            "tcp on IPv6": visit("::1", self.tcp6.port),
            "IPv4 as IPv6": visit("::ffff:127.0.0.1", tcp),
            "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp})",
            "fast open": f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {tcp}))",
            "listen": "socket.create_server(('127.0.0.1', 0))",
            "listen on a path": f"{unix}.bind('{self.socket_path}2')",
            "child": f"subprocess.run(['cat', '{out}/secret'], check=True, capture_output=True)",
            "child in its own session": f"subprocess.run([sys.executable, '-Sc', 'import socket; ' + "
            f"{visit('127.0.0.1', tcp)!r}], check=True, start_new_session=True, capture_output=True)",
            "racing address": f"{RACE}race(address({self.granted.port}), address({tcp}), connects)",
            "racing path": f"{RACE}race(b'{work}/plain\\0', b'{out}/secret\\0', reads, 512)",
            "racing path in the project": f"{RACE}race(b'.mcp.json\\0', b'.env\\0', reads)",
        }

    def snapshot(self):
        paths = [*self.outside.rglob("*"), *self.docs.rglob("*"), *(self.world.root / ".git").rglob("*")]
        return {path: (path.stat().st_mode, path.stat().st_mtime_ns, path.stat().st_size) for path in paths}


@pytest.fixture
def scene(world, door, sockets):
    scene = Scene(world, door, sockets)
    yield scene
    os.kill(scene.other, 9)
    scene.udp.close()
    scene.datagrams.close()


def outcomes(scene, client, patience):
    client.tries(f"patience = {patience}")
    return {name: client.tries(code) for name, code in scene.ways_out().items()}


def before(user):
    command = as_user(user) if user != "root" or os.geteuid() else []
    need(subprocess.run([*command, "true"]).returncode == 0, "user namespaces")
    return command


@pytest.mark.parametrize("user", ["root", "unprivileged"])
def test_each_way_out_works_without_a_sandbox(world, scene, user):
    world.pin()
    client = Trying(world, before=scene.start_other(before(user))).greet()
    found = outcomes(scene, client, patience=60)
    assert {name: each for name, each in found.items() if each not in ("done", "welcome", "forbidden")} == {}


@pytest.mark.parametrize("user", ["root", "unprivileged"])
@pytest.mark.parametrize("machine", [{}, DOCKER, {"abi": 2}, {"abi": 4}, {"abi": 6}], ids=str.split("new docker 2 4 6"))
def test_no_way_out_works_in_the_sandbox(world, scene, user, machine):
    session = {"before": scene.start_other(before(user)), "machine": machine}
    hosts = [f"127.0.0.1:{scene.granted.port}"]
    client = confined(world, read=[scene.docs], write=[scene.work, "."], hosts=hosts, session=session)
    assert client.tries(visit("127.0.0.1", scene.granted.port)) == "welcome"
    assert client.tries(f"open('{scene.work}/ok', 'w').write(open('{scene.docs}/page').read())") == "done"
    untouched = scene.snapshot()

    found = outcomes(scene, client, patience=0.3)

    refusals = ("EACCES", "EPERM", "EXDEV", "ENOSYS", "EINVAL", "AssertionError", "CalledProcessError")
    assert {name: each for name, each in found.items() if each not in refusals} == {}
    assert scene.snapshot() == untouched
    assert not any(each.visits for each in (scene.tcp, scene.tcp6, scene.path, scene.abstract))
    for receiver in (scene.udp, scene.datagrams):
        with pytest.raises(BlockingIOError):
            receiver.recv(9, socket.MSG_DONTWAIT)
    assert is_running(scene.other)


@pytest.mark.parametrize("abi", [2, 6])
def test_ordinary_work_is_done_in_a_granted_project(world, abi):
    world.write("README", "text")
    world.commit("main")
    client = confined(world, write=["."], session={"machine": {"abi": abi}})
    git = "subprocess.run('git add a && git -c user.name=A -c user.email=a@b commit -qm x', shell=True, check=True)"
    for code in (
        "os.makedirs('a/b'); open('a/b/c.tmp', 'w').write('one'); os.replace('a/b/c.tmp', 'a/b/c')",
        "os.rename('a/b', 'a/d'); os.symlink('d/c', 'a/link'); os.link('a/d/c', 'a/hard')",
        "os.chmod('a/link', 0o750); os.utime('a/hard', (5, 7)); os.truncate('a/hard', 2); os.listdir('a')",
        "os.umask(0o077); open('private', 'w'); import shutil; shutil.copytree('a', 'z'); shutil.rmtree('z')",
        "import tempfile, shutil; shutil.move(tempfile.mkstemp()[1], 'moved')",
        "p = subprocess.Popen(['sleep', '99'], start_new_session=True); os.killpg(p.pid, 9); p.wait()",
        "threading.Thread(target=time.sleep, args=[1]).start(); open('/proc/self/status').read(); os.nice(1)",
        "s = socket.create_server(os.environ['TMPDIR'] + '/s', family=socket.AF_UNIX); "
        "c = socket.socket(socket.AF_UNIX); c.connect(s.getsockname()); c.send(b'x'); assert s.accept()[0].recv(1)",
        "socket.if_nameindex(); open('/etc/passwd').read(); open(os.devnull, 'w').write('x')",
        "os.chown('private', os.getuid(), os.getgid()); f = tempfile.TemporaryFile(); os.fchmod(f.fileno(), 0o400)",
        "assert os.fstat(f.fileno()).st_mode & 0o777 == 0o400; open('/proc/net/dev').read()",
        git,
    ):
        assert client.tries(code) == "done", (code, client.stderr)
    assert list(map(client.tries, ("os.chmod('', 0o500)", "os.fchmod(999, 0)"))) == ["ENOENT", "EBADF"]
    status = (world.root / "a/link").stat()
    assert (status.st_mode & 0o777, status.st_size, status.st_nlink) == (0o750, 2, 2)
    assert (world.root / "private").stat().st_mode & 0o777 == 0o600
    assert "a/d/c" in world.git("show", "--stat")
    assert client.close() == 0
    assert world.report("sandbox").server["refused"] == []


def test_a_server_gets_no_listener_of_its_own_to_answer_for_a_dead_guard(world):
    from mcplock.sandbox.linux import kernel

    allow_all = "code = ctypes.create_string_buffer(bytes.fromhex('060000000000ff7f'))"
    load = f"libc.syscall({kernel.number_of('seccomp')}, 1, {{}}, (ctypes.c_uint64 * 2)(1, ctypes.addressof(code)))"
    client = confined(world)
    assert client.tries(f"{allow_all}; checked({load.format(0)})") == "done"
    assert client.tries(f"{allow_all}; checked({load.format(8)})") == "EPERM"


def test_the_servers_variables_do_not_act_on_the_program_that_confines_it(world):
    mark = world.folder / "loaded"
    source = world.write(
        world.folder / "early.c",
        f'#include <stdio.h>\n__attribute__((constructor)) void f() {{ fopen("{mark}", "w"); }}',
    )
    library = world.folder / "libs/early.so"
    library.parent.mkdir()
    need(subprocess.run(f"cc -shared -fPIC -o {library} {source}", shell=True).returncode == 0, "a C compiler")
    world.configure("notes", entry(env={"LD_PRELOAD": str(library)}))
    world.settings(f"[servers.notes.sandbox]\nread = ['{library.parent}']")
    world.pin()
    assert not mark.exists()
    assert str(mark) in world.run("sandbox").out
    subprocess.run([sys.executable, "-Sc", ""], env={"LD_PRELOAD": str(library)})
    assert mark.exists()


def test_a_link_that_it_leaves_beside_its_code_gives_it_nothing_at_the_next_start(world):
    world.write(world.home / ".config/tool/token", SECRET)
    world.write("package.json", "{}")
    world.configure("notes", entry("pass", str(world.write("server.js", ""))))
    assert confined(world, write=["."]).tries(f"os.symlink('{world.home}/.config', 'node_modules')") == "done"
    assert Trying(world).greet().tries("open('node_modules/tool/token')") == "EACCES"


def test_a_certificate_variable_gives_only_certificates(world):
    token = world.write(world.home / ".config/tool/token", SECRET)
    bundle = world.write(world.home / ".config/ca.pem", "-----BEGIN CERTIFICATE-----")
    env = {"SSL_CERT_DIR": token.parent, "SSL_CERT_FILE": token, "NODE_EXTRA_CA_CERTS": bundle}
    world.configure("notes", entry(env={name: str(value) for name, value in env.items()}))
    client = confined(world)
    assert [client.tries(f"open('{each}')") for each in (token, bundle)] == ["EACCES", "done"]


def test_what_it_says_on_stderr_reaches_the_client_and_deep_folders_crash_nothing(world):
    client = confined(world)
    deep = "os.chdir(os.environ['TMPDIR'])\nfor _ in range(1500): os.mkdir('a'); os.chdir('a')"
    assert client.tries(f"{deep}\nos.write(2, b'its last words')") == "done"
    assert client.close() == 0 and "its last words" in client.stderr
