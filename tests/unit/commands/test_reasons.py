"""The table of reasons is whole, and each of its rows can be shown."""

from typing import get_args

import pytest

from mcplock.commands.verify.formats import RULES
from mcplock.core.result import Report, Result
from mcplock.core.verdict import Expectation, Reason, Verdict
from mcplock.report.reasons import REASONS
from mcplock.report.steps import next_steps
from mcplock.report.wording import Invocation, headline

PASSING = {"matched", "not-read", "disabled"}
NEVER_IN_VERIFY = {"missing-tools", "rewritten", "new-release"}


@pytest.mark.parametrize("reason", get_args(Reason))
def test_a_reason_has_a_row_that_can_be_shown(reason):
    assert reason in REASONS, f"add a row for `{reason}` to mcplock/report/reasons.py"
    assert REASONS[reason].rule or reason in PASSING | NEVER_IN_VERIFY, f"give `{reason}` a SARIF rule"
    result = Result("notes", Expectation(), Verdict("fail", reason))
    assert "{" not in " ".join([headline(result), *next_steps(Report((result,)), Invocation("lock"))])


def test_no_row_outlives_its_reason():
    assert set(REASONS) <= set(get_args(Reason))


def test_rules_are_numbered_without_a_gap():
    assert sorted(rule.number for rule in RULES.values()) == list(range(len(RULES)))
