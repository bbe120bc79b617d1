"""Sends requests to a running sandbox, and delivers the audit entries that it returns."""

import base64
import json
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import Any

import click

from profiler.cli.output import format_count, print_note
from profiler.cli.selection import parse_table_name
from profiler.errors import PermanentError

DEFAULT_PORT = 8085
MAX_FILE_BYTES = 256 * 1024**2

_MAX_COLUMNS_SHOWN = 40


class SandboxTable:
    def __init__(self, endpoint: str, table_argument: str) -> None:
        from profiler.sandbox import PROJECT

        self.name = parse_table_name(table_argument, PROJECT)
        self._endpoint = endpoint.rstrip("/")

    def send_request(self, action: str, **fields: Any) -> dict[str, Any]:
        import requests

        url, body = f"{self._endpoint}/sandbox/{action}", {"table": str(self.name), **fields}
        try:
            response: dict[str, Any] = requests.post(url, json=body, timeout=600).json()
        except requests.RequestException as error:
            advice = "Start `profiler sandbox`."
            raise PermanentError(
                f"Cannot connect to a sandbox at {self._endpoint}. {advice}"
            ) from error
        if "error" in response:
            raise PermanentError(response["error"]["message"])
        for summary in response.get("files", ()):
            _print_file_summary(summary)
        return response


def encode_file(file: Path | None, skip: int, decimal: str | None) -> dict[str, object] | None:
    if file is None:
        return None
    if file.stat().st_size > MAX_FILE_BYTES:
        raise PermanentError(f"{file}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    data = base64.b64encode(file.read_bytes()).decode()
    return {"name": click.format_filename(file), "data": data, "skip": skip, "decimal": decimal}


def _print_file_summary(summary: dict[str, Any]) -> None:
    columns = [f"{name} {column_type}" for name, column_type in summary["columns"].items()]
    suffix = (
        f" and {len(columns) - _MAX_COLUMNS_SHOWN:,} more" if columns[_MAX_COLUMNS_SHOWN:] else ""
    )
    column_list = ", ".join(columns[:_MAX_COLUMNS_SHOWN]) + suffix
    print_note(
        f"{summary['name']}: {format_count(summary['row_count'], 'row')}, with {column_list}"
    )
    for warning in summary["warnings"][:_MAX_COLUMNS_SHOWN]:
        print_note(f"  {warning}")


class EntrySender:
    """Prints entries, or posts them to the function at `url`.

    Posts are asynchronous, because a function without queues responds only after the job has ended.
    """

    def __init__(self, url: str | None) -> None:
        self._url = url
        self._statuses: list[Future[int | None]] = []

    def send(self, entries: list[dict[str, Any]]) -> None:
        for entry in entries:
            if self._url is None:
                click.echo(json.dumps(entry))
                continue
            self._statuses.append(status := Future[int | None]())
            # A daemon thread, so that Ctrl-C does not wait for the response.
            Thread(target=_post_entry, args=(self._url, entry, status), daemon=True).start()

    def wait_for_responses(self) -> None:
        for status in (future.result() for future in self._statuses):
            if status is None:
                raise PermanentError(f"Cannot connect to a function at {self._url}.")
            if status != 200:
                raise PermanentError(f"The function returned HTTP {status}; see its log.")


def _post_entry(url: str, entry: dict[str, Any], status: Future[int | None]) -> None:
    from profiler.sandbox.local_function import post_entry

    try:
        status.set_result(post_entry(url, entry))
    except OSError, ValueError:  # the base classes of the errors of `requests`
        status.set_result(None)
