"""A long `deny` list against a large release."""

import time
from functools import partial

from harness import in_turn, report

from mcplock.admission.denied_launches import command_denial
from mcplock.config.settings import parse_settings
from mcplock.core.deny_rules import index_of
from mcplock.core.policy import Policy
from mcplock.core.release import LockedPackage, Release, Tree

RULES = ("npm:bad-{}", "npm:@scope/package-{}@9.9.9", "npm:@bad-{}/*", "npm:*-bad-{}-*", "url:https://*.bad-{}.test/*")


def _check(rules, packages):
    """From the settings' text to the verdict. No rule covers a package, so all must be looked at."""
    text = f"deny = {[RULES[number % len(RULES)].format(number) for number in range(rules)]}"
    held = frozenset(LockedPackage(f"@scope/package-{number}", "1.0.0") for number in range(packages))
    tree = Tree(Release("npm:srv", "1.0.0", ""), {"package-lock.json": ""}, held)
    index_of.cache_clear()
    began = time.perf_counter()
    assert command_denial(Policy(parse_settings(text, "mcplock.toml")), ["npx", "srv"], tree) is None
    return time.perf_counter() - began


def many_deny_rules(scratch):
    less, more = in_turn(5, less=partial(_check, 1000, 2000), more=partial(_check, 10_000, 20_000)).values()
    figures = f"{less:.3f} s; ten times both take {more:.3f} s; ratio {more / less:.1f}"
    report("1,000 `deny` rules on 2,000 packages", figures, "linear: a ratio under 20, not 100", met=more < 20 * less)
