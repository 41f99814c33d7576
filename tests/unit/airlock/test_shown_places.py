"""An approver can tell staging from production, and sees no secret."""

import shlex

import pytest

from mcplock.airlock.places import shown_command, shown_variable
from mcplock.core.masking import secrets_in


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("PGHOST=db-prod-3.c9akciq32.rds.example:5432", None),
        ("DB_NAME=orders_prod2", None),
        ("CONN=Server=prod;Database=orders;Uid=sa;Pwd=hunter2", "CONN=Server=prod;Database=orders;Uid=sa;Pwd=***"),
        ("CONN=Host=prod.db;Port=1;Database=shop2;Password=hunter2", "CONN=Host=prod.db;Database=shop2;***"),
        ("DB=me:hunter2@prod", "DB=me:***@prod"),
        ("C=Server=tcp:a1bcd.example,1433;Password=hunter2", "C=Server=tcp:a1bcd.example,1433;***"),
        ("URL=postgres://prod/shop?a=b;db=hunter2", "URL=postgres://prod/shop?a=***;db=***"),
        ("PROJECT=sk-abc123", "PROJECT=***"),
        ("PROJECT_ID=f3A9c1D7e5B2a8C4x", "PROJECT_ID=***"),
        ("PASSWORD_FOR_DB=hunter2", "PASSWORD_FOR_DB=***"),
        ("OTHER=hunter2", "OTHER=***"),
    ],
)
def test_a_variable(given, shown):
    name, _, value = given.partition("=")
    assert shown_variable(name, value, secrets_in([(name, value)]).mask) == (shown or given)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("serve --host prod-db1x.internal --database=orders_prod2 -e PGHOST=prod3x", None),
        ("serve Host=prod.db;Password=hunter2 --name hunter2", "serve Host=prod.db;*** --name ***"),
        ("serve --password db=hunter2 --auth-db hunter2", "serve --password *** --auth-db ***"),
    ],
)
def test_a_command(given, shown):
    words = shlex.split(given)
    assert " ".join(shown_command(words, secrets_in([], words).mask)) == (shown or given)
