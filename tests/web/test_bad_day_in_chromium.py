"""What an operator does with the dashboard in an incident."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from cronfan import App, Item, Reject
from cronfan.admin.status import status
from cronfan_tools.testing import Harness
from tests.web.bad_day import bad_day, nothing
from tests.web.conftest import act

MARCH = "/jobs/invoices/items?period=2026-03"


@pytest.fixture(scope="module")
def company():
    """For tests that change nothing."""
    with bad_day(reports=30, tenants=30) as cronfan:
        yield cronfan


@pytest.fixture(scope="module")
def finance():
    """Each test changes other items."""
    with bad_day() as cronfan:
        yield cronfan


def column(page, number=1):
    return page.locator(f"main table >> nth=0 >> tbody tr > :nth-child({number})")


def find(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def test_the_overview_has_one_entry_per_cause_with_its_error_and_keeps_the_jobs_in_sight(company, open_page):
    page = open_page(company.app, viewport={"width": 1280, "height": 800}, permissions=["clipboard-read"])
    assert sum(len(job.problems) for job in status(company.app).jobs) >= 10
    expect(page.locator(".incident .gist")).to_have_text(
        [
            re.compile(r"import: failed run\.\s+Reject: The supplier's file has no header"),
            re.compile(r"invoices: failed run\.\s+KeyError: 'XK'"),
            re.compile(r"charge: held\..*The bank answers 503", re.DOTALL),
            re.compile(r"export: dead items\.\s+Reject: The bucket"),
            re.compile("Rejected input"),
        ]
    )
    invoices = page.locator(".incident").nth(1)
    expect(invoices.locator("summary")).to_contain_text("Holds up mail, pdf, summary")
    expect(column(page).nth(1)).to_be_in_viewport()
    expect(page.locator(".fix:visible")).to_have_count(0)
    invoices.locator("summary").click()
    invoices.get_by_role("button", name="Copy").first.click()
    assert page.evaluate("navigator.clipboard.readText()") == "cronfan retry invoices --period 2026-03"

    page = open_page(company.app, viewport={"width": 390, "height": 844})
    for path in ("/", "/running", "/next", "/audit", "/search?key=47", MARCH, "/jobs/pdf", "/jobs/pdf/pipeline"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path


def test_ticked_items_and_pasted_keys_are_all_that_an_action_reaches(finance, open_page):
    def queued():
        return sorted((item.period, item.key) for item in finance.items("invoices", state="queued"))

    page = open_page(finance.app, MARCH)
    page.get_by_role("button", name="Redo…").click()
    expect(page.get_by_role("status")).to_contain_text("Tick some items first")
    page.get_by_text("Paste keys").click()
    page.get_by_label("One key a line").fill("\r\n".join(f" {key} " for key in [*range(4720, 4740), 4711, "n/a"]))
    page.get_by_role("button", name="Redo…").click()
    expect(page.locator(".effects")).to_contain_text("Left out, with no done item: 4711, n/a.")
    page.get_by_role("button", name="Redo 20 items").click()
    expect(page.get_by_role("status")).to_contain_text("Queued 20 items")
    assert queued() == [("2026-03", str(key)) for key in range(4720, 4740)]

    page.goto(f"{MARCH}&state=queued")
    page.get_by_label("Tick all").check()
    page.get_by_label("Tick 4720").uncheck()
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Yes, cancel").click()
    expect(column(page)).to_have_text(["4720"])

    # The list has this key in three periods, and the tick means one.
    page.goto("/jobs/invoices/items?key=4701")
    page.get_by_label("Tick 4701").nth(1).check()
    page.get_by_role("button", name="Redo…").click()
    page.get_by_role("button", name="Redo 1 item").click()
    expect(page.get_by_role("status")).to_contain_text("Queued 1 item")
    assert queued() == [("2026-02", "4701"), ("2026-03", "4720")]


@pytest.mark.long
def test_a_handler_that_does_not_stop_shows_who_asked_and_its_process_can_be_ended(new_system, open_page):
    system = new_system("sqlite", migrated=True, lease_seconds=None)
    jobs = system.deploy("app.job('sleeps')(lambda ctx: (note('began'), time.sleep(600)))")
    item = jobs["sleeps"].enqueue(key="stubborn")
    worker = system.start("worker")
    (began,) = system.wait_for(lambda: system.notes("began"))
    page = open_page(system.app)
    page.locator(".figures a[href='/running']").click()
    expect(column(page, 4)).to_contain_text(f":{began['pid']}")
    page.get_by_role("link", name="stubborn").click()
    act(page, "Stop", "Yes, stop")
    expect(page.locator(".problem")).to_contain_text(re.compile(r"Asked to stop by web, (just now|.* ago)"))
    system.wait_for(lambda: "told to stop" in worker.log)
    assert jobs["sleeps"].get(id=item.id).state == "running"
    act(page, "End its process", "Yes, end it")
    expect(page.locator("#state")).to_have_text("cancelled")
    assert began["pid"] not in [child.pid for child in worker.children()]
    expect(page.locator(".timeline")).to_contain_text(f":{began['pid']}")
    assert len(system.notes("began")) == 1


@pytest.mark.long
def test_every_list_has_a_filter_and_a_job_names_its_schedules(company, open_page):
    page = open_page(company.app, "/jobs/digest")
    page.get_by_role("link", name="30 run-time schedules").click()
    page.get_by_label("Part of a name").fill("ANT-029")
    page.keyboard.press("Enter")
    expect(column(page)).to_have_text(["tenant-029"])
    for path in ("/", "/running", "/next", "/dead", "/limits", "/groups", "/inbox", "/audit", MARCH):
        page.goto(path)
        expect(page.get_by_role("button", name="Filter")).to_be_visible()
    for text, rows in [("ROW-KEY", 1), ("other", 0)]:
        page.goto(f"/inbox?name={text}")
        expect(page.locator("article")).to_have_count(rows)


@pytest.mark.long
def test_columns_sort_and_the_next_hour_is_one_page(company, open_page):
    page = open_page(company.app)
    headings = page.locator("thead").first
    for heading, first in [("Next", "report-028"), ("Dead", "export"), ("Job", "charge"), ("Job", "summary")]:
        headings.get_by_role("link", name=heading).click()
        expect(column(page).first).to_contain_text(first)
    page.get_by_label("Main").get_by_role("link", name="Next").click()
    expect(column(page)).to_have_text(["digest", "report-028", "report-029"])
    expect(column(page, 2).first).to_have_text("tenant-007")


@pytest.mark.long
def test_running_items_are_one_list_oldest_first_with_their_worker(open_page):
    app = App()
    jobs = [app.job(name)(nothing) for name in ("b", "a")]
    with Harness(app) as cronfan:
        for key, job in enumerate([*jobs, *jobs]):
            job.enqueue(key=key)
            cronfan._store.claim(job, 1, None)
            cronfan.advance(minutes=1, outage=True)
        page = open_page(app)
        page.locator(".figures").get_by_role("link", name="4").click()
        expect(column(page, 2)).to_have_text(["b", "a", "b", "a"])
        expect(column(page, 5)).to_have_text(["4 min", "3 min", "2 min", "1 min"])
        expect(column(page, 4)).to_have_text([re.compile(r":\d+$")] * 4)


@pytest.mark.long
def test_the_search_finds_jobs_groups_schedules_and_the_start_of_a_key(company, open_page):
    page = open_page(company.app)
    for text, link, heading in [
        ("INVOI", "invoices", "invoices"),
        ("acme", "acme-gmbh in digest", "Items"),
        ("tenant-02", "tenant-021 of digest", "Run-time schedules"),
        ("481", "4817", "Key 4817"),
    ]:
        find(page, text)
        page.locator(".found").get_by_role("link", name=link, exact=True).click()
        expect(page.locator("h1")).to_have_text(heading)


@pytest.mark.long
def test_the_audit_trail_names_and_links_the_item_and_the_items_timeline_has_the_entry(finance, open_page):
    (item,) = finance.items("invoices", period="2026-01", key="4703")
    finance.app.jobs["export"].pause(by="night shift")
    page = open_page(finance.app, f"/items/{item.id}")
    expect(page.locator(".timeline p")).to_have_text(
        ["Stored in its run", re.compile(r"Attempt 1 began on .*:\d+"), re.compile("Done .* after its claim")]
    )
    act(page, "Redo", "Redo 1 item")
    expect(page.locator(".timeline p").last).to_have_text("Redone by web (web)")

    page.goto("/audit")
    page.get_by_label("Action").select_option("redo")
    page.get_by_label("From").fill("2026-04-01")
    page.get_by_label("To (UTC)").fill("2026-04-01")
    page.get_by_role("button", name="Filter").click()
    expect(column(page, 5).first).to_have_text("2026-01")
    expect(column(page, 3).filter(has_not_text="redo")).to_have_count(0)
    page.get_by_role("link", name="4703").click()
    expect(page).to_have_url(re.compile(f"/items/{item.id}$"))
    for query, actions in [("name=NIGHT", ["pause"]), ("to=2026-03-31", []), ("from=2026-04-02", [])]:
        page.goto(f"/audit?{query}")
        expect(column(page, 3)).to_have_text(actions)
    assert page.goto("/audit?to=9999-12-31").status == 400


@pytest.mark.long
def test_a_pipeline_shows_its_periods_by_stages(company, open_page):
    page = open_page(company.app, "/jobs/pdf")
    page.get_by_role("link", name="Pipeline").click()
    expect(page.locator("thead th")).to_have_text(["Period", "invoices", "pdf", "mail", "summary"])
    expect(column(page)).to_have_text(["2026-03", "2026-02", "2026-01"])
    expect(column(page, 2)).to_contain_text(["122 done, 3 dead", "5 done", "5 done"])
    expect(column(page, 5)).to_contain_text(["Waits for mail", "succeeded", "succeeded"])


def test_a_jobs_page_has_only_the_problems_that_concern_it(company, open_page):
    page = open_page(company.app, "/jobs/digest")
    expect(page.locator(".problem")).to_have_count(0)
    page.goto("/jobs/export")
    expect(page.locator(".gist strong")).to_have_text(["export: dead items.", "Rejected input."])
    page.goto("/jobs/mail")
    expect(page.locator(".gist strong")).to_have_text(["invoices: failed run."])


@pytest.mark.long
def test_a_runs_time_leaves_out_the_wait_for_its_repair_and_charts_have_a_scale(open_page):
    app, failing = App(), {"1"}

    @app.job("bill")
    def bill(ctx):
        cronfan.now += timedelta(seconds=10)
        if ctx.key in failing:
            raise Reject("no address")

    bill.items(lambda scan: map(Item, range(3)))
    with Harness(app) as cronfan:
        cronfan.run(bill, "march")
        cronfan.advance(minutes=2)
        failing.clear()
        bill.retry("march")
        cronfan.drain()
        page = open_page(app, "/jobs/bill")
        expect(column(page, 7)).to_have_text(["40 s"])
        expect(page.locator(".scale").last).to_have_text("40 s")


def test_a_traceback_begins_with_the_users_frames(company, open_page):
    (item,) = company.items("invoices", period="2026-03", key="4711")
    page = open_page(company.app, f"/items/{item.id}")
    assert re.findall(r", in (\w+)", page.locator(".attempt > pre").inner_text()) == ["invoices", "tax_rate"]
    page.get_by_text("With cronfan's own frames").click()
    expect(page.locator(".whole-traceback pre")).to_contain_text("cronfan_worker")
    page.goto("/jobs/import/run?period=april")
    assert re.findall(r", in (\w+)", page.locator("pre").first.inner_text()) == ["files"]


@pytest.mark.long
def test_pages_and_previews_speak_in_plain_sentences(company, open_page):
    page = open_page(company.app)
    for path in ("/", "/limits", "/inbox", "/jobs/mail", "/jobs/mail/run?period=2026-03"):
        page.goto(path)
        words = " ".join(page.locator("main").text_content().split())
        assert not re.search(r"[Ss]ince [\w ]+ ago|that of \w+ did|\d ?row\b(?! of)", words), path
    page.goto("/jobs/invoices/rescan?period=2026-02")
    expect(page.locator(".effects li")).to_have_text(
        [re.compile("Keys that the run lacks"), re.compile("summary: its run"), "What is new goes on to pdf, mail."]
    )
    page.goto("/inbox/discard")
    expect(page.locator(".effects li").first).to_contain_text("Row 1, for the job export and the key row-key")
