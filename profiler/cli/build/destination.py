"""Renders a scheduled query's destination table template."""

import re
from datetime import UTC, datetime, timedelta

_NUMBER = r"[0-9]{1,7}(?:\.[0-9]+)?"
_OFFSET = rf"(?P<sign>[+-])(?:(?P<hours>{_NUMBER})h)?(?:(?P<minutes>{_NUMBER})m)?"
_OFFSET += rf"(?:(?P<seconds>{_NUMBER})s)?"
# Only the fields that mean the same in BigQuery and in Python, whatever the locale.
_FORMAT = r'(?P<format>(?:%[YymdjHMS]|[^%"])+)'
_RUN_TIME = re.compile(rf'\{{run_time(?:{_OFFSET})?\|"{_FORMAT}"\}}')


def render_table_id(template: str, run_time: float) -> str:
    """Render a template such as `sales_{run_time-1h|"%Y%m%d"}`, and drop a partition decorator.

    An unsupported placeholder keeps its braces, so the result is an invalid table name.
    """

    def render_run_time(match: re.Match[str]) -> str:
        units = {unit: float(match[unit] or 0) for unit in ("hours", "minutes", "seconds")}
        offset = timedelta(**units) * (-1 if match["sign"] == "-" else 1)
        return (datetime.fromtimestamp(run_time, UTC) + offset).strftime(match["format"])

    template = template.replace("{run_date}", '{run_time|"%Y%m%d"}')
    return _RUN_TIME.sub(render_run_time, template).partition("$")[0]
