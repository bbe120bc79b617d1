import os
import re
import subprocess
import sys
from itertools import pairwise

import pytest
from msgspec.structs import replace

from profiler.cli.report import charts
from profiler.cli.report.incidents import create_incident_view
from profiler.cli.report.page import Page
from profiler.cli.report.rendering import render_page
from profiler.cli.report.tables import TableView
from profiler.model.anomalies import Anomaly
from profiler.model.history import Build, History
from profiler.model.incidents import Incident
from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.bigquery import POLICY_TAG

from harness import BUCKET, DAY, ORDERS
from nightly_builds import REMOVED_VALUE, SCALED_TOTAL, build_nights
from report_scenario import REVENUE, RULES, build_incident, write_report


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def extract_text(html):
    """Return the words that the page can show, without markup, coordinates and scripts."""
    html = re.sub(r'(?s)<style>.*?</style>|<script type="module">.*?</script>', "", html)
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def test_incident_shows_root_owner_chart_and_lineage_without_cell_values(queued, path):
    queued.configure(RULES)
    build_incident(queued)
    objects = dict(queued.bucket.objects)
    queued.sandbox.calls.clear()
    text = extract_text(write_report(queued, path))
    assert "1 open incident 3 of 3 tables are affected." in text
    assert "Started at shop.orders Owner checkout-team" in text
    assert "relative to its usual level expected ×1 latest ×100" in text
    assert "2 more tables affected shop.orders anomalous finance.revenue anomalous" in text
    assert re.findall(r"paid|returned|7,?0[0-4]\d", text) == []
    assert [name for name in queued.count_calls() if "dataplex" in name] == ["dataplex.list"]
    assert queued.bucket.objects == objects

    text = extract_text(write_report(queued, path, "finance.forecast"))
    assert "1 of 1 table is affected." in text
    assert ("Started at shop.orders" in text, "latest ×100" in text) == (True, True)


@pytest.mark.parametrize("protection", ["tag", "rule", "row policy", "denied", "dropped"])
def test_metrics_are_hidden_once_protected(queued, path, protection):
    build_nights(queued, faults=[f"{REMOVED_VALUE}, {SCALED_TOTAL}"])
    metrics = ('["status"', "held 20%", '["total"', "×100")
    assert all(metric in write_report(queued, path) for metric in metrics)
    match protection:
        case "tag":
            queued.bigquery.update_metadata(
                ORDERS, columns={"status": POLICY_TAG, "total": POLICY_TAG}
            )
        case "rule":
            queued.configure('[defaults]\nexclude_columns = ["STATUS", "total"]')
        case "row policy":
            queued.bigquery.tables[ORDERS].row_policies = True
        case "denied":
            queued.sandbox.denied.add("bigquery.rowAccessPolicies.list")
        case "dropped":
            queued.bigquery.drop(ORDERS)
    html = write_report(queued, path)
    assert [metric for metric in (*metrics, "100 times") if metric in html] == []
    is_column_protected = protection in ("tag", "rule")
    # An excluded column's anomalies are erased with its metrics, which ends the incident.
    assert ('class="card incident"' in html) != is_column_protected
    assert ("1,020" in html) == is_column_protected
    assert ("2 excluded columns status" in extract_text(html)) == is_column_protected


def test_unprofiled_shared_source_is_named_as_the_likely_cause(queued, path):
    source = TableName(PROJECT, "raw", "events")
    build_incident(queued, {ORDERS: [source], REVENUE: [source]})
    text = extract_text(write_report(queued, path))
    assert "Likely cause, a shared source that is not profiled raw.events" in text
    assert ("In shop.orders:" in text, "latest ×100" in text) == (True, True)


def test_accepted_change_is_listed_with_its_reason(queued, path):
    build_nights(queued, faults=[SCALED_TOTAL])
    queued.run_cli("accept", "shop.orders", "--reason", "<b>cents</b>", "--yes")
    text = extract_text(write_report(queued, path))
    assert "No open incidents" in text
    assert "Accepted changes &lt;b&gt;cents&lt;/b&gt;" in text


def test_overdue_table_is_listed(queued, path):
    queued.rebuild()
    assert "No build is overdue" in write_report(queued, path)
    queued.configure("[defaults]\nmax_age_hours = 24")
    queued.wait(2 * DAY)
    text = extract_text(write_report(queued, path))
    assert re.search(
        r"1 overdue .* Overdue shop.orders a build was due at \d+ \w+, [\d:]+ UTC", text
    )


def test_dropped_table_without_an_incident_is_omitted(queued, path):
    queued.rebuild()
    queued.bigquery.drop(ORDERS)
    assert "No tables yet" in write_report(queued, path)


def test_unreadable_table_is_reported_with_exit_code_1(queued, path):
    queued.rebuild()
    queued.rebuild(TableName(PROJECT, "shop", "other"))
    queued.bucket.objects[f"history/{PROJECT}/{ORDERS.scan_id}.json"].content = b"corrupt"
    text = extract_text(write_report(queued, path, exit_code=1))
    assert "1 of 2 tables is fresh. The latest build of 1 table has not been checked." in text
    assert f"Cannot use gs://{BUCKET}/history/" in text
    result = queued.run_cli_json("report", "-o", str(path), exit_code=1)
    assert (result["tables"], list(result["errors"])) == (2, [str(ORDERS)])


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["typo", "-o", "report.html"], "No table in the state bucket matches"),
        (["-o", "absent/report.html"], "Cannot write absent/report.html: No such file"),
        (["-o", "pipe"], "not a regular file"),
    ],
)
def test_failure_keeps_the_previous_file(queued, path, monkeypatch, arguments, expected_error):
    monkeypatch.chdir(path.parent)
    path.write_text("previous")
    os.mkfifo("pipe")
    result = queued.run_cli("report", *arguments)
    assert (result.exit_code, expected_error in result.stderr) == (2, True), result.stderr
    assert sorted(each.name for each in path.parent.iterdir()) == ["pipe", "report.html"]
    assert path.read_text() == "previous"


def test_long_lineage_and_further_incidents_are_folded():
    names = [TableName(PROJECT, "shop", f"step_{index}") for index in range(2000)]
    anomalies = (Anomaly("overdue", "no build"),)
    incident = Incident(
        id="inc-1",
        table=names[0],
        is_root_profiled=True,
        anomalies=anomalies,
        affected=tuple(names[1:]),
        edges=tuple(pairwise(names)),
        anomalies_by_table=dict.fromkeys(names, anomalies),
        fault_times={name: {0} for name in names},
        opened_at=0,
    )
    view = create_incident_view(incident, TableView(name=names[0], owner="", state="overdue"), {})
    tree = [view.root]
    while tree[-1].children:
        tree += tree[-1].children
    assert (len(tree), [node.name for node in (*tree, *view.folded)]) == (8, names)
    html = "".join(render_page(Page(PROJECT, [], DAY, [view] * 7, [])))
    assert ("<summary>1,992 more tables" in html, "<summary>2 more incidents" in html) == (
        True,
        True,
    )


@pytest.mark.parametrize(
    ("row_counts", "expected_ticks"),
    [
        ([0], ["0", "1"]),
        ([1000, 1000], ["900", "1,000"]),
        ([5040, 4900, 0], ["0", "2,000", "4,000", "6,000"]),
        ([12_000_000_000, 13_400_000_000], ["12B", "13B", "14B"]),
    ],
)
def test_chart_has_round_ticks_that_enclose_its_points(row_counts, expected_ticks):
    build = Build("job", 0, 0)
    builds = [replace(build, created_at=i, row_count=count) for i, count in enumerate(row_counts)]
    chart = charts.create_row_chart(History(table="", builds=tuple(builds)))
    assert [label for _, label in chart.ticks] == expected_ticks
    assert all(0 <= point.y <= 100 for point in chart.points)


def test_sparkline_encodes_gaps_negative_levels_and_constants():
    series = ([0, None, 5, 25], [-5, 0, 20], [7] * 60, [None])
    assert list(map(charts.encode_sparkline, series)) == ["a-fz", "afz", "zz", ""]


def test_help_does_not_import_the_template_library():
    code = "import sys, profiler.cli; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
