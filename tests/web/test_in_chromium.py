import json
import os
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from cronfan import App, Item, Reject
from cronfan.admin import controls
from cronfan_tools.testing import Harness
from tests.support.system import ROOT
from tests.web.conftest import act

BILLING = """
class CardDeclined(Exception):
    pass

@app.job("invoices", retry=Retry(attempts=3, delay=0.05))
def bill(ctx, customer: dict):
    note("call", key=ctx.key)
    if customer["id"] in {failing} and not flag("fixed"):
        raise CardDeclined("the card has expired")

@bill.items
def customers(scan):
    return (Item(number, {{"id": number, "plan": "team"}}) for number in range(4700, 4720))
"""
HOSTILE = "\"'><img src=x onerror=alert(1)>[bold]{{7*7}}\x1b[31m\u202e/?&#%41"
SHOWN = HOSTILE.replace("\x1b", r"\x1b").replace("\u202e", r"\u202e")


def fail_a_run(system, failing):
    system.deploy(BILLING.format(failing=failing))["invoices"].run("2026-08")
    system.start("scheduler")
    system.start("worker")
    system.wait_for(lambda: [run.state for run in system.runs("invoices")] == ["failed"], 180, every=0.3)


@pytest.mark.parametrize("setup", ["sqlite", "postgres+rabbitmq"])
def test_find_a_dead_item_retry_its_group_and_see_the_run_turn_green(new_system, serve, new_page, setup):
    system = new_system(setup, lease_seconds=None)
    fail_a_run(system, [4711, 4712])
    url, page = serve(system.app, token="sesame"), new_page()
    page.goto(url)
    page.get_by_label("Your name").fill("on call")
    page.get_by_label("Token").fill("sesame")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="2026-08: failed")).to_be_visible()
    page.wait_for_load_state()

    page.keyboard.press("/")
    page.keyboard.type("4711")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="invoices, 2026-08: dead").click()
    expect(page.locator("details[open] > pre")).to_contain_text('raise CardDeclined("the card has expired")')
    expect(page.locator("details.attempt")).to_have_count(3)

    # Held back, so that the run ends while its page is open.
    controls.pause(system.app, "invoices")
    system.set_flag("fixed")
    page.get_by_role("link", name="Error groups").click()
    act(page, "Retry 2 items", "Retry 2 dead items")
    expect(page.get_by_text("Queued 2 items again.")).to_be_visible()
    page.goto(url)
    page.get_by_role("link", name="2026-08: running").click()
    expect(page.locator("#state")).to_have_text("running")
    controls.resume(system.app, "invoices")

    expect(page.locator("#state")).to_have_text("succeeded")
    expect(page.locator("#state .badge")).to_have_css("color", "rgb(23, 113, 63)")
    expect(page.get_by_text("20 of 20 done")).to_be_visible()
    assert system.count("invoices", "done") == 20

    page.get_by_role("link", name="Redo…", exact=True).first.click()
    expect(page.get_by_role("button", name="Redo 20 items")).to_have_count(0)
    page.get_by_role("link", name="Read the payloads again").click()
    page.get_by_role("button", name="Redo 20 items", exact=True).click()
    system.wait_for(lambda: len(system.notes("call")) == 18 + 2 * 4 + 20, every=0.3)
    page.get_by_role("link", name="invoices").first.click()
    expect(page.get_by_role("img", name="Last hour: 40 done, 6 failed")).to_be_visible()
    expect(page.get_by_role("img", name="Last day: 40 done, 6 failed")).to_be_visible()
    page.locator("main").get_by_role("link", name="Audit").click()
    expect(page.locator("tbody tr").first).to_contain_text("on call (web) redo")


@pytest.fixture
def hostile():
    app = App()

    @app.job("mail")
    def mail(ctx, payload: dict):
        raise Reject(f"{HOSTILE}\r\nsecond\nthird")

    mail.items(lambda scan: [Item(HOSTILE, {"name": HOSTILE, "url": "amqp://user:hunter2@broker"})])
    with Harness(app) as harness:
        harness.run("mail", HOSTILE)
        yield harness


def test_users_text_stays_text_on_a_phone(hostile, serve, new_page):
    url, page, requests = serve(hostile.app, "sesame"), new_page(viewport={"width": 360, "height": 700}), []
    page.on("request", lambda request: requests.append(request.url))

    def check():
        page.wait_for_load_state()
        assert SHOWN in page.locator("main").text_content()
        assert page.locator("main img").count() == 0
        assert not any(hidden in page.content() for hidden in ("\x1b", "\u202e", "hunter2"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.goto(f"{url}sign-in?token=sesame")
    page.get_by_role("link", name=f"{SHOWN}: failed").click()
    check()
    for link in ("tbody th a", "text=History of this key", "text=Dead items", "article >> text=items >> nth=0"):
        page.locator(link).click()
        check()
    for path in ("jobs/mail", "audit", "jobs/mail/retry?like=1", "jobs/mail/cancel?item=1"):
        page.goto(url + path)
        check()
    assert all(request.startswith(url) for request in requests)


def test_a_group_with_any_text_is_retried_without_javascript(hostile, open_page):
    page = open_page(hostile.app, java_script_enabled=False)
    response = page.goto("/dead")
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    page.get_by_role("link", name="Cancel…").click()
    expect(page.get_by_role("heading", name="Cancel 1 item?")).to_be_visible()
    page.get_by_role("link", name="Go back").click()
    act(page, "Retry 1 item", "Retry 1 dead item")
    expect(page.get_by_text("Nothing is dead")).to_be_visible()
    assert [item.state for item in hostile.items("mail")] == ["queued"]


def test_a_dead_item_is_read_in_the_management_ui(new_system, shared_server, new_page):
    """With CRONFAN_TEST_PICTURES set, it also renews the picture in the docs."""
    system, rabbit = new_system("sqlite+rabbitmq", lease_seconds=None), shared_server("rabbitmq")
    fail_a_run(system, [4711])
    vhost = urlsplit(system.settings["broker_url"]).path[1:]

    def letters():
        peek = {"count": 5, "ackmode": "ack_requeue_true", "encoding": "auto"}
        return rabbit.api("POST", f"queues/{vhost}/cronfan.dead/get", peek)

    system.wait_for(letters, every=0.5)
    page = new_page(viewport={"width": 1100, "height": 900})
    page.goto(f"{rabbit.management_url}/#/queues/{vhost}/cronfan.dead")
    page.locator("[name=username]").fill(rabbit.user)
    page.locator("[name=password]").fill(rabbit.password)
    page.get_by_role("button", name="Login").click()
    page.get_by_role("heading", name="Get messages").click()
    page.get_by_role("button", name="Get Message(s)").click()
    letter = json.loads(page.locator(".msg-payload").text_content())
    assert (letter["key"], letter["attempts"], letter["payload"]["id"]) == ("4711", 3, 4711)
    assert letter["error"] == "CardDeclined: the card has expired" and "in bill" in letter["traceback"]
    assert letter["retry"] == "cronfan retry invoices --period 2026-08 --key 4711"
    if os.environ.get("CRONFAN_TEST_PICTURES"):
        take_picture(page)

    system.set_flag("fixed")
    assert system.command(*letter["retry"].split()[1:]).returncode == 0
    system.wait_for(lambda: system.runs("invoices")[0].state == "succeeded", every=0.3)
    system.wait_for(lambda: not letters(), 120, every=1)
    assert sum(note["key"] == "4711" for note in system.notes("call")) == 4


def take_picture(page):
    """It ends above the traceback, which names the folders of this machine."""
    page.set_viewport_size({"width": 1100, "height": 2600})
    above_traceback = """payload => {
        const range = document.createRange();
        range.selectNode([...payload.childNodes].find(line => line.textContent.includes('"traceback"')));
        return range.getBoundingClientRect().top;
    }"""
    top = page.get_by_role("heading", name="Get messages").bounding_box()["y"] - 8
    height = page.locator(".msg-payload").evaluate(above_traceback) - top
    page.screenshot(path=ROOT / "docs/images/dead-letter.png", clip={"x": 0, "y": top, "width": 760, "height": height})
