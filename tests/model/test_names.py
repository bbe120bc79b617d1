import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profiler.model.names import ScanName, TableName

from harness import ORDERS

tables = st.builds(
    TableName,
    st.sampled_from(["p", "example-project", "example.com:legacy"]),
    st.text("aA_1", min_size=1, max_size=60),
    st.text(st.characters(categories=["L", "M", "N", "Pc", "Pd", "Zs"]), min_size=1, max_size=300),
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(tables)
def test_scan_ids_are_valid_and_distinct_for_similar_names(table):
    project, dataset, name = table.project, table.dataset, table.table
    similar_tables = {
        table,
        TableName("other", dataset, name),
        TableName(project, dataset.swapcase(), name),
        TableName(project, dataset + "_x", name),
        TableName(project, dataset, "x_" + name),
        *(TableName(project, dataset, name + suffix) for suffix in ("_", "-", " ", "あ", "い")),
    }
    ids = {similar.scan_id for similar in similar_tables}
    assert len(ids) == len(similar_tables)
    assert all(re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", scan_id) for scan_id in ids)
    assert TableName.parse(str(table)) == TableName.from_path(table.path) == table


def test_scan_id_is_stable():
    assert ORDERS.scan_id == "dp-shop-orders-2b14ed8b693551942ac5f124"


@pytest.mark.parametrize("name", ["", "a/b", "a?b", "a#b", "a%41", 'a"b', "a`b", "a\n", "x" * 1025])
def test_invalid_table_name_is_rejected(name):
    with pytest.raises(ValueError, match="is not a table name"):
        TableName("p", "d", name)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("t_df_temp_1_empty", True),
        ("t__dbt_tmp123", True),
        ("t__dbt_backup", True),
        ("staging_table_temp_1", True),
        ("sensor_df_temperature", False),
    ],
)
def test_only_intermediate_tables_are_temporary(name, expected):
    assert TableName("p", "d", name).is_temporary == expected


def test_published_labels_round_trip_domain_scoped_project():
    scan = ScanName("example.com:legacy", "us-central1", "s")
    labels = scan.to_labels("profile")
    assert labels["dataplex-dp-published-project"] == "example_com_legacy"
    assert ScanName.from_labels(labels, "profile", [scan.project]) == scan
