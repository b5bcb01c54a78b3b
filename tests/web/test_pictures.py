"""A year of month ends by real services. With CRONFAN_TEST_PICTURES set, this renews the pictures in the docs."""

import os

import pytest
from playwright.sync_api import expect

from tests.support.system import ROOT

SHOP = """
from zoneinfo import ZoneInfo

NOW = datetime.now(UTC)
PRAGUE = {"timezone": "Europe/Prague", "catch_up": "all"}
MONTHLY = {"schedule": "0 2 1 * *", "covers": "previous_month", **PRAGUE}

def work(ctx):
    pass

@app.job("bill", start=NOW - timedelta(days=335), **MONTHLY)
def bill(ctx):
    pass

bill.items(lambda scan: map(Item, range(4700, 4825)))
app.job("pdf", each=bill)(work)

@app.job("mail", each="pdf", retry=Retry(attempts=2, delay=0.1))
def mail(ctx):
    if ctx.key in ("4711", "4790") and ctx.period.key == last_month():
        raise ConnectionRefusedError("the mail relay smtp-eu refused the connection")

def last_month():
    first = (NOW.astimezone(ZoneInfo("Europe/Prague")) - timedelta(hours=2)).replace(day=1)
    return f"{first - timedelta(days=1):%Y-%m}"

app.job("summary", after=mail)(work)
app.job("daily-report", schedule="0 6 * * *", covers="previous_day", start=NOW - timedelta(days=18), **PRAGUE)(work)
app.job("expire-carts", schedule="*/30 * * * *", catch_up="latest", start=NOW - timedelta(hours=3))(work)
"""


def month_end(system, more=""):
    jobs = system.deploy(SHOP + more)
    system.start("scheduler"), system.start("worker")
    system.wait_for(lambda: "mail: failed_run" in system.problems(), 120, every=0.5)
    system.wait_for(lambda: not any(job.queued or job.running for job in system.status().jobs), every=0.5)
    return jobs


def take(page, name, last):
    if os.environ.get("CRONFAN_TEST_PICTURES"):
        box = page.locator(last).first.bounding_box()
        clip = {"x": 0, "y": 0, "width": 1200, "height": box["y"] + box["height"] + 14}
        page.screenshot(path=ROOT / f"docs/images/{name}.png", clip=clip, full_page=True)


@pytest.mark.long
def test_two_mails_that_failed_are_found_from_the_overview_and_by_their_key(new_system, open_page):
    month_end(system := new_system("postgres", migrated=True, lease_seconds=None))
    page = open_page(system.app, viewport={"width": 1200, "height": 900})
    expect(page.locator(".incident")).to_contain_text(["ConnectionRefusedError"])
    expect(page.locator(".incident summary")).to_contain_text("Holds up summary")
    take(page, "dashboard", ".legend")
    page.goto("/search?key=4711&periods=3")
    expect(page.locator(".grid tbody tr").first.locator(".badge")).to_have_text(["done", "done", "dead"])
    take(page, "key", ".card:has(.grid)")
