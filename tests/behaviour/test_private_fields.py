"""Handlers get private values, and whatever operators read has a mask."""

import json
import logging
import threading
from dataclasses import dataclass
from datetime import date
from typing import Annotated, NamedTuple
from urllib.parse import quote

import pytest
from pydantic import AliasChoices, BaseModel, Field, field_validator
from typing_extensions import TypedDict

from cronfan import InvalidItem, Item, Private, Reject, Retry
from cronfan.admin import intake, reports
from cronfan.admin.reports import Selection
from cronfan.model.payloads import PayloadCodec
from cronfan.runtime.logs import JsonFormatter

USUAL_SETUPS = ["sqlite"]
IBAN, NAME = "DE89370400440532013000", "Zoë O'Brien"
FRENCH, TOO_LONG = "FR7630006000011234567", "GB29NWBK60161331926819" * 5


class Payout(BaseModel):
    id: int
    iban: Private[str]
    holder: Private[str] | None = None

    @field_validator("iban", mode="before")
    @classmethod
    def _is_german(cls, iban):
        if not iban.startswith("DE"):
            raise ValueError(f"{iban} is foreign")
        return iban


class Receipt(BaseModel):
    cents: int
    account: Annotated[Private[str], Field(max_length=22)]


@dataclass
class Tree:
    born: Private[date]
    children: list["Tree"]


class Card(TypedDict):
    numbers: dict[str, Private[int]]


class Pair(NamedTuple):
    bank: str
    account: Private[str]


class Mixed(BaseModel):
    default: Private[str] = Field(validation_alias=AliasChoices("Main", "default"), serialization_alias="main")
    type: Card | Tree
    pair: Pair
    whole: Private[Receipt]


@pytest.mark.parametrize(
    ("annotation", "names"),
    [
        (int, set()),
        (Private[str], {""}),
        (list[Private[str]] | None, {""}),
        (list[Payout], {"iban", "holder"}),
        (Tree, {"born"}),
        (Mixed, {"default", "main", "numbers", "born", "pair", "whole"}),
    ],
)
def test_private_fields_are_found_in_every_kind_of_type(annotation, names):
    assert PayloadCodec(annotation).private == names


def shown(app, *jobs):
    """All that operators can read of these jobs' items, through a process without the code."""
    items = [item for job in jobs for item in reports.items(app, Selection(job))]
    return json.dumps(reports.plain([reports.item(app, item.id) for item in items]), ensure_ascii=False)


def test_a_value_is_masked_all_along_its_way_and_handlers_get_it(app, new_app, stage):
    got = []

    @app.job("pay", result=True)
    def pay(ctx, payout: Payout) -> Receipt:
        got.append(payout.iban)
        return Receipt(cents=1990, account=payout.iban[::-1])

    @app.job("book", each=pay, result=True)
    def book(ctx, untyped):
        got.append(untyped["account"])
        return {"note": f"Paid to {untyped['account']}"}

    @app.job("mail", each=book)
    def mail(ctx, untyped):
        raise Reject("no address")

    cronfan = stage(app)
    pay.enqueue(Payout(id=1, iban=IBAN), key="1")
    pay.set_schedule("monthly", "0 0 1 * *", payload=Payout(id=2, iban=IBAN))
    cronfan.drain()

    assert got == [IBAN, IBAN[::-1]]
    assert pay.get("1").payload.iban == pay.schedules()[0].payload["iban"] == IBAN
    without_code = new_app()
    (item,) = reports.items(without_code, Selection("pay"))
    assert (item.payload, item.result) == ({"id": 1, "iban": "***", "holder": None}, {"cents": 1990, "account": "***"})
    assert reports.items(without_code, Selection("book"))[0].result == {"note": "Paid to ***"}
    assert reports.schedules(without_code, "pay")[0].payload["iban"] == "***"
    assert IBAN[::-1] not in shown(without_code, "pay", "book")


def test_errors_and_logs_hold_no_private_value_however_it_is_spelt(app, new_app, stage, caplog):
    lines, hooked = [], []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(JsonFormatter().format(record))
    log = logging.Logger("shop")
    log.addHandler(handler)

    @app.job("pay", retry=Retry(attempts=1))
    def pay(ctx, payout: Payout):
        thread = threading.Thread(target=log.warning, args=("Paying %r", payout))
        thread.start()
        thread.join()
        fetched = Receipt(cents=1, account=FRENCH)
        log.warning("Fetched", extra={"receipt": fetched})
        try:
            Receipt(cents=1, account=TOO_LONG)
        except ValueError as error:
            raise RuntimeError(f"/{quote(payout.holder)} {payout.iban.lower()} {json.dumps(payout.holder)}") from error

    @app.job("batch", batch=10, retry=Retry(attempts=1))
    def batch(ctx, payouts: list[Payout]):
        raise RuntimeError(payouts)

    @app.on_dead
    def on_dead(ctx, item):
        hooked.append(item.payload["iban"])
        raise Reject(f"cannot report {item.payload}")

    cronfan = stage(app)
    for job in pay, batch:
        job.enqueue(Payout(id=1, iban=IBAN, holder=NAME), key="1")
    cronfan.drain()

    assert hooked == [IBAN, IBAN]
    assert pay.get("1").last_error == 'RuntimeError: /*** *** "***"'
    stored = cronfan.sql("SELECT error, traceback FROM cronfan_attempts")
    everything = "".join([shown(new_app(), "pay", "batch", "app:on_dead"), str(stored), *lines, caplog.text])
    assert len(lines) == 2
    assert len(stored) == 4
    assert [part for part in (IBAN[4:], "Brien", "FR763", "NWBK") if part in everything] == []


def test_a_refusal_and_a_failed_source_do_not_quote_the_value(app, new_app, stage):
    @app.job("pay", retry=Retry(attempts=1))
    def pay(ctx, payout: Payout):
        pass

    @pay.items
    def payouts(scan):
        yield Item(1, {"id": 1, "iban": IBAN})
        raise RuntimeError(f"lost my place after {IBAN}")

    cronfan = stage(app)
    with pytest.raises(InvalidItem, match=r"iban: Value error, \*\*\* is foreign"):
        pay.enqueue({"id": 1, "iban": FRENCH})
    rows = [("pay", '{"id": 1, "iban": "FR7630006"}'), ("pay", '{"iban": "FR7630006'), ("py", '{"IBAN": "FR7630006"}')]
    for job, payload in [*rows, ("pay", json.dumps(rows[0][1]))]:
        cronfan.sql("INSERT INTO cronfan_inbox (job, payload) VALUES (:job, :it)", {"job": job, "it": payload})

    assert cronfan.run(pay).error == "RuntimeError: lost my place after ***"
    rejected = intake.rejected(new_app())
    assert [row.payload for row in rejected] == ['{"IBAN":"***"}', "***"]
    assert len(cronfan.items(pay, state="dead")) == 2
    assert "FR763" not in str(rejected) + shown(new_app(), "pay")


def test_marking_a_field_masks_older_items_and_a_rollback_shows_nothing(new_app, stage):
    def deploy(annotation):
        app = new_app()

        @app.job("pay")
        def pay(ctx, iban: annotation):
            pass

        cronfan = stage(app)
        pay.enqueue(IBAN)
        cronfan.drain()
        return [item.payload for item in reports.items(app, Selection("pay"))]

    assert deploy(str) == [IBAN]
    assert deploy(Private[str]) == ["***"] * 2
    assert deploy(str) == ["***"] * 3


def test_a_private_field_that_the_handler_does_not_declare_is_refused(app, stage):
    @app.job("pay", result=True, retry=Retry(attempts=1))
    def pay(ctx, payload):
        return {"receipts": [Receipt(cents=1, account=IBAN)]}

    cronfan = stage(app)
    with pytest.raises(InvalidItem, match="private field 'holder'"):
        pay.enqueue(Payout(id=1, iban=IBAN))
    pay.enqueue(1, key="1")
    cronfan.drain()
    assert "the result has the private field 'account'" in pay.get("1").last_error
