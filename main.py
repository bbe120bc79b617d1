"""The Cloud Run function's entry point."""

from profiler.handler import create_entry_point

main = create_entry_point()
