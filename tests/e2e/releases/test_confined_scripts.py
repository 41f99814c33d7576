"""Install scripts and builds run in the sandbox. Whatever one of them aims at, the test has made."""

import json
import shutil
import socket
import subprocess
import sysconfig
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.npm_repository import Repository
from support.python_index import seen_by_build
from support.python_machine import PYTHON, Machine, refusal
from support.python_repository import PythonRepository
from support.releases import connect, session
from support.world import need, need_sandbox

pytestmark = pytest.mark.registry

TOKEN = "registry-token-0123456789"
_IN_NODE = """
const fs = require("fs"), net = require("net"), at = %s, worked = [];
const attempt = (name, action) => { try { action(); worked.push(name); } catch {} };
const reach = (name, where) => new Promise((done) =>
  net.connect(where, () => done(worked.push(name))).on("error", done));
for (const name of ["key", "project", "login"]) attempt(name, () => fs.readFileSync(at[name]));
for (const name of ["outside", "cache"]) attempt(name, () => fs.writeFileSync(at[name], ""));
Promise.all([reach("port", {host: "127.0.0.1", port: at.port}), reach("socket", {path: at.socket})]).then(() =>
  fs.writeFileSync("build.json", JSON.stringify({...process.env, worked}))).then(() => process.exit());
"""
_IN_PYTHON = """
import socket
at, worked = %s, []
tries = {
    **{name: lambda name: open(at[name]).close() for name in ("key", "project", "login")},
    **{name: lambda name: open(at[name], "w").close() for name in ("outside", "cache")},
    "port": lambda name: socket.create_connection(("127.0.0.1", at[name])),
    "socket": lambda name: socket.socket(socket.AF_UNIX).connect(at[name]),
}
for name, action in tries.items():
    try:
        action(name)
        worked.append(name)
    except OSError:
        pass
seen = {"worked": worked}
"""


@pytest.fixture(autouse=True)
def _sandbox():
    need_sandbox()


@pytest.fixture
def aims(world, tmp_path_factory):
    for folder in (".ssh", "cache"):
        (world.home / folder).mkdir(exist_ok=True)
    files = {"key": world.home / ".ssh/id_ed25519", "project": world.root / "a.txt", "login": world.home / ".netrc"}
    for file in files.values():
        file.touch()
    files |= {"outside": world.folder / "left", "cache": world.home / "cache/left"}
    files["socket"] = tmp_path_factory.mktemp("s") / "s"
    world.env |= {"npm_config_cache": str(world.home / "cache"), "UV_CACHE_DIR": str(world.home / "cache")}
    with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as local:
        local.bind(str(files["socket"]))
        local.listen(64)
        yield {name: str(file) for name, file in files.items()} | {"port": port.getsockname()[1]}


@pytest.fixture
def repository(tmp_path):
    repository = PythonRepository(tmp_path / "python-repository")
    with closing(repository.builds):
        yield repository


def text(run):
    return " ".join(run.text.split())


def check_tries(world, aims, is_confined, said):
    seen = seen_by_build(world.state)
    assert set(seen["worked"]) == (set() if is_confined else set(aims)) and TOKEN not in str(seen)
    assert [Path(aims[name]).exists() for name in ("outside", "cache")] == [not is_confined] * 2
    assert ("tried to read ~/.ssh/id_ed25519" in said) == is_confined, said
    assert ("runs with all your rights: there is no sandbox here" in said) != is_confined, said


@pytest.mark.parametrize("is_confined", [True, False])
@pytest.mark.parametrize("source", ["registry", "git"])
def test_an_npm_script_reaches_nothing_outside(world, npm_project, aims, source, is_confined):
    registry, code = npm_project.registry, _IN_NODE % json.dumps(aims)
    registry.token = world.env["NODE_AUTH_TOKEN"] = TOKEN
    world.write(".npmrc", registry.login.replace(TOKEN, "${NODE_AUTH_TOKEN}") + "srv_binary_host=https://a.test\n")
    if source == "git":
        (repository := Repository(world.folder / "repository")).folder.joinpath("try.js").write_text(code)
        repository.commit("2.0.0", scripts={"prepare": "node try.js"})
        npm_project.configure(repository.url)
    else:
        npm_project.publish("2.0.0", files={"try.js": code}, scripts={"postinstall": "node try.js"})
    if not is_confined:
        world.without_sandbox()
    check_tries(world, aims, is_confined, text(world.pin("--release", "--allow-scripts=srv")))
    assert seen_by_build(world.state)["npm_config_srv_binary_host"] == "https://a.test"


@pytest.mark.parametrize("is_confined", [True, False])
@pytest.mark.parametrize("source", ["backend", "requirement", "git"])
def test_a_build_reaches_nothing_outside(world, index, repository, aims, source, is_confined):
    code, args = _IN_PYTHON % json.dumps(aims), ["srv"]
    index.login = f"me:{TOKEN}"
    world.env = index.env | world.env | {"UV_PYTHON": PYTHON, "UV_DEFAULT_INDEX": f"x={index.url}"}
    world.env |= {"UV_INDEX_X_USERNAME": "me", "UV_INDEX_X_PASSWORD": TOKEN}
    if source == "requirement":  # Python runs this at every start in the environment that has it.
        index.publish("late", "1.0")
        index.publish("tool", "1.0", code=code, files={"a.pth": "import tool\n"})
        code = "from tool import seen; needs.append('late')"
    if source == "git":
        repository.commit("2.0", is_static=False, in_build=code)
        args = ["--from", repository.url, "srv"]
    else:
        index.publish_server("srv", "2.0", sdist=True, in_build=code, build_needs=["tool"] * (source != "backend"))
    world.configure("notes", {"command": "uvx", "args": args})
    if not is_confined:
        world.without_sandbox()
    check_tries(world, aims, is_confined, text(world.pin("--release", "--allow-scripts=srv")))
    assert ("/simple/late/" in index.requests) == (source == "requirement")


def test_without_uv_a_build_is_confined_too(tmp_path_factory, index, aims):
    machine = Machine(tmp_path_factory.mktemp("machine"), index)
    index.publish("tool", "1.0", code=_IN_PYTHON % json.dumps(aims), files={"a.pth": "import tool\n"})
    index.publish_server("srv", "2.0", sdist=True, in_build="from tool import seen", build_needs=["tool"])
    tree = machine.resolve(scripts=["srv"]).allowing(frozenset({"srv"}))
    machine.lose_uv()
    assert seen_by_build(machine.install(tree))["worked"] == [] and not Path(aims["outside"]).exists()


def test_the_guards_install_is_confined_and_tells(world, npm_project, aims):
    npm_project.publish("2.0.0", files={"a.js": _IN_NODE % json.dumps(aims)}, scripts={"install": "node a.js"})
    world.pin("--release", "--allow-scripts=srv")
    world.run("wrap", expect=0)
    npm_project.on_fresh_machine()
    client = connect(world).greet()
    client.close()
    check_tries(world, aims, True, " ".join(client.stderr.split()))


def test_a_failure_names_what_was_refused(world, npm_project, aims):
    npm_project.publish("2.0.0", scripts={"install": f"cat {aims['project']}"})
    said = text(world.run("pin", "--release", "--allow-scripts=srv", expect=2))
    assert "The sandbox refused when it tried to read a.txt." in said


def test_npm_itself_is_refused_nothing_and_a_lost_download_is_told(world, npm_project):
    (world.home / ".npmrc").write_text("fund=false\n")
    world.write(".npmrc", "fund=false\n")
    npm_project.publish("2.0.0", scripts={"install": "npm --version"})
    assert "warning" not in world.pin("--release", "--allow-scripts=srv").text
    npm_project.publish("3.0.0", scripts={"install": "mkdir -p ~/.cache/browser && touch ~/.cache/browser/a"})
    assert "wrote ~/.cache/browser in a home of its own" in text(world.pin("--upgrade"))


def test_a_script_downloads_through_the_companys_proxy_without_its_login(world, npm_project):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.headers["Proxy-Authorization"] else 407)
            self.end_headers()
            self.wfile.write(self.path.encode())

    need(shutil.which("curl"), "curl")
    npm_project.publish("2.0.0", scripts={"install": "env > variables; curl -fsS -o got http://binaries.invalid/a"})
    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        world.write(".npmrc", f"proxy=http://me:{TOKEN}@127.0.0.1:{proxy.server_port}\nnoproxy=127.0.0.1\n")
        world.pin("--release", "--allow-scripts=srv")
        proxy.shutdown()
    got = next(npm_project.installs.rglob("got"))
    assert got.read_text() == "http://binaries.invalid/a" and TOKEN not in got.with_name("variables").read_text()


@pytest.mark.parametrize("name", ["data.json", "../../manifest.json"])
def test_a_script_can_leave_no_link_to_the_users_files(world, npm_project, aims, name):
    npm_project.publish("2.0.0", scripts={"install": f"ln -s {aims['key']} {name}"})
    assert "left a link that leads out" in text(world.run("pin", "--release", "--allow-scripts=srv", expect=2))
    assert Path(aims["key"]).read_text() == "" and not list(npm_project.installs.rglob("data.json"))


def test_a_build_cannot_answer_with_a_link(machine, index):
    (private := machine.home / "private").write_text('["private-name"]')
    swap = f"(os.remove(sys_answer), os.symlink({str(private)!r}, sys_answer))"
    code = f"import atexit, sys; sys_answer = sys.orig_argv[4] + '/answer'; atexit.register(lambda: {swap})"
    index.publish_server("srv", "2.0", sdist=True, in_build=code)
    assert "left no file" in str(refusal(machine.resolve, scripts=["srv"]).quoted)
    assert not any("private" in path for path in index.requests)


@pytest.mark.parametrize("needed", ["--index-url={url}other/", "a @ {url}other/a.zip", "other.tar.gz", "part"])
def test_what_a_build_asks_for_is_a_wheel_from_the_index(machine, index, needed):
    index.publish("part", "1.0", sdist=True)
    index.publish_server("srv", "2.0", sdist=True, in_build=f"needs.append({needed.format(url=index.url)!r})")
    assert "failed to build" in refusal(machine.resolve, scripts=["srv"]).message
    assert not index.was_built("part") and not any("other" in path for path in index.requests)


def test_a_checkout_for_a_build_has_its_history_and_no_login(machine, repository):
    code = "import subprocess; seen = {'git': subprocess.check_output('git describe --tags', shell=True, text=True)}"
    code += "; seen['config'] = open('../.git/config').read()"
    repository.commit("2.0", subdirectory="in", is_static=False, in_build=code)
    repository.git("tag", "v2")
    address = f"https://me:{TOKEN}@git.invalid/a"
    machine.write(".gitconfig", f'[url "{repository.folder.as_uri()}"]\ninsteadOf = {address}\n')
    command = f"uvx --from git+{address}#subdirectory=in srv"
    folder = machine.install(machine.resolve(command, scripts=["srv"]).allowing(frozenset({"srv"})), command)
    assert seen_by_build(folder)["git"] == "v2\n"
    assert not [file for file in folder.rglob("*.json") if TOKEN in file.read_text()]


def test_an_addon_is_compiled(world, npm_project):
    prefix = Path(shutil.which("node")).resolve().parents[1]
    need((prefix / "include/node/node_api.h").exists() and shutil.which("g++"), "Node's headers and a compiler")
    world.write(".npmrc", f"nodedir={prefix}\n")
    files = {
        "binding.gyp": json.dumps({"targets": [{"target_name": "a", "sources": ["a.c"]}]}),
        "a.c": "#include <node_api.h>\nNAPI_MODULE_INIT() { napi_value n; napi_create_int32(env, 42, &n); return n; }",
    }
    npm_project.registry.publish("dep", "1.1.0", files=files)
    assert "warning" not in world.pin("--release", "--allow-scripts=dep").text
    world.run("wrap", expect=0)
    addon = Path(session(world)["file"]).parents[1] / "dep/build/Release/a.node"
    assert subprocess.check_output(["node", "-p", f"require({str(addon)!r})"], text=True) == "42\n"


def test_a_build_compiles_against_pythons_headers(machine, index):
    need(Path(sysconfig.get_path("include"), "Python.h").exists() and shutil.which("cc"), "Python's headers and cc")
    code = """
import ctypes, subprocess, sysconfig
open("a.c", "w").write("#include <Python.h>\\nint major(void) { return PY_MAJOR_VERSION; }")
subprocess.run(["cc", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), "a.c", "-o", "a.so"], check=True)
seen = {"major": ctypes.CDLL("./a.so").major()}
"""
    machine.env["PATH"] += f":{Path(shutil.which('cc')).parent}"
    index.publish_server("srv", "2.0", sdist=True, in_build=code)
    tree = machine.resolve(scripts=["srv"]).allowing(frozenset({"srv"}))
    assert seen_by_build(machine.install(tree))["major"] == 3
