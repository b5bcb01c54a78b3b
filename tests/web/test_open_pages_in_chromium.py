"""A page that is left open, while the data, the session or the database changes under it."""

from playwright.sync_api import expect

from cronfan import App
from cronfan.admin import controls, repairs
from cronfan.admin.reports import Selection
from cronfan_tools.testing import Harness
from tests.web.month_end import month_end

FEBRUARY = "/jobs/bill/run?period=2026-02"


def test_a_selection_and_the_pointer_freeze_nothing(open_page):
    with month_end([("bill", "4711")]) as harness:
        repairs.retry(harness.app, Selection("bill"))
        page = open_page(harness.app, FEBRUARY)
        expect(page.locator("#state")).to_have_text("running")
        page.locator("h1").select_text()
        page.get_by_role("link", name="Cancel run…").hover()
        harness.drain()
        expect(page.locator("#state")).to_have_text("failed")
        assert page.evaluate("getSelection().toString()").strip() == "2026-02"


def test_an_open_attempt_and_the_focus_stay(open_page):
    with month_end([("bill", str(key)) for key in range(4711, 4714)]) as harness:
        page = open_page(harness.app, FEBRUARY)
        page.get_by_role("link", name="4712").focus()
        for key, dead in [("4713", "2"), ("4712", "1")]:
            repairs.cancel(harness.app, Selection("bill", "2026-02", key))
            expect(page.locator(".figures .bad")).to_have_text(dead)
            expect(page.locator(":focus")).to_have_text("4712")
        page.locator("h1").click()
        expect(page.locator("tbody th")).to_have_text(["4711"])

        page.get_by_role("link", name="4711").click()
        first = page.locator("details[open]").get_attribute("id")
        harness.advance(hours=1)
        repairs.retry(harness.app, Selection("bill"))
        harness.drain()
        expect(page.locator("details.attempt")).to_have_count(2)
        assert page.locator("details.attempt").last.evaluate("each => [each.id, each.open]") == [first, True]


def sign_in(page, name):
    page.get_by_label("Your name").fill(name)
    page.get_by_label("Token").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name=f"Sign out ({name})")).to_be_visible()


def test_sessions(serve, new_page):
    with month_end() as harness:
        first, second, page = serve(harness.app, "sesame"), serve(harness.app, "sesame"), new_page()
        for url, name in [(first, "early shift"), (second, "late shift")]:
            page.goto(f"{url}sign-in")
            sign_in(page, name)
            assert page.url == url
        cookies, other_tab = page.context.cookies(), page.context.new_page()
        other_tab.goto(f"{second}jobs/bill/pause")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.context.add_cookies(cookies)
        assert (page.goto(second).status, page.goto(first).status) == (401, 200)

        other_tab.get_by_role("button", name="Pause", exact=True).click()
        expect(other_tab.get_by_text("Your session had ended, so nothing was changed")).to_be_visible()
        sign_in(other_tab, "late shift")
        other_tab.get_by_role("button", name="Pause", exact=True).click()
        expect(other_tab.get_by_text("Paused. Items")).to_be_visible()
        assert [(entry.actor, entry.action) for entry in harness.audit()] == [("late shift", "pause")]


def test_a_page_says_that_the_database_is_away_and_comes_back(tmp_path, open_page):
    folder, writer = tmp_path / "data", App()
    folder.mkdir()
    writer.job("export")(lambda ctx: None)
    with Harness(writer, f"sqlite:///{folder}/jobs.db"):
        controls.pause(writer, "export")
    reader = App(database_url=f"sqlite:///{folder}/jobs.db")
    page = open_page(reader)
    expect(page.get_by_role("heading", name="Jobs")).to_be_visible()
    folder.rename(tmp_path / "away")
    expect(page.get_by_role("heading", name="The data is out of reach")).to_be_visible()
    expect(page.locator(".error")).to_contain_text("jobs.db")
    (tmp_path / "away").rename(folder)
    expect(page.get_by_text("It is paused")).to_be_visible()
    reader.database.close()
