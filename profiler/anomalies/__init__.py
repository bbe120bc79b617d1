"""Judges a table's builds against its stored history, with no clock and no network.

`builds` reduces a profile to what is stored, and `lifecycle` opens and closes anomalies. It calls
`table_checks`, and `metric_checks` for each of the `metrics`. See docs/anomalies.md.
"""

from profiler.anomalies.builds import create_build, create_empty_build, find_value
from profiler.anomalies.charts import RELATIVE_METRICS, get_expected_range, get_metric_series
from profiler.anomalies.lifecycle import (
    accept_anomalies,
    add_build,
    get_open_anomalies,
    judge_candidate,
)
from profiler.anomalies.retention import erase_columns
from profiler.model.anomalies import Anomaly
from profiler.model.history import Acceptance, Build, History, decode_history, encode_history

__all__ = [
    "RELATIVE_METRICS",
    "Acceptance",
    "Anomaly",
    "Build",
    "History",
    "accept_anomalies",
    "add_build",
    "create_build",
    "create_empty_build",
    "decode_history",
    "encode_history",
    "erase_columns",
    "find_value",
    "get_expected_range",
    "get_metric_series",
    "get_open_anomalies",
    "judge_candidate",
]
