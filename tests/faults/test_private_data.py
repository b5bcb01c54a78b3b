"""A private value is in nothing that operators see, and after `erase` in no table and no dead letter either."""

import secrets

import pytest
from sqlalchemy import inspect

from tests.faults.vhost import DEAD
from tests.servers.recipients import chat_service
from tests.web.conftest import visitor_of

JOBS = """
from pydantic import BaseModel
from cronfan import Private

IBAN, NAME = os.environ.get("PLANTED", "-").split("-")

class Customer(BaseModel):
    name: str
    iban: Private[str]

class Mandate(BaseModel):
    account: Private[str]

def look_up(customer) -> Mandate:
    return Mandate(account=customer.iban[::-1])

@app.job("bill", result=True)
def bill(ctx, customer: Customer) -> Customer:
    mandate = ctx.step("look up", look_up, customer)
    app.signal(f"signed:{ctx.key}", mandate)
    signed = ctx.wait_for("sign", f"signed:{ctx.key}", timeout=600)
    ctx.log.info("Billing %s under %s", customer.iban, signed.payload)
    return customer

bill.items(lambda scan: note("scan") or [Item(1, Customer(name=NAME, iban=IBAN))])

@app.job("charge", each=bill, retry=Retry(attempts=2, delay=0.1))
def charge(ctx, untyped):
    note("charge", whole=untyped["iban"] == IBAN)
    raise RuntimeError(f"The bank refuses {untyped['name']} at {untyped['iban']}")

app.on_dead(lambda ctx, item: ctx.log.warning("Dead with %s", item.payload["iban"]) or note("dead"))
app.on_problem(lambda ctx, problem: note("problem"))
"""


@pytest.mark.parametrize(
    "setup", ["postgres+rabbitmq", *(pytest.param(each, marks=pytest.mark.long) for each in ("mysql", "sqlite"))]
)
def test_a_private_value_is_shown_nowhere_and_an_erased_customer_is_stored_nowhere(deploy, vhost_of, setup):
    iban, name = f"DE{secrets.token_hex(9)}", "Plantedname"
    with chat_service() as chat:
        system, jobs = deploy(setup, JOBS, alert_urls=chat.url, log_level="debug")
        vhost = vhost_of(system, setup) if "rabbitmq" in setup else None
        jobs["bill"].run("march")
        service = system.start("dev", "--no-web", env={"PLANTED": f"{iban}-{name}"})
        system.wait_for(lambda: system.notes("dead") and system.notes("problem") and chat.messages, 180, 0.3)

        def tables():
            names = inspect(system.app.database.engine()).get_table_names()
            return str([system.sql(f"SELECT * FROM {table}") for table in names])

        visitor, ids = visitor_of(system.app), [item_id for (item_id,) in system.sql("SELECT id FROM cronfan_items")]
        pages = ["/", "/dead", "/audit", "/search?key=1", "/jobs/charge/run?period=march", "/jobs/bill/items"]
        pages += [f"/items/{each}{part}" for each in ids for part in ("", "/payload", "/result")]
        answers = ["/status", "/jobs/bill/items", "/jobs/charge/history/1", *(f"/items/{each}" for each in ids)]
        places = {
            "log": service.log,
            "alerts": chat.messages,
            "pages": [visitor.get(path).raise_for_status().text for path in pages],
            "answers": [visitor.get(f"/api/v1{path}").raise_for_status().text for path in answers],
            "exports": [visitor.get(f"/jobs/{job}/items.csv").text for job in ("bill", "charge", "app:on_dead")],
            "commands": [system.command("items", job, "--key", "1", app=None).stdout for job in ("bill", "charge")],
        }
        if vhost:
            system.wait_for(lambda: vhost.depth(DEAD), every=0.3)
            places["dead letters"] = vhost.peek(DEAD, 1)
        for place, content in places.items():
            assert "***" in str(content) and iban not in str(content) and iban[::-1] not in str(content), place
        assert [each["whole"] for each in system.notes("charge")] == [True] * 2
        assert all(planted in tables() for planted in (iban, iban[::-1], name))

        assert system.json("erase", "bill", "--key", "1", app=None)["followers"] == {"charge": 1}

        assert [planted for planted in (iban, iban[::-1], name) if planted in tables()] == []
        if vhost:
            system.wait_for(lambda: vhost.depth(DEAD) == 0 and vhost.held(DEAD) == 0, 120, 0.5)
        jobs["bill"].rescan("march")
        system.wait_for(lambda: len(system.notes("scan")) == 2 and system.runs("charge")[0].finished_at, every=0.3)
        system.wait_for(lambda: len(chat.messages) >= 2, 120, 0.3)
        assert (len(system.notes("charge")), system.count("bill", "done")) == (2, 1)
        assert [planted for planted in (iban, iban[::-1], name) if planted in tables()] == []
