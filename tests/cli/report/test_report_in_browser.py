"""The report in the Chromium on PATH. Any request, dialog or console error fails a test."""

import json
import shutil

import pytest

from profiler.cli.report import rendering
from profiler.model.names import TableName
from profiler.sandbox import PROJECT
from profiler.sandbox.bigquery import POLICY_TAG

from harness import Harness
from report_scenario import RULES, build_incident, write_report

pytestmark = pytest.mark.installs

MARKUP = '</script></template><img src=x onerror=alert(1)>"&{{7*7}}'
UNUSUAL = TableName(PROJECT, "tokyo", "売上 日次_" + "x" * 120)
NAMES = ["finance.forecast", "finance.revenue", "shop.orders", f"tokyo.{UNUSUAL.table}"]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """The URL of each report."""
    directory = tmp_path_factory.mktemp("reports")
    with Harness() as harness, pytest.MonkeyPatch.context() as patch:
        harness.configure(f'{RULES}[[tables]]\nmatch = "*.tokyo.*"\nowner = {json.dumps(MARKUP)}')
        write_report(harness, directory / "empty.html")
        column = MARKUP.replace('"', '""').replace(".", "")
        query = f'SELECT i AS "{column}", i AS secret FROM range(20) t(i)'
        harness.rebuild(UNUSUAL, query, columns={"secret": POLICY_TAG})
        write_report(harness, directory / "healthy.html")
        build_incident(harness)
        write_report(harness, directory / "incident.html")
        patch.setattr(rendering, "PAGE_SIZE", 2)
        write_report(harness, directory / "paged.html")
    return {path.stem: path.as_uri() for path in directory.iterdir()}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium")
    assert executable, "Install Chromium; .ci/run shows how."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser, reports):
    page, problems = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(10_000)
    page.on("request", lambda r: r.url.split("#")[0] in reports.values() or problems.append(r.url))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.goto(reports["incident"])
    yield page
    page.close()
    assert problems == []


def list_names(page):
    return page.locator("#list tbody a").all_inner_texts()


def test_first_screen_shows_incident_chart_lineage_and_totals(page):
    for selector in (".incident h2", ".incident .band", ".tree ul ul", "#totals b"):
        box = page.locator(selector).first.bounding_box()
        assert 0 < box["y"] + box["height"] < 800, selector
    assert page.inner_text(".tree ul ul a") == "finance.forecast"


def test_search_and_filters_combine(page):
    page.fill("#search", "FINANCE rev")
    assert list_names(page) == ["finance.revenue"]
    page.select_option("#dataset", label="shop")
    assert (list_names(page), page.inner_text("#match-count")) == ([], "No table matches.")
    page.click("#clear")
    for owner, expected in {"checkout-team": NAMES[2:3], "No owner": NAMES[:2]}.items():
        page.select_option("#owner", label=owner)
        assert list_names(page) == expected
    page.click("#totals [data-state=fresh]")
    assert (list_names(page), page.input_value("#state")) == (NAMES[3:], "fresh")


def test_sorting_is_numeric_reversible_and_covers_hidden_rows(page, reports):
    page.goto(reports["paged"])
    assert list_names(page) == NAMES[:2]
    page.click("[data-sort=rows]")
    assert list_names(page)[0] == NAMES[3]  # 20 rows, which as text would follow 1020
    page.click("[data-sort=name]")
    page.click("[data-sort=name]")
    page.click("#show-more")
    assert list_names(page) == NAMES[::-1]
    assert page.inner_text("[aria-sort=descending]") == "Table"


def test_table_opens_by_keyboard_and_returns_the_focus(page):
    page.keyboard.press("/")
    page.keyboard.type("orders")
    for _ in range(9):  # three filters, five sort buttons, and the link
        page.keyboard.press("Tab")
    for _ in range(2):
        page.keyboard.press("Enter")
        assert page.inner_text("dialog[open] h2") == "shop.orders"
        assert page.locator("dialog .name").all_inner_texts() == ["id", "status", "total"]
        page.keyboard.press("Escape")
        assert (page.inner_text(":focus"), "#" in page.url) == ("shop.orders", False)


def test_shared_address_opens_the_table_and_names_stay_text(page, reports):
    page.get_by_role("link", name=NAMES[3]).click()
    page.locator("dialog[open]").wait_for()
    url = page.url
    page.goto(reports["empty"])
    page.goto(url)
    assert page.inner_text("dialog[open] h2") == NAMES[3]
    assert [page.inner_text("dialog dd"), page.inner_text("dialog .name")] == [MARKUP, MARKUP]
    assert "secret it has a policy tag" in page.inner_text("dialog .lines")
    console_link = page.locator("dialog").get_by_text("Open in BigQuery")
    assert console_link.get_attribute("href") == UNUSUAL.console_link
    assert page.locator("img").count() == 0


def test_details_link_to_the_incident(page):
    page.click("#list a")
    page.get_by_text("See its incident").click()
    page.locator("dialog").wait_for(state="hidden")
    assert page.inner_text(":target h2") == "shop.orders"


def test_dark_scheme_inverts_the_colours(page):
    def measure_brightness(property_name):
        color = page.evaluate(f"getComputedStyle(document.body).{property_name}")
        return sum(json.loads(f"[{color[4:-1]}]")) / 3

    assert measure_brightness("color") < 50 < 200 < measure_brightness("backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert measure_brightness("backgroundColor") < 50 < 200 < measure_brightness("color")


@pytest.mark.parametrize(
    ("name", "heading"),
    [("empty", "No tables yet"), ("healthy", "No open incidents"), ("incident", "1 open incident")],
)
def test_phone_width_needs_no_horizontal_scrolling(page, reports, name, heading):
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(reports[name])
    assert page.inner_text("h1") == heading
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    for link in page.locator("#list tbody a").all():
        link.click()
        assert page.locator("dialog[open]").evaluate("dialog => dialog.scrollWidth") <= 375
        page.click("#close")
