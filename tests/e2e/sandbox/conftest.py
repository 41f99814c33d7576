import pytest
from support.confining import Door
from support.world import need_sandbox


@pytest.fixture(autouse=True)
def with_sandbox():
    need_sandbox()


@pytest.fixture
def door():
    doors = []
    yield lambda *arguments, **options: doors.append(Door(*arguments, **options)) or doors[-1]
    for each in doors:
        each.close()
