"""Which calls are held, and that no settings file and no later edit can hold fewer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.world import read_only, tool

from mcplock.airlock.rules import AirlockRules, locked_tool, rules_for
from mcplock.config.settings import parse_settings
from mcplock.core.lock import ServerPin, Variant
from mcplock.core.policy import Policy, ServerSettings, Settings
from mcplock.core.surface import reading_of
from mcplock.core.verdict import Expectation

CALLS = [(name, is_read) for name in ("a", "ab", "b") for is_read in (False, True)]
patterns = st.lists(st.sampled_from(["a", "ab", "b", "a*", "*b", "*"]), max_size=2).map(tuple)
switch = st.sampled_from([None, True, False])
# Given the class itself, `builds` would make up every other field too.
own = st.builds(
    lambda **keys: ServerSettings(**keys),
    airlock=switch,
    airlock_always=patterns,
    airlock_exempt=patterns,
    dual_control=patterns,
)
files = st.builds(lambda top, s: Settings(defaults=ServerSettings(airlock=top), servers={"s": s}), switch, own)
policies = st.builds(
    lambda project, user, others: Policy(project, user, others=tuple(others)), files, files, st.lists(files, max_size=2)
)
all_rules = st.builds(lambda policy, flag: rules_for(policy, "s", flag=flag), policies, st.booleans())


def demands(rules):
    return [f(name, pinned_as_read=is_read) for name, is_read in CALLS for f in (rules.needs, rules.would_hold)]


def is_at_least(rules, other):
    return all(ours >= theirs for ours, theirs in zip(demands(rules), demands(other), strict=True))


@given(policies, st.booleans())
def test_no_layer_loosens_anothers(policy, flag):
    together = rules_for(policy, "s", flag=flag)
    for layer in (policy.project, policy.user, *policy.others):
        assert is_at_least(together, rules_for(Policy(layer), "s"))
    assert is_at_least(together, rules_for(policy, "s"))
    assert is_at_least(together, rules_for(policy._replace(others=()), "s", flag=flag))


@given(st.lists(all_rules, min_size=1, max_size=4))
def test_a_running_guard_keeps_the_strictest_of_all_that_it_has_seen(history):
    running = AirlockRules()
    for number, rules in enumerate(history, start=1):
        running = running.tightened(rules)
        assert all(is_at_least(running, earlier) for earlier in history[:number])


@given(all_rules)
def test_reading_the_same_settings_again_changes_nothing(rules):
    assert demands(AirlockRules().tightened(rules).tightened(rules)) == demands(rules)


ON = "airlock = true\n[servers.s]\n"
EXEMPT = 'airlock-exempt = ["log_*"]\n'


@pytest.mark.parametrize(
    ("project", "user", "flag", "is_read", "needs"),
    [
        ("", "", False, False, 0),
        ("", "", True, False, 1),
        (ON, "", False, True, 0),
        (ON + "airlock = false", "", False, False, 0),
        (ON + "airlock = false", ON, False, False, 1),
        ("airlock = false", "", True, False, 1),
        (ON + EXEMPT, "", False, False, 0),
        (ON + EXEMPT, ON, False, False, 1),
        (ON + EXEMPT, ON + EXEMPT, False, False, 0),
        ("[servers.s]\n" + EXEMPT, ON, False, False, 1),
        ("[servers.s]\n" + EXEMPT, "", True, False, 1),
        (ON + EXEMPT, "", True, False, 1),
        ("", "[servers.s]\n" + EXEMPT, True, False, 0),
        ('[servers.s]\ndual-control = ["log_it"]', "", False, True, 2),
        ('[servers.s]\ndual-control = ["other"]', "", False, False, 0),
        (ON, '[servers.s]\nairlock-always = ["*"]', False, True, 1),
        (ON + EXEMPT + 'airlock-always = ["log_it"]', "", False, False, 1),
        (ON + EXEMPT + 'dual-control = ["l*_*t"]', "", False, True, 2),
        (ON + 'dual-control = ["log_i?", "log_[i]t", "LOG_IT", "log_it*t", "log"]', "", False, False, 1),
    ],
)
def test_how_many_must_approve(project, user, flag, is_read, needs):
    policy = Policy(parse_settings(project, "mcplock.toml"), parse_settings(user, "mcplock.toml", "user"))
    assert rules_for(policy, "s", flag=flag).needs("log_it", pinned_as_read=is_read) == needs


@pytest.mark.parametrize(
    ("pinned", "live", "ignore", "is_read"),
    [
        (read_only(), read_only(), (), True),
        (read_only(), read_only(description="Other"), (), False),
        (read_only(), read_only(description="Other"), ("description",), True),
        (read_only(), tool(), ("annotations",), False),
        (tool(), read_only(), ("annotations",), False),
        (read_only("another"), read_only(), (), False),
    ],
)
def test_only_the_lock_makes_a_tool_a_read(pinned, live, ignore, is_read):
    pin = ServerPin((Variant(reading_of([pinned]).surface, frozenset()),))
    found = reading_of([live]).surface.tools["read_note"]
    assert locked_tool("read_note", found, Expectation(pin, ignore=ignore), None).pinned_as_read == is_read
    assert not locked_tool("read_note", found, Expectation(None, baseline=pin), None).pinned_as_read
    assert not locked_tool("read_note", found, Expectation(pin), "another launch").pinned_as_read


@pytest.mark.parametrize(
    ("project", "user", "seconds"),
    [
        ("", "", 3600),
        ('max-grant = "8h"', "", 8 * 3600),
        ('max-grant = "8h"', 'max-grant = "5m"', 300),
        ('[servers.s]\nmax-grant = "0"', 'max-grant = "5m"', 0),
        ('max-grant = "0"\n[servers.s]\nmax-grant = "2h"', 'max-grant = "3h"', 7200),
    ],
)
def test_the_shortest_max_grant_wins(project, user, seconds):
    policy = Policy(parse_settings(project, "mcplock.toml"), parse_settings(user, "mcplock.toml", "user"))
    running = AirlockRules().tightened(rules_for(policy, "s"))
    assert running.max_grant == running.tightened(AirlockRules(max_grant=10**6)).max_grant == seconds
    assert rules_for(policy._replace(admins=(parse_settings('max-grant = "0"', "admin"),)), "s").max_grant == 0
