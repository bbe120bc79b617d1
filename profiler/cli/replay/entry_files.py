"""Reads saved audit entries: one, JSON Lines, an array, CloudEvents, or a sink's messages."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from profiler.config.rules_file import read_text
from profiler.errors import PermanentError
from profiler.events import Accepted, Ignored

MAX_BYTES = 1024**3

_WHITESPACE = re.compile(r"[\s\ufeff]*")  # concatenated files keep their BOMs

type FilterResult = Accepted | Ignored


def filter_file(path: Path, filter_entry: Callable[[object], FilterResult]) -> list[FilterResult]:
    def filter_object(json_object: dict[str, Any]) -> object:
        # Entries are filtered while parsing, so the entries of a large array are never all in
        # memory.
        if "protoPayload" in json_object or "logName" in json_object:
            return filter_entry(json_object)
        if isinstance(message := json_object.get("message"), dict) and "data" in message:
            return filter_entry(json_object)  # a log sink's Pub/Sub message
        if "specversion" not in json_object:
            return json_object
        data = json_object.get("data")
        if isinstance(encoded := json_object.get("data_base64"), str):
            data = json.loads(base64.b64decode(encoded))
        return data if isinstance(data, Accepted | Ignored) else filter_entry(data)

    text = read_text(path, MAX_BYTES)
    results: list[FilterResult] = []
    try:
        for start, value in _decode_values(text, json.JSONDecoder(object_hook=filter_object)):
            for number, item in enumerate(value if isinstance(value, list) else [value], 1):
                if not isinstance(item, Accepted | Ignored):
                    subject = f"item {number} of the array" if isinstance(value, list) else "this"
                    raise json.JSONDecodeError(
                        f"{subject} is not a log entry or CloudEvent", text, start
                    )
                results.append(item)
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, column {error.colno}"
        raise PermanentError(f"{path}: {position}: {error.msg}.") from error
    return results


def _decode_values(text: str, decoder: json.JSONDecoder) -> Iterator[tuple[int, object]]:
    end = 0
    while (start := _skip_whitespace(text, end)) < len(text) or not end:
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError as error:
            raise json.JSONDecodeError("values are nested too deeply", text, start) from error
        except ValueError as error:
            if isinstance(error, json.JSONDecodeError) and error.doc is text:
                raise
            raise json.JSONDecodeError(f"a value cannot be read ({error})", text, start) from error
        yield start, value


def _skip_whitespace(text: str, position: int) -> int:
    match = _WHITESPACE.match(text, position)
    return match.end() if match else position
