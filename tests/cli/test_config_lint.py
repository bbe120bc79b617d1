"""Warnings about rules that match nothing and are probably mistyped."""

import pytest

from profiler.cli.config_lint import RulesLinter
from profiler.config.rules_file import parse_rules
from profiler.model.resources import Column, Table

from harness import ORDERS


def lint_rules(rules):
    columns = tuple(Column(name, "STRING") for name in ("id", "email", "phone_1"))
    linter = RulesLinter(parse_rules(rules if "[[" in rules else f"[defaults]\n{rules}"))
    linter.add_table(ORDERS, Table(ORDERS, "TABLE", "US", columns, 1, 1, 0, 0, {}, ""))
    return linter.get_warnings()


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        ("email, phone", "Quote each pattern"),
        ("orders.email", 'Name the column alone ("email")'),
        ("shop.orders.ssn", 'Name the column alone ("ssn")'),
        ("%email%", "The wildcard is *"),
        (".*email.*", "not a regular expression"),
        ("^email$", "not a regular expression"),
        ("emial", 'Did you mean "email"?'),
    ],
)
def test_mistyped_column_pattern_gets_hint(pattern, hint):
    [warning] = lint_rules(f'exclude_columns = ["{pattern}"]')
    assert (f'"{pattern}" matches no column' in warning, hint in warning) == (True, True)


@pytest.mark.parametrize("pattern", ["EMAIL", "*mail*", "*ssn*", "ssn", "phone_2", "address.zip"])
def test_matching_or_plausible_pattern_gets_no_warning(pattern):
    assert lint_rules(f'exclude_columns = ["{pattern}"]') == []


@pytest.mark.parametrize(
    ("match", "warning_count"), [("*.Shop.orders", 1), ("*.shop.*", 0), ("*.x.*", 0)]
)
def test_match_differing_from_table_only_in_case_gets_warning(match, warning_count):
    assert len(lint_rules(f'[[tables]]\nmatch = "{match}"\nenabled = false')) == warning_count


@pytest.mark.parametrize(
    "command", ["plan", "sync", pytest.param("doctor", marks=pytest.mark.slow)]
)
def test_command_prints_lint_warning(queued, command):
    queued.write()
    queued.configure('[defaults]\nexclude_columns = ["%email%"]')
    assert '"%email%" matches no column' in " ".join(queued.run_cli(command).output.split())
