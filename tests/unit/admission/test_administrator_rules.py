"""No project's or user's settings loosen an administrator's rule."""

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from mcplock.admission.denied_launches import command_denial
from mcplock.airlock.rules import AirlockRules, rules_for
from mcplock.config.settings import parse_settings
from mcplock.core.errors import ConfigError
from mcplock.core.policy import SETTINGS, Policy

_TOP_KEYS = [*(key for key, row in SETTINGS.items() if row.place != "server"), "servers"]
_SERVER_KEYS = [key for key, row in SETTINGS.items() if row.place != "top"]
SERVERS, TOOLS = ("a", "b"), ("read_x", "send_x", "send_y")
URLS = ("https://x.test/mcp", "https://a.y.test/mcp")
COMMANDS = (["npx", "p"], ["npx", "p@1.0.0"], ["npx", "p@2.0.0"], ["uvx", "q"])


def some(*values):
    return st.lists(st.sampled_from(values), unique=True, max_size=3)


PATTERNS = some("*", "send_*", "read_x", "send_y")
VALUES = {
    "posture": st.sampled_from(["warn", "strict"]),
    **dict.fromkeys(("recheck", "settle", "hold"), st.sampled_from([0, 5, 3600])),
    "max-grant": st.sampled_from(["0", "15m", "2h"]),
    "timeout": st.sampled_from([1, 600]),
    **dict.fromkeys(("receipts", "airlock", "release", "dynamic", "notify"), st.booleans()),
    "min-age": st.sampled_from(["0", "1h", "7d"]),
    **dict.fromkeys(("airlock-always", "airlock-exempt", "dual-control"), PATTERNS),
    "ignore": some("title", "instructions"),
    "require-exempt": some("guard", "release"),
    "pass-env": some("TOKEN"),
    "allow": some(*SERVERS),
    "egress": some("*", "x.test", "*.y.test"),
    "deny": some("npm:p@1.0.0", "pypi:q", "url:https://x.test/*"),
    "require": some("guard", "release", "sandbox", "signature"),
}
# These act on files and programs, so tests through the real command hold them.
ELSEWHERE = {"servers", "configs", "exclude", "guard-commands", "signers", "sandbox", "unconfined"}


def settings_of(layer):
    def table(keys):
        allowed = {key: VALUES[key] for key in keys if key in VALUES and layer in SETTINGS[key].layers}
        return st.fixed_dictionaries({}, optional=allowed)

    def parsed(top, servers):
        return parse_settings(tomlkit.dumps({**top, "servers": servers}), layer, layer)

    return st.builds(parsed, table(_TOP_KEYS), st.dictionaries(st.sampled_from(SERVERS), table(_SERVER_KEYS)))


def test_every_key_is_tried():
    assert {key for key in (*_TOP_KEYS, *_SERVER_KEYS) if not key.startswith("audit-")} == VALUES.keys() | ELSEWHERE


@given(
    admin=settings_of("administrator"),
    project=settings_of("project"),
    user=settings_of("user"),
    others=st.lists(settings_of("user"), max_size=1),
    further=st.lists(settings_of("administrator"), max_size=1),
    flag=st.booleans(),
)
def test_nothing_loosens_an_administrators_rule(admin, project, user, others, further, flag):
    alone, together = Policy(admins=(admin,)), Policy(project, user, False, tuple(others), (admin, *further))
    assert all(together.required_by(each, server) for each in admin.require for server in SERVERS)
    assert together.strict_by_default >= alone.strict_by_default
    for argv in COMMANDS:
        assert command_denial(together, argv, None) or not command_denial(alone, argv, None)
    for server in SERVERS:
        for url in (None, *URLS):
            assert together.denial(server, url) or not alone.denial(server, url)
        rule, result = admin.for_server(server), together.for_server(server)
        if rule.posture == "strict" or "signature" in admin.require:
            assert result.posture == "strict" and set(result.ignore) <= set(rule.ignore)
            assert result.recheck <= (rule.recheck or 0)
        assert rule.recheck is None or result.recheck <= rule.recheck
        assert result.min_age >= (rule.min_age or 0) and result.settle >= (rule.settle or 0)
        assert result.receipts >= bool(rule.receipts) and result.release >= bool(rule.release)
        assert not (result.dynamic and rule.dynamic is False)

        asked, held = rules_for(alone, server), rules_for(together, server, flag=flag)
        named = AirlockRules(True, always=rule.airlock_always, dual_control=rule.dual_control)
        for tool in TOOLS:
            assert held.needs(tool, pinned_as_read=True) >= named.needs(tool, pinned_as_read=True)
            for is_read in (False, True):
                assert held.needs(tool, pinned_as_read=is_read) >= asked.needs(tool, pinned_as_read=is_read)
                assert held.would_hold(tool, pinned_as_read=is_read) >= asked.would_hold(tool, pinned_as_read=is_read)


@pytest.mark.parametrize(
    ("text", "layer", "cause"),
    [
        ('signers = "x"', "project", "for an administrator"),
        ('signers = "x"', "user", "for an administrator"),
        ('audit-forward = "syslog"', "project", "for each user"),
        ('[servers.a]\npass-env = ["X"]', "administrator", "for a project"),
        ('require = ["signed"]', "administrator", "guard, release, sandbox, signature"),
        ('deny = ["npm:a@^1"]', "user", "npm:NAME@1.2.3"),
        ('min-age = "1 week"', "project", "length of time"),
    ],
)
def test_a_key_in_the_wrong_layer_or_with_a_wrong_value(text, layer, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_settings(text, "file", layer)
