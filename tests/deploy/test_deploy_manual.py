"""The manual agrees with permissions.csv and with the alert policies."""

import csv
import re

from deploy_shell import REPOSITORY


def read_table(path, heading):
    text = (REPOSITORY / path).read_text(encoding="utf-8").replace("`", "")
    table = re.search(rf"## {heading}\n.*?\|---[-|]*\n(.*?)\n\n", text, re.DOTALL)[1]
    return [line.strip("| ").split(" | ") for line in table.splitlines()]


def test_documented_grants_match_csv():
    documented = {
        (account, permission)
        for account, grants, _ in read_table("docs/permissions.md", "What is granted")
        for prefix, verbs in re.findall(r"([\w./]+)(?:\{(.*?)})?", grants)
        for permission in (prefix + verb for verb in verbs.split(","))
    }
    rows = csv.DictReader((REPOSITORY / "profiler/permissions.csv").read_text().splitlines())
    assert documented == {
        (row["account"], row["role"] if "/" in row["role"] else row["permission"]) for row in rows
    }


def test_documented_alerts_match_policies(full):
    names = [policy["displayName"].partition(": ")[2] for policy in full.cloud.alerts.values()]
    assert [row[0] for row in read_table("docs/deploy.md", "Alerts")] == names
