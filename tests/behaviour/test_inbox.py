"""Rows that other programs insert into cronfan_inbox."""

from pydantic import BaseModel

from cronfan import Retry
from cronfan.admin import intake
from cronfan.admin.status import status
from cronfan.model.payloads import MAX_PAYLOAD_BYTES

USUAL_SETUPS = ["sqlite", "postgres", "mysql"]


class Order(BaseModel):
    id: int


def insert(cronfan, job, **columns):
    names = ["job", *columns]
    statement = f"INSERT INTO cronfan_inbox ({', '.join(names)}) VALUES ({', '.join(f':{name}' for name in names)})"
    cronfan.sql(statement, {"job": job, **columns})


def kinds(app):
    return {problem.kind for problem in status(app).problems} - {"no_leader", "no_worker"}


def test_each_column_means_what_the_argument_of_enqueue_does(app, stage):
    seen = []

    @app.job("export", per_group=1, retry=Retry(attempts=1))
    def export(ctx, order: Order):
        seen.append((ctx.key, ctx.group, order.id))

    app.job("ping")(lambda ctx: seen.append("ping"))
    cronfan = stage(app)
    insert(cronfan, "export", item_key="josé", payload='\ufeff{\r\n  "id": 1\r\n}\n', item_group="acme")
    insert(cronfan, "export", item_key="josé", payload='{"id":1}')
    insert(cronfan, "export", item_key="later", payload='{"id": 3}', run_at="2026-03-10 13:00:00")
    insert(cronfan, "export", item_key="wrong", payload='{"id": "x"}')
    insert(cronfan, "ping")
    cronfan.drain(wait=False)
    assert sorted(seen, key=str) == [("josé", "acme", 1), "ping"]
    assert [item.key for item in cronfan.items(export, state="dead")] == ["wrong"]

    insert(cronfan, "export", item_key="josé", payload='{"id": 4}', again=True)
    cronfan.advance(hours=25)
    assert seen[2:] == [("josé", "acme", 4), ("later", None, 3)]
    assert cronfan.sql("SELECT count(*) FROM cronfan_inbox") == [(0,)]


def test_bad_rows_hold_up_none_and_are_a_problem_until_they_are_settled(app, stage):
    good = app.job("export")(lambda ctx: None)
    app.job("mail", each=good)(lambda ctx: None)
    app.job("ledger", ordered=True)(lambda ctx: None)
    app.job("fees", batch=5)(lambda ctx: None)
    app.on_dead(lambda ctx, item: None)
    cronfan = stage(app)
    bad = [
        ("new", {}, "no job 'new'"),
        ("Export", {}, "no job 'Export'"),
        ("app:on_dead", {}, "no job"),
        ("mail", {}, "through each"),
        ("ledger", {"item_key": "k", "again": True}, "is ordered"),
        ("fees", {"item_group": "g"}, "take no group"),
        ("export", {"again": True}, "needs an item_key"),
        ("export", {"item_key": ""}, "1 to 255 bytes"),
        ("export", {"item_key": "é" * 128}, "1 to 255 bytes"),
        ("export", {"item_key": "€" * 5000}, "255 bytes"),
        ("export", {"payload": "{'id': 1}"}, "not JSON"),
        ("export", {"payload": ""}, "not JSON"),
        ("export", {"payload": "[NaN]"}, "cannot express"),
        ("export", {"payload": "[" * 150 + "]" * 150}, "100 levels"),
        ("export", {"payload": '"' + "x" * MAX_PAYLOAD_BYTES + '"'}, "1 MiB"),
        ("export", {"run_at": "9999-12-31 00:00:00"}, "run_at"),
    ]
    for job, columns, _ in bad:
        insert(cronfan, job, **columns)
    insert(cronfan, "export", item_key="fine")
    cronfan.drain()

    assert [item.key for item in cronfan.items(good, state="done")] == ["fine"]
    rejected = intake.rejected(app)[::-1]
    assert [words for (_, _, words), row in zip(bad, rejected, strict=True) if words not in row.reason] == []
    assert kinds(app) == {"rejected_input"}

    cronfan.sql(f"UPDATE cronfan_inbox SET job = 'export' WHERE id = {rejected[1].id}")
    assert intake.settle_rejected(app, rejected[1].id, retry=True) == 1
    cronfan.drain()
    assert len(cronfan.items(good, state="done")) == 2
    assert intake.settle_rejected(app, None, retry=False) == len(bad) - 1
    assert kinds(app) == set()
    assert [(entry.action, entry.items) for entry in cronfan.audit()] == [("discard", len(bad) - 1), ("retry", 1)]


def test_values_that_a_driver_cannot_read_are_rejected(app, stage, setup):
    app.job("export")(lambda ctx: None)
    cronfan = stage(app)
    rows = {
        "sqlite": ["CAST(x'22e922' AS TEXT), NULL", "NULL, 'soon'", "NULL, 17"],
        "postgres": ["NULL, 'infinity'", "NULL, '12026-01-01'"],
    }.get(setup.partition("+")[0], ["NULL, '0999-01-01'"])
    for values in rows:
        cronfan.sql(f"INSERT INTO cronfan_inbox (job, payload, run_at) VALUES ('export', {values})")
    insert(cronfan, "export")
    cronfan.drain()
    assert (len(intake.rejected(app)), len(cronfan.items("export"))) == (len(rows), 1)


def test_a_payload_is_stored_as_it_was_written(app, stage):
    amount = "12345678901234567890.10"
    app.job("export")(lambda ctx: None)
    cronfan = stage(app)
    insert(cronfan, "export", payload=f'{{"amount": {amount}}}')
    cronfan.drain()
    assert cronfan.sql("SELECT payload FROM cronfan_items") == [(f'{{"amount": {amount}}}',)]
