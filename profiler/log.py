"""Writes one JSON object per line, which Cloud Logging parses as a structured entry."""

import json
import sys
from collections.abc import Callable, Mapping

type Log = Callable[[Mapping[str, object]], None]


def write_log_entry(entry: Mapping[str, object]) -> None:
    # One write, so that threads cannot interleave their lines.
    sys.stdout.write(json.dumps(entry) + "\n")
    sys.stdout.flush()
