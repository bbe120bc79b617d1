import pytest

from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_query

BOTH_TAGGED = {"segment": POLICY_TAG, "amount": POLICY_TAG}


def tag_then_untag(harness, remaining_tags=None):
    harness.rebuild(columns=BOTH_TAGGED)
    harness.rebuild(columns=remaining_tags or {})
    harness.sandbox.calls.clear()


def sync_and_get_columns(harness):
    assert harness.run_cli("sync").exit_code == 0
    return set(harness.get_published_columns())


def test_forget_without_yes_only_previews(queued_per_behaviour):
    tag_then_untag(queued_per_behaviour)
    stdout = queued_per_behaviour.run_cli("forget", "shop.orders").stdout
    assert ("releases amount, segment" in stdout, "Nothing was changed" in stdout) == (True, True)
    assert "dataplex.update" not in queued_per_behaviour.count_calls()
    assert sync_and_get_columns(queued_per_behaviour) == {"id"}


@pytest.mark.parametrize(
    ("options", "released"),
    [
        pytest.param((), ["amount", "segment"], marks=pytest.mark.slow),
        (("--column", "S*"), ["segment"]),
    ],
)
def test_next_job_reads_forgotten_columns(queued_per_behaviour, options, released):
    tag_then_untag(queued_per_behaviour)
    [scan] = queued_per_behaviour.run_cli_json("forget", "shop.orders", "--yes", *options)["scans"]
    assert (scan["table"], scan["columns"], scan["forgotten"]) == (str(ORDERS), released, True)
    assert "dataplex.run" not in queued_per_behaviour.count_calls()
    assert sync_and_get_columns(queued_per_behaviour) == {"id", *released}


def test_forget_keeps_columns_protected_by_tag_or_rule(queued):
    tag_then_untag(queued, remaining_tags={"segment": POLICY_TAG})
    queued.configure('[defaults]\nexclude_columns = ["amount"]')
    stdout = queued.run_cli("forget", "shop.orders", "--yes").stdout
    assert ("keeps amount, segment" in stdout, "nothing to forget" in stdout) == (True, True)


def test_forget_releases_column_absent_from_table(queued_per_behaviour):
    queued_per_behaviour.rebuild(
        query=build_query(extra=", i AS tier"), columns={"tier": POLICY_TAG}
    )
    queued_per_behaviour.rebuild(query=build_query(), columns={})
    assert queued_per_behaviour.run_cli_json("forget", "shop.orders", "--yes")["scans"][0][
        "columns"
    ] == ["tier"]
    queued_per_behaviour.rebuild(query=build_query(extra=", i AS tier"))
    assert "tier" in queued_per_behaviour.get_published_columns()


def test_forget_releases_table_only_after_row_policy_is_removed(queued_per_behaviour):
    queued_per_behaviour.write()
    queued_per_behaviour.bigquery.tables[ORDERS].row_policies = True
    assert sync_and_get_columns(queued_per_behaviour) == set()
    assert queued_per_behaviour.run_cli_json("forget", "shop.orders", "--yes")["scans"] == []
    queued_per_behaviour.rebuild()
    assert (
        queued_per_behaviour.run_cli_json("forget", "shop.orders", "--yes", "--column", "*")[
            "scans"
        ]
        == []
    )
    assert sync_and_get_columns(queued_per_behaviour) == set()
    assert queued_per_behaviour.run_cli_json("forget", "shop.orders", "--yes")["scans"][0][
        "row_security"
    ]
    assert sync_and_get_columns(queued_per_behaviour) == {"id", "segment", "amount"}


def test_forget_releases_columns_of_failed_script(queued_per_behaviour):
    script = queued_per_behaviour.bigquery.begin_script(ORDERS)
    queued_per_behaviour.send(queued_per_behaviour.write(script=script))
    queued_per_behaviour.bigquery.end_script(script, failed=True)
    queued_per_behaviour.finish()
    assert queued_per_behaviour.run_cli_json("plan")["tables"][0]["left_out"]["segment"] == "new"
    assert queued_per_behaviour.run_cli_json("forget", "shop.orders", "--yes")["scans"][0][
        "failed_script"
    ]
    assert sync_and_get_columns(queued_per_behaviour) == {"id", "segment", "amount"}


def test_forget_fails_if_tag_is_added_after_preview(queued):
    tag_then_untag(queued)
    tag = lambda: queued.bigquery.update_metadata(ORDERS, columns={"segment": POLICY_TAG})  # noqa: E731
    queued.run_before_call("bigquery.row_policies", tag)  # after the preview has read the table
    [scan] = queued.run_cli_json("forget", "shop.orders", "--yes", exit_code=1)["scans"]
    assert (scan["forgotten"], "Run this again" in scan["error"]) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Missing argument"),
        (("shop.other",), "has a protection record"),
        (("shop", "--column="), "empty"),
    ],
)
def test_forget_rejects_invalid_arguments(queued, arguments, message):
    tag_then_untag(queued)
    result = queued.run_cli("forget", "--yes", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)
