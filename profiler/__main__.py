"""The `profiler` command."""

import io
import sys
from contextlib import suppress

_EXTRA_BY_MODULE = {
    "jinja2": "cli",
    "rich": "cli",
    "duckdb": "sandbox",
    "sqlglot": "sandbox",
    "google.cloud.dataform_v1": "build",
    "google.cloud.bigquery_datatransfer_v1": "build",
}


def main() -> None:
    if sys.stdout is None:
        print("Error: Cannot write the output: it is closed.", file=sys.stderr)
        sys.exit(2)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON requires UTF-8, and a legacy code page cannot encode sparklines or many table names.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        from profiler.cli import cli

        cli(prog_name="profiler")
    except ModuleNotFoundError as error:
        if (extra := _EXTRA_BY_MODULE.get(error.name or "")) is None:
            raise
        advice = f"Install it from a checkout: pip install '.[{extra}]'"
        print(f"Error: this command needs the {extra} extra. {advice}", file=sys.stderr)
        sys.exit(2)
    finally:
        # After a write error the buffer is not empty, and Python would retry the flush at exit.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                with suppress(OSError):
                    stream.close()


if __name__ == "__main__":
    main()
