"""Items as CSV, from the command and from the dashboard."""

import csv
import io
import json
import subprocess
import sys
from decimal import Decimal

import pytest
from pydantic import BaseModel

from cronfan import App, Item, Private, Reject
from cronfan_tools import export
from cronfan_tools.testing import Harness
from tests.web.conftest import visitor_of

NAMES = ['Zoë "Z" Müller, 東京', "=HYPERLINK(1)", "+49 30 1", " @SUM(A1)", "-1+2", "two\nlines", "\x1b[2J"]


class Address(BaseModel):
    city: str


class Customer(BaseModel):
    name: str
    iban: Private[str]
    address: Address
    tags: list[str]


class Billed(BaseModel):
    amount: Decimal
    cents: int


@pytest.fixture
def harness(new_database):
    app = App(database_url=new_database("sqlite", migrated=True))

    @app.job("bill", result=True)
    def bill(ctx, customer: Customer) -> Billed:
        if ctx.key == "6":
            raise Reject(f"-{customer.iban} is closed")
        return Billed(amount=Decimal("-19.90"), cents=-1990)

    @bill.items
    def customers(scan):
        for number, name in enumerate(NAMES):
            yield Item(number, Customer(name=name, iban="DE8937040044", address=Address(city="Köln"), tags=["a", "b"]))

    app.job("loose")(lambda ctx, payload: None)
    with Harness(app, app.settings.database_url) as harness:
        harness.run(bill, "march")
        yield harness


def command(harness, *arguments):
    environment = {"CRONFAN_DATABASE_URL": harness.app.settings.database_url, "LC_ALL": "C", "PYTHONUTF8": "0"}
    words = [sys.executable, "-m", "cronfan_tools", *arguments]
    return subprocess.run(words, env=environment, capture_output=True, check=True).stdout


def table(data):
    assert data.startswith('\ufeff"id",'.encode())
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))[::-1]


def test_each_field_has_a_column_and_no_cell_is_a_formula(harness):
    answer = visitor_of(harness.app).get("/jobs/bill/items.csv?period=march")
    rows = table(answer.content)

    assert answer.headers["content-disposition"] == 'attachment; filename="bill.csv"'
    assert [row["payload.name"] for row in rows] == [
        NAMES[0],
        *(f"'{name}" for name in NAMES[1:5]),
        NAMES[5],
        "\\x1b[2J",
    ]
    assert {name: value for name, value in rows[0].items() if "." in name and name != "payload.name"} == {
        "payload.iban": "***",
        "payload.address.city": "Köln",
        "payload.tags": '["a","b"]',
        "result.amount": "-19.90",
        "result.cents": "-1990",
    }
    assert (rows[6]["state"], rows[6]["last_error"], rows[6]["result.cents"]) == ("dead", "Reject: -*** is closed", "")
    assert command(harness, "items", "bill", "--period", "march", "--csv") == answer.content


def test_a_cell_stays_whole_in_a_spreadsheet_that_also_splits_at_semicolons_and_tabs(harness):
    harness.app.jobs["loose"].enqueue({"a": "x;=1+1", "b": "x\t=1+1"})
    assert b',"x;=1+1","x\t=1+1",' in visitor_of(harness.app).get("/jobs/loose/items.csv").content


def test_filters_apply_and_a_wrong_one_is_an_error_page(harness):
    visitor = visitor_of(harness.app)
    assert [row["key"] for row in table(visitor.get("/jobs/bill/items.csv?state=dead").content)] == ["6"]
    assert visitor.get("/jobs/bill/items.csv?period=april").status_code == 400
    assert visitor.get("/jobs/bil/items.csv").status_code == 400


def test_a_field_that_only_older_items_have_is_not_lost(harness, monkeypatch):
    monkeypatch.setattr(export, "_SAMPLE", 1)
    for payload in {"a": 1, "b.c": 2, "b": {"c": 3}}, {"a": 4}:
        harness.app.jobs["loose"].enqueue(payload)
    rows = table(visitor_of(harness.app).get("/jobs/loose/items.csv").content)
    assert [row["payload.a"] for row in rows] == ["1", "4"]
    assert json.loads(rows[0]["other_fields"]) == {"payload[b.c]": 2, "payload.b.c": 3}


def test_reveal_shows_private_fields_and_is_audited(harness):
    rows = table(command(harness, "items", "bill", "--csv", "--reveal", "--state", "done", "--by", "auditor"))
    assert [row["payload.iban"] for row in rows] == ["DE8937040044"] * 6
    entry = harness.audit()[0]
    assert (entry.action, entry.actor, entry.filters, entry.items) == ("reveal", "auditor", {"state": "done"}, 6)
