"""An action does what its preview said, once, and brings the reader back to where they were."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from cronfan import App, Item, Reject
from cronfan.admin import controls, repairs
from cronfan.admin.reports import Selection
from cronfan_tools.testing import Harness
from tests.support.waiting import wait_for
from tests.web.conftest import act, visitor_of
from tests.web.month_end import month_end

FEBRUARY = "/jobs/bill/run?period=2026-02"


@pytest.fixture
def exports():
    """An enqueued job with 60 items dead of one cause, and 30 causes with one item each."""
    app = App()

    @app.job("export")
    def export(ctx):
        number = int(ctx.key)
        raise Reject(f"No tax rate for customer {number // 2}" if number < 60 else f"Lost {'x' * (number - 59)}")

    with Harness(app) as harness:
        export.enqueue_many(map(Item, range(90)))
        harness.drain()
        yield harness


def count(harness, job, state):
    return len(harness.items(job, state=state))


def test_one_cause_is_one_group_and_text_picks_across_groups(exports, open_page):
    page = open_page(exports.app, "/dead")
    expect(page.locator("article").first).to_contain_text("60dead Reject: No tax rate for customer …")
    act(page, "Retry 60 items", "Retry 60 dead items")
    assert count(exports, "export", "queued") == 60
    assert exports.audit()[0].filters["like"] == "Reject: No tax rate for customer …"

    page.get_by_label("Text in the error").fill("LOST " + "x" * 28)
    page.keyboard.press("Enter")
    expect(page.locator("article")).to_have_count(3)
    act(page, "Retry all that match in export", "Retry 3 dead items")
    expect(page.get_by_text("No dead item matches")).to_be_visible()
    assert count(exports, "export", "queued") == 63


def test_two_clicks_300_ms_apart_reach_one_group(exports, open_page):
    page = open_page(exports.app, "/dead")
    for target in (page.get_by_role("link", name="Retry 60 items"), page.get_by_role("button", name="Retry 60")):
        target.hover()
        for _ in range(2):
            page.mouse.down(), page.mouse.up()
            page.wait_for_timeout(300)
    wait_for(lambda: count(exports, "export", "dead") < 90)
    assert (count(exports, "export", "dead"), len(exports.audit())) == (30, 1)


def test_a_form_acts_once_and_repeats_its_first_answer(open_page):
    with month_end([("bill", "4711")]) as harness:
        page = open_page(harness.app, "/jobs/bill/cancel?period=2026-02")
        action = page.locator("main form").get_attribute("action")
        form = page.locator("main form").evaluate("form => Object.fromEntries(new FormData(form))") | {"confirm": "yes"}
        page.get_by_role("button", name="Yes, cancel").dblclick()
        expect(page.get_by_text("Cancelled 1 item and 1 run.")).to_be_visible()

        repairs.retry(harness.app, Selection("bill", "2026-02"), state="cancelled")
        assert "Cancelled 1 item and 1 run." in page.request.post(action, form=form).text()
        assert [entry.action for entry in harness.audit()] == ["retry", "cancel"]
        assert count(harness, "bill", "queued") == 1


def test_a_form_that_reaches_several_replicas_at_once_acts_once(database_url):
    app, together = App(), threading.Barrier(4)
    app.job("export")(lambda ctx: None)

    def send(visitor):
        together.wait()
        return visitor.submit("/jobs/export/start?period=x&extra=yes", once="a" * 32, confirm="yes").text

    with Harness(app, database_url) as harness, ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(send, [visitor_of(app) for _ in range(4)]))
        assert all("Created the run for x+1." in answer for answer in answers)
        assert len(harness.runs("export")) == 1


def test_what_was_confirmed_is_what_happens_or_it_asks_again(open_page):
    with month_end() as harness:
        page = open_page(harness.app, "/jobs/bill/backfill?from=2025-06-01&to=2025-08-01")
        expect(page.locator("main input:visible")).to_have_count(0)
        page.get_by_role("link", name="Change the dates").click()
        page.get_by_label("Up to").fill("2025-09-01")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Create 3 runs").click()
        expect(page.get_by_text("Created 3 runs.")).to_be_visible()

        controls.pause(harness.app, "bill")
        harness.advance("2026-08-10T12:00")
        page.goto("/jobs/bill/resume")
        page.get_by_role("link", name="Skip all 5 instead").click()
        expect(page.get_by_role("button", name="Resume and skip 5 periods")).to_be_visible()
        harness.advance("2026-10-10T12:00")
        page.get_by_role("button", name="Resume and skip 5 periods").click()
        expect(page.get_by_text("Nothing was done")).to_be_visible()
        assert harness.audit()[0].action == "pause"
        page.get_by_role("button", name="Resume and skip 7 periods").click()
        expect(page.get_by_text("Skipped 7 periods.")).to_be_visible()


def test_a_confirmation_names_every_consequence(open_page):
    with month_end([("bill", "4711")], catch_up="none") as harness:
        page = open_page(harness.app, FEBRUARY)
        page.get_by_role("link", name="Cancel run…").click()
        for words in ("its dead ones too", "still go on to pdf, mail", "skipped by summary"):
            expect(page.locator(".effects")).to_contain_text(words)

        page.goto("/dead")
        page.get_by_role("link", name="Cancel…").click()
        expect(page.locator(".effects")).to_contain_text("can end as succeeded. The period is then started by summary")
        page.get_by_role("button", name="Yes, cancel").click()
        expect(page.get_by_text("Cancelled 1 item.")).to_be_visible()
        harness.drain()
        assert (harness.runs("summary")[0].period, harness.runs("bill")[0].state) == ("2026-02", "succeeded")

        page.go_back()
        expect(page.get_by_text("There is nothing to do.")).to_be_visible()

        controls.pause(harness.app, "bill")
        harness.advance("2026-05-10T12:00")
        page.goto("/jobs/bill/resume")
        expect(page.locator(".effects")).to_contain_text("as the job's catch_up options say: 2026-03 to 2026-04.")


def test_an_action_returns_to_the_page_and_its_filters(exports, open_page):
    page = open_page(exports.app, "/dead?job=export&page=2")
    before = page.url
    act(page, "Retry 1 item", "Retry 1 dead item")
    assert page.url == before
    expect(page.get_by_text("Page 2")).to_be_visible()


def test_a_problem_has_buttons_for_its_remedy(open_page):
    with month_end([("mail", "4711"), ("mail", "4712")]) as harness:
        page = open_page(harness.app)
        expect(page.locator(".problem", has_text="failed run")).to_contain_text("with 2 dead items")
        act(page, "Dismiss", "Dismiss")
        expect(page.locator(".problem", has_text="failed run")).to_have_count(0)
        assert harness.runs("mail")[0].dismissed


def test_redo_shows_each_follower_and_stale_work_is_mended_from_the_first_page(open_page):
    with month_end() as harness:
        page = open_page(harness.app, FEBRUARY)
        page.get_by_role("link", name="Redo…").click()
        expect(page.locator(".effects")).to_contain_text("pdf: 5 items will not be redone")
        page.get_by_role("link", name="Redo pdf too").click()
        expect(page.locator(".effects")).to_contain_text("mail: 5 items will not be redone")
        page.get_by_role("button", name="Redo 5 items").click()
        expect(page.get_by_text("Queued 5 items to be done again.")).to_be_visible()
        harness.drain()

        def generations():
            return [harness.items(job, period="2026-02")[0].generation for job in ("bill", "pdf", "mail")]

        assert generations() == [1, 1, 0]
        page.goto("/")
        page.locator(".problem", has_text="mail: stale").get_by_role("link", name="Redo…").click()
        page.get_by_role("button", name="Redo 5 items").click()
        expect(page.get_by_text("Queued 5 items")).to_be_visible()
        harness.drain()
        assert generations() == [1, 1, 1]


def test_rescan_and_run_now(open_page):
    with month_end() as harness:
        harness.customers.append(5000)
        page = open_page(harness.app, FEBRUARY)
        page.get_by_role("link", name="Rescan…").click()
        expect(page.locator(".effects")).to_contain_text("summary: its run will not be redone")
        page.get_by_role("button", name="Rescan").click()
        expect(page.get_by_text("The source is being read again.")).to_be_visible()
        harness.drain()
        assert [item.state for item in harness.items("mail", key="5000")] == ["done"]

        page.goto("/jobs/bill")
        page.get_by_role("link", name="Run now…").click()
        page.get_by_role("button", name="Preview").click()
        expect(page.get_by_role("heading", name="2026-02 has its run already")).to_be_visible()
        page.get_by_role("link", name="Make an extra run").click()
        expect(page.locator(".effects")).to_contain_text("charge or mail twice")
        page.get_by_role("link", name="Choose another period").click()
        page.get_by_label("Period").fill("March 2026")
        page.keyboard.press("Enter")
        expect(page.locator(".effects")).to_contain_text("the scheduled run will not come")
        page.get_by_role("button", name="Run now").click()
        expect(page.get_by_text("Created the run for 2026-03.")).to_be_visible()
        assert [run.period for run in harness.runs("bill")] == ["2026-03", "2026-02", "2026-01"]


SLOW = """
import asyncio

@app.job("slow")
async def slow(ctx):
    ctx.progress(3, 10)
    await asyncio.sleep(600)
"""


@pytest.mark.parametrize("setup", ["sqlite", "postgres+rabbitmq"])
def test_a_running_item_shows_its_progress_and_is_stopped(new_system, open_page, setup):
    system = new_system(setup, lease_seconds=None)
    system.deploy(SLOW)["slow"].enqueue(key="long")
    system.start("scheduler")
    system.start("worker")
    system.wait_for(lambda: system.count("slow", "running"))
    page = open_page(system.app, "/items/1")
    expect(page.get_by_text("3 of 10")).to_be_visible()
    act(page, "Stop", "Yes, stop")
    expect(page.locator("#state")).to_have_text("cancelled")
