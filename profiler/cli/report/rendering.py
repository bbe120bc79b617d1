"""Renders a `Page` with the Jinja2 templates in this package."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files
from urllib.parse import quote

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from profiler.cli.number_formats import format_integer
from profiler.cli.output import escape_control_characters, format_count
from profiler.cli.report.page import STATE_ORDER, Page
from profiler.cli.selection import format_short_name

PAGE_SIZE = 50  # the table rows that are visible at first

_TIMESTAMP = re.compile(r"(?<=at )\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", re.ASCII)


def render_page(page: Page) -> Iterator[str]:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_escape_output,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_function"] = _encode_json
    environment.filters |= {
        "count_of": format_count,
        "integer": format_integer,
        "short_name": lambda name: format_short_name(name, page.project),
        "fragment": lambda name: "#table=" + quote(str(name), safe=""),
        "time": _format_time,
        "readable_times": _reformat_timestamps,
        "age": lambda timestamp: _format_duration(page.generated_at - timestamp),
        "csp_hash": _compute_csp_hash,
    }
    return environment.get_template("report.html").generate(
        page=page,
        page_size=PAGE_SIZE,
        state_order=STATE_ORDER,
        style=_read_asset("report.css"),
        script=_read_asset("report.js"),
    )


def _encode_json(value: object, **_: object) -> str:
    return msgspec.json.encode(value).decode()


def _escape_output(value: object) -> object:
    """HTML escaping leaves bidirectional overrides, which would reorder the text around a name."""
    return escape_control_characters(value) if type(value) is str else value


def _read_asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath("templates", name).read_text(encoding="utf-8"))


def _compute_csp_hash(source: str) -> Markup:
    return Markup(f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'")


def _format_time(timestamp: float, pattern: str = "{0.day} {0:%b, %H:%M}") -> str:
    return pattern.format(datetime.fromtimestamp(timestamp, UTC))


def _reformat_timestamps(message: str) -> str:
    def reformat(match: re.Match[str]) -> str:
        return f"{_format_time(datetime.fromisoformat(match[0]).timestamp())} UTC"

    return _TIMESTAMP.sub(reformat, message)


def _format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("day", 86400), ("hour", 3600)):
        if seconds >= 2 * unit_seconds:
            return format_count(round(seconds / unit_seconds), unit)
    return format_count(max(round(seconds / 60), 1), "minute")
