"""Builds as Dataform makes them: the script drops the tags, and a later patch sets them again."""

from functools import partial

from profiler.sandbox.bigquery import POLICY_TAG

from harness import ORDERS, build_query

WITH_TIER = build_query(extra=", 't' || i AS tier")


def schedule(harness, delay, function, *arguments, **options):
    harness.clock.call_at(harness.clock.now() + delay, partial(function, *arguments, **options))


def set_tags(harness, tags, table=ORDERS):
    harness.bigquery.update_metadata(table, columns=dict.fromkeys(tags, POLICY_TAG))


def start_build(
    harness, query=None, tags=(), *, tag_delay=20, fails=False, loses_event=False, **options
):
    script = harness.bigquery.begin_script(ORDERS)
    entries = harness.write(query=query or build_query(), columns={}, script=script, **options)
    harness.bigquery.end_script(script, failed=fails)
    if not loses_event:
        harness.send(entries[-1:])
    if tags and not fails:
        schedule(harness, tag_delay, set_tags, harness, tags)


def run_build(harness, *arguments, **options):
    start_build(harness, *arguments, **options)
    harness.finish()


def run_first_night(harness, *arguments, **options):
    """Give the table a profile, and advance to the next day with an empty log."""
    run_build(harness, *arguments, **options)
    harness.wait(86400)
    for records in (harness.logs, harness.logged_at, harness.sandbox.calls):
        records.clear()


def measure_exposure(harness, column, seconds=1000):
    """Return for how many of the next `seconds` the published profile shows `column`."""
    exposed_seconds = 0
    for _ in range(seconds // 5):
        harness.wait(5)
        exposed_seconds += 5 * (column in harness.get_published_columns())
    return exposed_seconds


def list_warnings(harness):
    return [entry["reason"] for entry in harness.logs if entry["severity"] == "WARNING"]
