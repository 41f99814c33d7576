"""Hints that can be pasted into this system's shell."""

import pytest

from mcplock.signing import own_keys


@pytest.mark.parametrize(
    ("windows", "keys", "command"),
    [
        (False, ["a b"], "mcplock signers add me ~/.ssh/'a b.pub'"),
        (True, ["a b"], 'mcplock signers add me "~/.ssh/a b.pub"'),
        (True, ["id_rsa"], "mcplock signers add me ~/.ssh/id_rsa.pub"),
        (True, [], 'cmd /c "ssh-keygen -t ed25519 && mcplock signers add me ~/.ssh/id_ed25519.pub"'),
    ],
)
def test_the_first_enrolment(monkeypatch, windows, keys, command):
    monkeypatch.setattr(own_keys, "_on_windows", lambda: windows)
    monkeypatch.setattr(own_keys, "_own_keys", lambda: dict.fromkeys(keys, b""))
    monkeypatch.setattr(own_keys, "_user_name", lambda: "me")
    assert own_keys.first_enrolment() == command
