"""`profiler sandbox` and its subcommands."""
