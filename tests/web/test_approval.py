"""What an approver sees: in Python, the command, the API and a browser."""

import json
from decimal import Decimal

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel

from cronfan import App, Item, Private, Reject
from cronfan.admin import approving
from cronfan.model.totals import Total
from cronfan_tools.cli.review_view import show_review
from cronfan_tools.testing import Harness
from cronfan_tools.web import create_app
from tests.web.conftest import Visitor, text_of, visitor_of


class Line(BaseModel):
    units: int


class Billed(BaseModel):
    net: Decimal
    lines: list[Line]
    postcode: str
    paid: bool
    salary: Private[int]


@pytest.fixture
def month():
    """February's canary has billed ten times January's price. Customer 4 is new, and 5 has no card."""
    app, prices = App(), {"2026-01": Decimal("0.10"), "2026-02": Decimal("1.00")}

    @app.job("bill", schedule="0 2 1 * *", covers="previous_month", catch_up="all", canary=5, approve=True, result=True)
    def bill(ctx, key: int) -> Billed:
        if key == 5:
            raise Reject("<b>no card</b> \x1b[31m")
        lines = [Line(units=key), Line(units=1)]
        return Billed(net=prices[ctx.period.key] * key, lines=lines, postcode="10115", paid=True, salary=98_765)

    @bill.items
    def customers(scan):
        return (Item(key, key) for key in range(1, 4 if scan.period.key == "2026-01" else 9))

    app.job("mail", each=bill)(lambda ctx: None)
    with Harness(app, now="2026-03-10") as harness:
        harness.run(bill, "2026-01")
        bill.approve()
        harness.run(bill, "2026-02")
        harness.prices = prices
        yield harness


def test_numeric_fields_are_totalled_beside_those_of_the_same_keys_and_private_ones_are_not(month):
    found = month.app.jobs["bill"].approve(dry_run=True)
    ((bill, mail),) = [review.stages for review in found.reviews]
    assert bill.totals == [Total("net", 10, 6, 0.6), Total("lines[].units", 14, 9, 9)]
    assert (bill.previous_period, bill.totalled, bill.compared) == ("2026-01", 4, 3)
    assert [(each.key, each.previous and each.previous["net"]) for each in bill.results][2:] == [
        ("3", "0.30"),
        ("4", None),
    ]
    assert [each.count for each in bill.errors] == [1] and (bill.counts.dead, mail.counts.done) == (1, 4)
    assert "98765" not in repr(found)
    month.drain()
    assert month.runs("bill")[0].counts.total == 5, "a dry run approves nothing"


def test_the_command_shows_the_figures_and_no_escape(month, capsys):
    show_review(approving.preview(month.app, "bill").reviews[0])
    shown = capsys.readouterr().out
    assert "net 10.00 6.00 0.60 10.0 times" in " ".join(shown.split()) and "no card" in shown
    assert "\x1b[31m" not in shown and "98765" not in shown


def test_the_api_gives_the_totals_digit_for_digit(month):
    client = Visitor(create_app(month.app, token="sesame"), headers={"Authorization": "Bearer sesame"})
    answer = client.post("/api/v1/jobs/bill/approve", json={"period": "2026-02", "dry_run": True})
    totals = json.loads(answer.text, parse_float=str)["reviews"][0]["stages"][0]["totals"]
    assert totals[0] == {"field": "net", "total": "10.00", "comparable": "6.00", "previous": "0.60"}
    assert client.post("/api/v1/jobs/bill/approve", json={}).json() == {"periods": ["2026-02"], "items": 0}


def test_a_period_that_does_not_wait_has_no_button(month):
    assert "There is nothing to do" in text_of(visitor_of(month.app).get("/jobs/bill/approve?period=2026-01"))


def test_a_click_approves_only_the_totals_that_were_shown(month, open_page):
    page = open_page(month.app, "/jobs/bill/approve?period=2026-02")
    expect(page.locator(".totals tbody tr").first).to_contain_text("10.0 times")
    expect(page.get_by_role("link", name="<b>no card</b>")).to_be_visible()
    assert "98765" not in page.content()

    month.prices["2026-02"] = Decimal("0.11")
    month.app.jobs["bill"].redo("2026-02", followers="all")
    month.drain()
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.get_by_role("status").first).to_contain_text("this has changed")
    expect(page.locator(".totals tbody tr").first).to_contain_text("+10.0%")
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.get_by_role("status").first).to_contain_text("Approved")
    month.drain()
    assert month.runs("bill")[0].counts.done == 7
