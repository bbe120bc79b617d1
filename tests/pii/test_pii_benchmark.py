"""The benchmark section scores an optional file of labelled columns."""

from benchmarks import pii

LABELLED_COLUMNS = """table,column,pii_type,sensitive
2,email,EMAIL_ADDRESS,1
2,judge,PERSON_NAME,1
2,amount,None,0
1,phone,PHONE_NUMBER,1
1,fax,None,0
"""


def test_benchmark_scores_labelled_columns_by_table_parity(monkeypatch, tmp_path):
    csv_path = tmp_path / "columns.csv"
    csv_path.write_text(LABELLED_COLUMNS, encoding="utf-8")
    monkeypatch.setenv("PII_COLUMNS_CSV", str(csv_path))
    monkeypatch.setattr(pii, "COLUMNS_PER_GENERATOR", 1)
    cells_by_title = {title: cells for title, *cells in pii.measure_detection()}
    tuning_cells = cells_by_title["Real direct identifiers, tuning half"]
    assert tuning_cells == ["2", "1 (50.00%)", "at least 80%", "**missed**"]
    assert cells_by_title["Real direct identifiers, held-out half"][:2] == ["1", "1 (100.00%)"]
