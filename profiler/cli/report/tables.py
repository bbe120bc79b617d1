"""What the report shows of one table. Hidden metrics are removed here, before anything is drawn."""

from collections.abc import Iterable

from msgspec import Struct

from profiler import anomalies
from profiler.anomalies.grouping import remove_columns
from profiler.cli.anomaly_entries import explain_hidden_metrics
from profiler.cli.number_formats import format_integer, format_percent
from profiler.cli.report import charts
from profiler.cli.table_plans import TablePlan
from profiler.cli.table_status import describe_exclusions, describe_table
from profiler.context import Context
from profiler.errors import PermanentError
from profiler.model.anomalies import Anomaly, MetricName
from profiler.model.history import Acceptance, History
from profiler.model.names import TableName, get_top_level_column, normalize_column_name

_MAX_ANOMALY_CHARTS = 4
_MAX_ACCEPTANCES = 5
_MIN_NULL_PEAK = 0.05  # the top of a sparkline of nulls, so that a few nulls are not magnified


class ColumnView(Struct, frozen=True, array_like=True):
    """It is embedded as a JSON array, which report.js reads by position."""

    name: str
    type: str
    is_anomalous: bool
    nulls: str
    null_sparkline: str
    distinct: str
    distinct_sparkline: str
    mean_sparkline: str  # of the values, or of the lengths of strings


class TableView(Struct, kw_only=True):
    name: TableName
    owner: str
    state: str  # a `State` of `profiler status`, "anomalous", "overdue" or "dropped"
    reason: str = ""
    hidden_reason: str | None = None
    anomalies: list[Anomaly] = []
    anomaly_charts: dict[Anomaly, charts.Chart] = {}
    row_chart: charts.Chart | None = None
    row_sparkline: str = ""
    row_count: int | None = None
    profiled_at: float | None = None
    sampling_percent: float = 100
    partition: str = ""  # set if the latest job read only this one
    columns: list[ColumnView] = []
    exclusions: dict[str, str] = {}  # the reason for each excluded column
    acceptances: tuple[Acceptance, ...] = ()
    incident_id: str = ""

    @property
    def dataset(self) -> str:
        return f"{self.name.project}.{self.name.dataset}"


def read_table_view(context: Context, name: TableName) -> TableView:
    view = TableView(name=name, owner=context.rules.get_rule(name).owner, state="error")
    try:
        _add_table_plan(view, TablePlan(context, name, is_named=False))
    except PermanentError as error:
        if error.status == "UNAUTHENTICATED":
            raise
        view.state, view.reason = "error", str(error)
    return view


def _add_table_plan(view: TableView, table_plan: TablePlan) -> None:
    observation, desired = table_plan.observation, table_plan.desired
    # Without the table's schema its protection is unknown, so no metric is shown.
    if not (observation and desired):
        view.state = "dropped"
        return
    view.owner = view.owner or observation.table.owner
    status, open_anomalies = describe_table(table_plan), table_plan.get_open_anomalies()
    view.state, view.reason = "anomalous" if open_anomalies else status.state, status.reason
    latest_job = desired.latest_successful_job
    view.profiled_at = latest_job.created_at if latest_job else None
    view.hidden_reason = explain_hidden_metrics(table_plan)
    if view.hidden_reason:
        return

    def is_hidden(column: str) -> bool:
        return get_top_level_column(column) in desired.hidden_columns

    view.anomalies = [
        shown for each in open_anomalies if (shown := remove_columns(each, is_hidden))
    ]
    _add_history(view, anomalies.erase_columns(table_plan.history, is_hidden))
    # Someone else's scan may read a column that ours would exclude as unsupported.
    shown_names = {normalize_column_name(column.name) for column in view.columns}
    view.exclusions = {
        name: explanation
        for name, (_, explanation) in describe_exclusions(observation, desired).items()
        if normalize_column_name(name) not in shown_names
    }


def _add_history(view: TableView, history: History) -> None:
    if not history.builds:
        return
    latest = history.builds[-1]
    view.row_count = latest.table_row_count or latest.row_count
    view.sampling_percent, view.partition = latest.sampling_percent, latest.partition
    view.acceptances = history.acceptances[-_MAX_ACCEPTANCES:]
    charted = [each for each in view.anomalies if each.metric][:_MAX_ANOMALY_CHARTS]
    view.anomaly_charts = {
        each: chart for each in charted if (chart := charts.create_anomaly_chart(history, each))
    }
    if all(each.column for each in charted):
        view.row_chart = charts.create_row_chart(history)
    recent = History(table=history.table, builds=history.builds[-charts.MAX_CHARTED_BUILDS :])
    view.row_sparkline = charts.encode_sparkline(anomalies.get_metric_series(recent, "rows"))
    view.columns = list(_create_column_views(recent, view.anomalies))


def _create_column_views(history: History, open_anomalies: list[Anomaly]) -> Iterable[ColumnView]:
    anomalous_names = {
        normalize_column_name(name)
        for anomaly in open_anomalies
        for name in (anomaly.column or "", *anomaly.other_columns)
    }
    for key, column in history.builds[-1].columns.items():
        mean_metric: MetricName = "mean" if column.mean_length is None else "length"
        nulls = anomalies.get_metric_series(history, "nulls", key)
        yield ColumnView(
            column.name,
            column.type,
            key in anomalous_names,
            format_percent(nulls[-1]),
            charts.encode_sparkline(nulls, min_peak=_MIN_NULL_PEAK),
            format_integer(column.distinct_count),
            charts.encode_sparkline(anomalies.get_metric_series(history, "distinct", key)),
            charts.encode_sparkline(anomalies.get_metric_series(history, mean_metric, key)),
        )
