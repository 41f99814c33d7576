"""What resolving a launch that nobody has approved would run."""

from types import SimpleNamespace

import pytest

from mcplock.admission.unapproved import steers_package_manager
from mcplock.core.launch import Target


@pytest.mark.parametrize("name", ["uvx", "UVX", "uvx.EXE"])
def test_a_launcher_in_the_project_is_noticed_in_any_case(tmp_path, name):
    (tmp_path / name).touch()
    target = Target(argv=(f"./{name}", "srv"), cwd=str(tmp_path))
    unlisted = SimpleNamespace(is_listed=False)
    assert steers_package_manager(unlisted, target, tmp_path, {}) == "run a program from the project"
