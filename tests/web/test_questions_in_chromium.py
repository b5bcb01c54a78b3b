"""What someone on call asks, and whether the pages answer it."""

import json
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from cronfan import App, Item, Retry, Unavailable
from cronfan.admin import controls, repairs
from cronfan.admin.reports import Selection
from cronfan_tools.testing import Harness
from tests.web.conftest import act
from tests.web.month_end import month_end
from tests.web.shop import shop


def rows(page):
    return [" ".join(text.split()) for text in page.locator("tbody tr").all_inner_texts()]


def test_a_key_shows_billed_rendered_and_not_mailed(open_page):
    with month_end([("mail", "4711")]) as harness:
        page = open_page(harness.app, "/search?key=4711")
        assert page.locator("thead th").all_inner_texts() == ["Period", "bill", "pdf", "mail"]
        assert rows(page) == [
            "2026-02 done 1 attempt done 1 attempt dead 1 attempt Reject: No address for customer 4711",
            "2026-01 done 1 attempt done 1 attempt done 1 attempt",
        ]
        page.goto("/jobs/bill/run?period=2026-02")
        assert [" ".join(text.split()) for text in page.locator(".stage").all_inner_texts()] == [
            "bill succeeded first 5 done",
            "pdf succeeded for each item of bill 5 done",
            "mail failed for each item of pdf 4 done, 1 dead",
            "summary pending after mail Waits for mail",
        ]


def test_skipped_failed_and_pruned_periods_are_no_gaps(open_page):
    with month_end(catch_up="none", keep=timedelta(days=100)) as harness:
        harness.advance("2026-04-10T12:00", outage=True)
        harness.customers.insert(0, "")
        harness.advance("2026-05-20T12:00")
        page = open_page(harness.app, "/search?key=4711")
        assert [row.split()[:2] for row in rows(page)] == [
            ["2026-04", "not"],
            ["2026-03", "skipped"],
            ["2026-02", "done"],
            ["2026-01", "pruned"],
        ]
        assert "The source of bill failed" in rows(page)[0] and "It was missed" in rows(page)[1]

        page.goto("/jobs/bill/items?period=2026-01")
        expect(page.locator(".empty")).to_contain_text("These items were pruned")
        expect(page.locator(".empty")).to_contain_text("That was on 2026-05-")
        page.get_by_label("Period").fill("March 2026")
        page.keyboard.press("Enter")
        expect(page.locator("#period-error")).to_contain_text("2026-03 was skipped, so it has no run. It was missed")


def test_every_page_says_why_an_item_waits(open_page):
    with month_end([("bill", "4711")]) as harness:
        controls.pause(harness.app, "bill")
        page = open_page(harness.app, f"/items/{harness.items('bill', state='dead')[0].id}")
        act(page, "Retry", "Retry 1 dead item")
        for path in (page.url, "/jobs/bill/items?state=queued", "/search?key=4711", "/jobs/bill/run?period=2026-02"):
            page.goto(path)
            expect(page.locator("main")).to_contain_text("The job is paused")


def test_filters_are_read_as_typed_and_kept(open_page):
    with month_end([("bill", "4711"), ("bill", "4712")]) as harness:
        page = open_page(harness.app, "/jobs/bill/items")
        page.get_by_role("link", name="Dead", exact=True).click()
        page.get_by_label("Period").fill("February 2026")
        page.keyboard.press("Enter")
        expect(page.locator(".crumbs")).to_contain_text("2026-02")
        expect(page.locator("tbody th")).to_have_text(["4712", "4711"])
        page.get_by_label("Key", exact=True).fill("4711 ")
        page.keyboard.press("Enter")
        expect(page.locator("tbody th")).to_have_text(["4711"])

        for start, cause in [
            ("Dec 20", "has no year"),
            ("2027-01-01", "in the future"),
            ("2025-07-01 2:00 CET", "CEST"),
        ]:
            page.goto(f"/jobs/bill/backfill?from={start}&to=2028-01-01")
            expect(page.locator("#from-error")).to_contain_text(cause)
        page.get_by_label("From").fill("2025-12-01 02:00:00 CET")
        page.keyboard.press("Enter")
        expect(page.locator(".effects")).to_contain_text("They are for 2025-11, 2025-12.")


@pytest.fixture
def failing():
    app = App()

    @app.job("export", retry=Retry(attempts=3))
    def export(ctx, payload: str):
        raise ValueError(f"Try {ctx.attempt} went wrong")

    with Harness(app) as harness:
        export.enqueue("x" * 1_000_000, key="a  b")
        export.enqueue("", key=" ")
        harness.drain()
        yield harness


def test_attempts_show_their_errors_and_who_retried(failing, open_page):
    for name, key in [("another operator", " "), ("the night shift", "a  b")]:
        failing.advance(hours=1)
        repairs.retry(failing.app, Selection("export", key=key), by=controls.actor(name))
    failing.drain()
    page = open_page(failing.app, "/items/1")
    lines = page.locator("summary code, .divider").all_inner_texts()
    assert lines[:3] == lines[4:] == [f"ValueError: Try {number} went wrong" for number in (3, 2, 1)]
    assert lines[3].startswith("Retried by the night shift")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the payload").click()
    assert json.loads(download.value.path().read_text()) == "x" * 1_000_000


def test_spaces_in_keys_show(failing, open_page):
    page = open_page(failing.app, "/jobs/export/items")
    expect(page.locator("tbody th")).to_have_text(["␣", "a␣␣b"])
    page.get_by_role("link", name="␣", exact=True).click()
    page.get_by_role("link", name="History of this key").click()
    assert rows(page)[0].startswith("enqueued dead")


def test_pages_go_back_and_say_where_they_are(open_page):
    with shop(customers=60) as harness:
        page, seen = open_page(harness.app, "/jobs/invoices/items?period=2026-08"), []
        for button, first in [("Next", 1), ("Next", 26), ("Previous", 51), ("Previous", 26), ("Next", 1)]:
            expect(page.locator(".pager")).to_contain_text(f"Items {first} to")
            seen.append(page.locator("tbody th").all_inner_texts())
            page.get_by_label("Pages").get_by_role("link", name=button).click()
        assert seen[:2] == seen[:2:-1] and len({*seen[0], *seen[1], *seen[2]}) == 60


@pytest.fixture
def tenants():
    app = App()
    provider = app.limit("provider", rate="20/s", concurrency=5)

    @app.job("n" * 100, limit=provider, schedule="*/5 * * * *", catch_up="none")
    def held(ctx):
        raise Unavailable("The provider answers 503")

    report = app.job("report", per_group=1)(lambda ctx, payload: None)
    with Harness(app, now="2026-03-10T12:00") as harness:
        with harness.engine.begin() as connection:
            connection.exec_driver_sql("INSERT INTO cronfan_inbox (job, item_key) VALUES ('reprot', '<b>'), ('', 'x')")
        harness.advance(hours=1, outage=True)
        harness.advance(hours=1)
        report.set_schedule("tenant-a", "0 6 * * *", timezone="Asia/Tokyo")
        report.enqueue_many(Item("k" * 250 + str(number), group="large" if number else "small") for number in range(9))
        yield harness


def test_limits_holds_groups_schedules_and_rejected_input(tenants, open_page):
    page = open_page(tenants.app, "/limits")
    expect(page.locator(".problem")).to_contain_text("The provider answers 503")
    assert rows(page)[0].endswith("20/s 0 of 5 1")
    act(page, "Lift the hold", "Resume")
    expect(page.get_by_text("No job is held")).to_be_visible()

    page.get_by_role("link", name="Groups").click()
    expect(page.locator("tbody th")).to_have_text(["large", "small"])
    page.get_by_role("link", name="small").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Schedules").click()
    expect(page.locator("tbody tr")).to_contain_text("Asia/Tokyo")

    page.get_by_role("link", name="Inbox").click()
    expect(page.locator("article").last).to_contain_text("key <b>")
    act(page, "Discard", "Discard 1 rejected row")
    act(page, "Retry all", "Retry 1 rejected row")
    expect(page.get_by_text("Nothing was rejected")).to_be_visible()


@pytest.mark.parametrize("width", [360, 1280])
def test_every_page_fits_and_periods_can_be_tapped(tenants, open_page, width):
    controls.pause(tenants.app, "n" * 100)
    page, job = open_page(tenants.app, viewport={"width": width, "height": 700}), f"/jobs/{'n' * 100}"
    assert min(cell.bounding_box()["width"] for cell in page.locator("a.cell").all()) >= (24 if width == 360 else 18)
    page.locator("a.cell.skipped").first.click()
    expect(page.locator("main")).to_contain_text("It was missed, and catch_up gave it up")
    assert all(cell.bounding_box()["height"] < 30 for cell in page.locator("tbody .whole").all())
    paths = ["/", "/limits", "/groups", "/schedules", "/inbox", "/audit", "/dead", "/jobs/report/items", "/items/3"]
    run = f"{job}/run?period={tenants.runs('n' * 100)[0].period}"
    for path in (*paths, job, run, f"{job}/resume", f"{job}/start", f"/search?key={'k' * 250}1"):
        assert page.goto(path).status == 200
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
