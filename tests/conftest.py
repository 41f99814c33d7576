import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.internal.conjecture import engine

pytest.register_assert_rewrite("support")

from support.world import WINDOWS, World, need  # noqa: E402

# A failing property reports its first fault, shrunk for a few seconds and not for five minutes.
engine.MAX_SHRINKING_SECONDS = 5
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=set(Phase) - {Phase.explain},
    report_multiple_bugs=False,
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=15)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make quick` runs the unit tests, the acceptance rows on stdio, and whatever else is marked `quick`.

    A test with a package registry starts a real package manager, so it belongs to `make test-releases`.
    """
    for item in items:
        is_unit = item.path.is_relative_to(Path(__file__).with_name("unit"))
        if not is_unit and {"npm_registry", "python_index"} & set(item.fixturenames):
            item.add_marker("registry")
        on_http = hasattr(item, "callspec") and item.callspec.params.get("transport") == "http"
        is_cheap = is_unit or (item.path.name == "test_acceptance.py" and not on_http)
        if is_cheap and not item.get_closest_marker("costly"):
            item.add_marker("quick")


@pytest.fixture(scope="session", autouse=True)
def children_get_default_signals():
    """`nohup` and `&` ignore some signals, and a child would inherit that. It does not inherit a handler."""
    for number in () if WINDOWS else (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda number, frame: None)


@pytest.fixture(autouse=True)
def no_system_configs(monkeypatch):
    monkeypatch.setenv("MCPLOCK_SYSTEM_CONFIGS", os.devnull)


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    world.close()


@pytest.fixture
def npm_registry(world):
    """The real npm, wherever `world` starts it, uses this registry and no other."""
    from support.npm_registry import NpmRegistry

    need(shutil.which("npm"), "npm")
    registry = NpmRegistry()
    world.env |= registry.env
    yield registry
    registry.close()


@pytest.fixture
def own_npm_registry(world):
    """The real npm uses this machine's registry, for public packages."""
    need(shutil.which("npm"), "npm")
    world.env |= {"npm_config_userconfig": str(Path.home() / ".npmrc"), "npm_config_cache": str(Path.home() / ".npm")}
    world.env |= {name: value for name, value in os.environ.items() if re.match(r"(?i)npm_|.*(proxy|_certs)$", name)}


@pytest.fixture
def npm(world, npm_registry, monkeypatch):
    from support.npm_manager import Npm

    from mcplock.system import native

    # In this process, they would take the test's other children for a server's.
    for name in ("adopt_orphans", "end_orphans"):
        monkeypatch.setattr(native, name, lambda *spared: None)
    return Npm(world, npm_registry)


@pytest.fixture
def python_index():
    from support.python_index import PythonIndex

    index = PythonIndex()
    yield index
    index.close()


@pytest.fixture
def index(python_index):
    python_index.publish("dep", "1.0")
    python_index.publish_server("srv", "1.0", dependencies=["dep"])
    return python_index


@pytest.fixture
def machine(tmp_path, index):
    from support.python_machine import Machine

    return Machine(tmp_path, index)


@pytest.fixture
def npm_project(world, npm_registry):
    from support.releases import NpmProject

    return NpmProject(world, npm_registry)


@pytest.fixture(params=["stdio", "http"])
def transport(request):
    return request.param


@pytest.fixture(params=["legacy", "modern"])
def era(request):
    return request.param


@pytest.fixture
def sockets():
    """A folder whose path is short enough for a socket's."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
