import pytest
from support.python_index import as_pip_reads

from mcplock.core.release import LockedPackage, Release, TreeError
from mcplock.releases.pypi.lock import Pin, Request, is_met, locked_packages, read_asked, read_locked
from mcplock.releases.pypi.resolve import pins_from_uv

A, B = (f"sha256:{digit * 64}" for digit in "ab")
HASH = f" \\\n    --hash={A}\n"
ASKED = "srv[cli,x]>=1,<2\ndep\n# --prerelease allow\n"
LOCKED = (
    "# Lowest Python: 3.10\n# Built from source: dep\n"
    f"dep==1.0 ; python_full_version < '3.11'{HASH}"
    f"dep==2!2.0rc1.post1+cpu ; (python_full_version >= '3.11' and os_name == 'nt') or 'a' in sys_platform{HASH}"
    f"srv==1.0 \\\n    --hash={A} \\\n    --hash={B}\n"
)


def read(locked=LOCKED, asked=ASKED):
    return locked_packages(Release("pypi:srv", "1.0", ""), {"requirements.in": asked, "requirements.txt": locked})


def test_the_packages_are_read():
    assert read() == read(LOCKED.replace("\n", "\r\n"), ASKED.replace("\n", "\r\n"))
    assert read() == {
        LockedPackage("srv", "1.0", frozenset({A, B})),
        LockedPackage("dep", "1.0", frozenset({A}), has_script=True),
        LockedPackage("dep", "2!2.0rc1.post1+cpu", frozenset({A}), has_script=True),
    }


@pytest.mark.parametrize(
    "marker",
    [
        "python_full_version < '3.11' and (os_name == 'nt' or sys_platform == 'darwin')",
        "(os_name == 'a' and (os_name == 'b' or ('c' in platform_machine and os_name != 'd'))) or os_name == 'e'",
        "platform_release >= '6.1.0+rpt' and python_version in '3.9 3.10'",
    ],
)
def test_any_marker_that_uv_writes_is_locked(marker):
    (pin,) = pins_from_uv(f"X_y==1.0 ; {marker}{HASH}")
    assert pin == Pin("x-y", "1.0", marker, frozenset({A})) and len(read(f"{LOCKED}{pin}\n")) == 4


def test_a_commit_is_held_to_its_version_and_its_request():
    commit, version = "0123456789ab" + "c" * 28, "1.0+git.0123456789ab"
    asked = f"srv\n# From git: {A}\n"
    locked = f"# Lowest Python: 3.10\n# Built from source: srv\n# From git: srv=={version} {commit}\ndep==1{HASH}"

    def packages(asked, locked):
        return locked_packages(Release("pypi:srv", version, ""), {"requirements.in": asked, "requirements.txt": locked})

    assert LockedPackage("srv", version, frozenset({f"git:{commit}"}), True) in packages(asked, locked)
    for files in (
        ("srv\n", locked),
        (asked, locked.replace(commit, "d" * 40)),
        (asked, locked.replace(commit, "main")),
        (asked, locked.replace("# Built from source: srv\n", "")),
        (asked, f"# Lowest Python: 3.10\nsrv=={version}{HASH}"),
    ):
        with pytest.raises(TreeError):
            packages(*files)


def test_pip_reads_the_same():
    pytest.importorskip("pip")
    assert {package[:3] for package in read()} == as_pip_reads(LOCKED)


def test_what_is_read_is_written_back():
    files = {"requirements.in": ASKED, "requirements.txt": LOCKED}
    assert (str(read_asked(files)), str(read_locked(files))) == (ASKED, LOCKED)


@pytest.mark.parametrize(
    "more",
    [
        "x==1\n",
        "x==1 \\\n",
        f"x==1 --hash={A}\n",
        f"    --hash={A}\n",
        f"x==1 \\\n    --hash=md5:{'a' * 32}\n",
        f"x==1 \\\n    --hash={A[:-1]}\n",
        f"x==1 \\\n# comment{HASH}",
        f"# comment \\\nx==1{HASH}",
        f"x==1{HASH}"[:-1],
        "\n",
        "# -*- coding: utf-7 -*-\n",
        *(f"{option}\n" for option in ("-e .", "-r x", "-c x", "--index-url x", "-f x", "--no-binary :all:", "--pre")),
        *(
            line + HASH
            for line in (
                *("x", "x>=1", "x==1.*", "x===1", "x==1,==2", "x[y]==1", "X==1", "x_y==1", " x==1", "x==1 # c"),
                *("x @ http://h/x.whl", "./x", "x.whl", "x==1+a.zip", "x==${V}", "x==1 --config-settings a=b"),
                *("x==\u0661", "\ufeffx==1", "srv==2.0", "srv==2.0 ; os_name == 'nt'", "dep==3"),
                "dep==1.0 ; os_name == 'nt'",
                *(f"x==1{end}y==1" for end in "\r\v\f\x1c\x85\u2028\0"),
            )
        ),
        *(
            f"x==1 ; {marker}{HASH}"
            for marker in (
                *("", "\0", "extra == 'a'", "os_name == '${A}'", "os_name == 'a #'", "os_name == 'a --pre'"),
                *("os_name == 'a' or", "(os_name == 'a'", "python_version < 'a'", "'a' == 'a'", "os_name == 'a\\'"),
                "'a' in platform_other",
            )
        ),
    ],
)
def test_anything_else_is_refused(more):
    with pytest.raises(TreeError) as caught:
        read(LOCKED + more)
    assert caught.value.file == "requirements.txt"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LOCKED, ""),
        ("# Lowest Python: 3.10\n", ""),
        ("3.10", "3.10 coding: utf-7"),
        ("source: dep", "source: other"),
        ("source: dep", "source: dep coding=utf-7"),
        ("srv==1.0", "srv==1.1"),
        ("srv==1.0", "other==1.0"),
        ("srv==1.0", "srv==1.0 ; os_name == 'nt'"),
    ],
)
def test_the_files_must_hold_the_release(old, new):
    with pytest.raises(TreeError):
        read(LOCKED.replace(old, new))


@pytest.mark.parametrize(
    "asked",
    [
        "",
        "dep\nsrv\n",
        "srv==2\n",
        "srv>1\n",
        "srv\nother\n",
        "srv\ndep==1.0\n",
        "srv\n-r x\n",
        "srv @ http://h\n",
        "srv\n# a\n",
    ],
)
def test_the_request_must_be_plain_and_met(asked):
    with pytest.raises(TreeError):
        read(asked=asked)


@pytest.mark.parametrize(
    ("asked", "locked", "met"),
    [
        ("1.2", "1.2.0", True),
        ("v2025.09.01", "2025.9.1", True),
        ("1.0-rc.1", "1.0rc1", True),
        ("1.0alpha", "1.0a0", True),
        ("1.0-1", "1.0.post1", True),
        ("1.2", "1.2+cpu", True),
        ("1.2+gpu", "1.2+cpu", False),
        ("1.2", "1.20", False),
        ("1.2", "1.2.1", False),
        ("1.2", "1.2rc0", False),
        ("1.2", "1.2.post0", False),
        ("1.2", "1!1.2", False),
        ("10", "1", False),
    ],
)
def test_spellings_of_a_version(asked, locked, met):
    assert is_met(Request("a", versions=f"=={asked}"), [Pin("a", locked)]) == met
