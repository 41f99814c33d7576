from support.config_rows import ROWS

from mcplock.config.clients.dialects import DIALECTS


def test_every_dialect_has_a_row():
    assert {row[0] for row in ROWS} == {dialect.key for dialect in DIALECTS}
