"""What each key of the rules file does, through the sandbox."""

import itertools

import pytest

from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.api import ApiError

from harness import BUCKET, ORDERS, build_published_labels, build_query

GIB = 2**30
REQUIRED = {"requirePartitionFilter": True}


def list_scanned_row_counts(harness):
    return [int(job.get_result().get("rowCount", -1)) for job in harness.get_scan().jobs]


def test_settle_and_poll_seconds_set_the_waits(inline):
    inline.rebuild()
    inline.configure("settle_seconds = 45\npoll_seconds = 7")
    inline.sandbox.timing.job_seconds = lambda: 200
    inline.sandbox.calls.clear()
    inline.rebuild()
    written = inline.bigquery.tables[ORDERS].written_at
    job = inline.get_scan().jobs[-1]
    polls = [
        c.called_at - job.created_at for c in inline.sandbox.calls if c.name == "dataplex.list_jobs"
    ]
    assert 45 <= inline.sandbox.calls[0].called_at - written < 50
    # Halfway through the last job's 60 s, half a poll after them, and then doubling.
    assert polls == pytest.approx([30, 63.5, 134, 275], abs=0.5)


def test_regions_key_sets_the_region_of_multi_region_scans(queued):
    queued.configure('[regions]\neu = "europe-west4"')
    queued.rebuild(location="EU")
    assert queued.get_labels() == build_published_labels(location="europe-west4")


def test_table_can_be_disabled_by_rule_or_by_label(queued):
    queued.configure('[[tables]]\nmatch = "*.dev_*.*"\nenabled = false')
    queued.rebuild(TableName(PROJECT, "dev_shop", "orders"))
    assert queued.sandbox.calls == []
    queued.rebuild(labels={"profiler": "off"})
    assert (queued.dataplex.scans, queued.get_labels()) == ([], {"profiler": "off"})
    assert queued.results == [("skipped", "INFO")]


def test_incremental_writes_start_a_job_only_if_listed_in_on(harness):
    harness.rebuild()
    harness.send(harness.bigquery.append(ORDERS, build_query(10)))
    harness.finish()
    harness.configure('[defaults]\non = ["rebuild", "incremental"]')
    harness.send(harness.bigquery.append(ORDERS, build_query(10), "INSERT"))
    harness.finish()
    assert (list_scanned_row_counts(harness), harness.count_calls()["bigquery.patch"]) == (
        [500, 520],
        1,
    )


def test_column_patterns(queued):
    queued.configure("""
        [defaults]
        exclude_columns = ["S*"]
        [[tables]]
        match = "*.shop.*"
        exclude_columns = ["note"]
        include_columns = ["*t*", "segment"]
    """)
    queued.rebuild(query=build_query(extra=", i AS note"))
    assert queued.get_published_columns() == ["amount"]


@pytest.mark.parametrize("pattern", ["contact.MAIL", "mail", "`contact`", "テ\u3099ータ"])
def test_excluded_nested_field_excludes_its_column(queued, pattern):
    queued.configure(f'[[tables]]\nmatch = "*.*.タ\u3099ミー"\nexclude_columns = ["{pattern}"]')
    table = TableName(PROJECT, "shop", "ダミー")
    queued.rebuild(table, build_query(extra=", {'mail': i, 'データ': i} AS contact"))
    assert queued.get_scan(table).jobs[0].columns == ["id", "segment", "amount"]


def test_large_table_is_sampled_and_growth_does_not_change_the_spec(queued):
    query = "SELECT i AS id FROM range(600000) t(i)"
    queued.rebuild(query=query, properties={"numBytes": str(17 * 10**12)})
    queued.rebuild(properties={"numBytes": str(20 * 10**12)})
    assert queued.get_scan().spec["samplingPercent"] == pytest.approx(0.05)
    assert all(240 < count < 360 for count in list_scanned_row_counts(queued))
    first, second = queued.get_scan().jobs
    assert (first.spec, queued.results) == (second.spec, [("profiled", "INFO")] * 2)


@pytest.mark.parametrize(
    ("rule", "count", "gib", "percent"),
    [
        ("", 50000, 10, None),
        ("", 50000, 11, 50),
        ("max_scan_gib = 1", 50000, 11, 5),
        ("sampling_percent = 12.5", 50000, 1, 12.5),
        ("sampling_percent = 100", 50000, 99, None),
        ("sampling_percent = 1", 3000, 1, 10),
        ("sampling_percent = 10", 150, 1, None),
        ("", 3000, 5000, 10),
    ],
)
def test_sample_has_upper_and_lower_bounds(queued, rule, count, gib, percent):
    queued.configure(f"[defaults]\n{rule}")
    queued.rebuild(query=build_query(count), properties={"numBytes": str(gib * GIB)})
    assert queued.get_scan().spec.get("samplingPercent") == percent
    assert list_scanned_row_counts(queued)[0] >= 100


@pytest.mark.parametrize(
    ("value", "name", "partitioning"),
    [
        ("DATE '1900-01-01' + 90 * i::INT", "日付 (JST)", "timePartitioning"),
        ("TIMESTAMP '1900-01-01' + to_days(90 * i::INT)", "at", "timePartitioning"),
        ("TIMESTAMPTZ '1900-01-01' + to_days(90 * i::INT)", "select", "timePartitioning"),
        ("TIMESTAMPTZ '2026-01-01' + to_days(i::INT)", "_PARTITIONTIME", "timePartitioning"),
        ("(i - 250) * 36893488147419103", "bucket", "rangePartitioning"),
    ],
)
def test_required_partition_filter_admits_every_row(queued, value, name, partitioning):
    query = build_query(extra=f', if(i % 10 = 0, NULL, {value}) AS "{name}"')
    field = {} if name == "_PARTITIONTIME" else {"field": name}
    queued.rebuild(query=query, properties=REQUIRED | {partitioning: field})
    queued.configure('[defaults]\nrow_filter = "id < 100 OR id >= 450 -- the ends"')
    queued.rebuild()
    assert (queued.get_job_states(), list_scanned_row_counts(queued)) == (
        ["SUCCEEDED"] * 2,
        [500, 150],
    )


def test_row_filter_never_reaches_the_log(queued):
    row_filter = "segment != 'ceo@example.com'"
    queued.configure(f'[defaults]\nrow_filter = "{row_filter}"')
    queued.sandbox.inject_faults(
        "dataplex.create", ApiError(400, f"Invalid row filter: {row_filter}")
    )
    queued.rebuild()
    assert "Invalid row filter: [row filter]" in queued.outcomes[0]["reason"]


def test_hourly_table_is_profiled_at_its_interval_and_after_its_last_write(harness):
    harness.configure('[defaults]\non = ["rebuild", "incremental"]\nmin_interval_minutes = 210')
    harness.send(harness.write())
    for _ in range(8):
        harness.wait(3600)
        harness.send(harness.bigquery.append(ORDERS, build_query(10)))
    harness.finish()
    created = [job.created_at for job in harness.get_scan().jobs]
    assert list_scanned_row_counts(harness) == [500, 530, 570, 580]
    assert all(later - earlier >= 210 * 60 for earlier, later in itertools.pairwise(created))
    assert "failed" not in dict(harness.results)


def test_postponed_table_is_labelled_and_its_writes_share_a_task(queued):
    queued.configure("[defaults]\nmin_interval_minutes = 2880")
    queued.rebuild()
    for _ in range(3):
        queued.send(queued.write())
        queued.wait(600)
        assert queued.get_labels() == build_published_labels()
    queued.finish()
    assert queued.results == [("profiled", "INFO")] * 2


def test_cron_job_during_the_postponement_ends_it(queued):
    queued.configure("[defaults]\nmin_interval_minutes = 120")
    scan = queued.add_scan("theirs")
    queued.rebuild()
    queued.send(queued.write())
    queued.wait(3600)
    queued.dataplex.start_job(scan)
    queued.finish()
    assert (len(scan.jobs), queued.results[-1]) == (2, ("skipped", "INFO"))


def test_export_and_catalog_go_into_the_spec_and_their_failure_warns(queued):
    queued.configure('[defaults]\ncatalog = true\nexport_table = "example-project.meta.profiles"')
    export = TableName(PROJECT, "meta", "profiles")
    queued.sandbox.denied.add("dataplex.entries.update")
    queued.rebuild()
    queued.sandbox.denied.clear()
    queued.rebuild(export)
    queued.rebuild()
    assert queued.get_scan().spec["postScanActions"] == {
        "bigqueryExport": {"resultsTable": export.resource}
    }
    assert queued.results == [("profiled", "WARNING"), ("profiled", "INFO")]
    assert queued.outcomes[0]["reason"] == "The export failed. Catalog publishing failed."


def test_user_labels_on_managed_scan_are_preserved_by_an_update(queued):
    queued.rebuild()
    queued.get_scan().fields["labels"]["cost-centre"] = "42"
    queued.rebuild(query=build_query(extra=", i AS note"))
    assert queued.get_scan().fields["labels"] == {
        "managed-by": "dataform-profiler",
        "profiler-state": BUCKET,
        "cost-centre": "42",
    }
    assert queued.get_scan().jobs[-1].columns[-1] == "note"
