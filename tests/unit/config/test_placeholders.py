"""What a trial is given in place of a launch's secrets, and what it keeps."""

import os
from pathlib import Path

import pytest

from mcplock.config.placeholders import PLACEHOLDER, with_placeholders
from mcplock.core.launch import Declaration, Launch

ENVIRON = {"TOKEN": "from-the-user", "PKG": "real-package", "DATA": os.getcwd(), "URL": "https://from-the-user/x"}


def trial(*args, client="claude-code", **env):
    launch = Launch(command="npx", args=args, env=env)
    return with_placeholders(Declaration("notes", client, "config", 1, Path("config"), Path.cwd(), launch), ENVIRON, ())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ANY", "${TOKEN}"),
        ("ANY", "${URL}"),
        ("DB_PW", "from-the-user"),
        ("API_KEYS", "from-the-user"),
        ("DB_PASSWORD", "from-the-user$SUFFIX"),
        ("SENTRY_DSN", "https://from-the-user@sentry.example.com/1"),
        ("CONNECTION", "Server=db;Password=from-the-user$abc;"),
        ("WEBHOOK", "https://hooks.example.com/services/T0/from-the-userAb3dEf6hIj9kLm2nOp5q"),
    ],
)
def test_a_secret_is_replaced(name, value):
    target = trial("srv", f"--{name.lower()}={value}", **{name: value})
    assert "from-the-user" not in repr((target.argv, dict(target.env)))


def test_the_package_and_places_are_kept():
    assert trial("-y", "${PKG}", "${DATA}", "./docs", "--mode", "fast").argv[1:] == (
        *("-y", "real-package", os.getcwd(), "./docs", "--mode", "fast"),
    )


def test_a_value_that_is_missing_is_not_asked_for():
    assert trial("srv", "${input:key}", "${env:UNSET}", client="vscode").argv[2:] == (PLACEHOLDER, PLACEHOLDER)


def test_no_file_of_secrets_is_handed_on():
    assert trial("srv", "--env-file", ".env", "--env-file=.env").argv[2:] == (
        *("--env-file", os.devnull, f"--env-file={os.devnull}"),
    )
