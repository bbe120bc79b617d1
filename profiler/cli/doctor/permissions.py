"""Reads permissions.csv, the list of grants that deploy.sh and Terraform apply."""

import csv
import re
from functools import cache
from importlib import resources

from msgspec import Struct

from profiler.outcomes import PERMISSION_PATTERN

ALWAYS = "always"


class Grant(Struct, frozen=True):
    account: str
    role: str
    permission: str
    on: str  # the kind of resource
    when: str  # ALWAYS, or the deploy.sh setting that enables the grant
    purpose: str
    predefined_role: str


@cache
def load_grants() -> tuple[Grant, ...]:
    text = resources.files("profiler").joinpath("permissions.csv").read_text(encoding="utf-8")
    return tuple(Grant(**row) for row in csv.DictReader(text.splitlines()))


def list_grants(account: str, on: str | None = None) -> list[Grant]:
    return [grant for grant in load_grants() if grant.account == account and on in (None, grant.on)]


def find_grants(message: str, account: str | None = None) -> list[Grant]:
    """Return the grants, of `account` if given, whose permission `message` names."""
    names = set(re.findall(r"\w+(?:\.\w+)+", message))
    return [g for g in load_grants() if g.permission in names and account in (None, g.account)]


def extract_permissions(job_message: str) -> list[str]:
    """Return only the permission names, because `job_message` can quote SQL and cell values."""
    return sorted(set(PERMISSION_PATTERN.findall(job_message)))
