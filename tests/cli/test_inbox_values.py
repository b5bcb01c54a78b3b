"""No value in any column of the inbox holds up another row, is misread, or breaks a view."""

import pytest
from sqlalchemy.exc import DBAPIError

from cronfan import App
from cronfan.store.schema.tables import inbox
from tests.behaviour.conftest import START, Stage
from tests.web.conftest import visitor_of

_TEXTS = ["''", "' '", "'false'", "'export '", "'\x1b[2J'", f"'{'9' * 5000}'", "'1e999'", """'"\\ud800"'""", "'[1]'"]
_NUMBERS = ["0", "-1", "2", "1.5", "1773144000000", "20260310"]
_TIMES = ["'0000-00-00 00:00:00'", "'0001-01-01'", "'9999-12-31 23:59:59'", "'infinity'", "'0044-03-15 BC'"]
VALUES = [*_TEXTS, *_NUMBERS, *_TIMES, "NULL", "true", "x'e900'", "CAST(x'22e922' AS TEXT)"]


@pytest.fixture(params=["sqlite", "postgres", pytest.param("mysql", marks=pytest.mark.ci)])
def stage(request, new_database):
    app = App(database_url=new_database(request.param, migrated=True))
    app.job("export", keep=10**6)(lambda ctx: None)
    with Stage(app, app.settings.database_url, START) as stage:
        yield stage


def insert_leniently(stage, row):
    """Returns whether the database took it."""
    try:
        with stage.engine.begin() as connection:
            if connection.dialect.name == "mysql":
                connection.exec_driver_sql("SET SESSION sql_mode = ''")
            connection.exec_driver_sql(
                f"INSERT INTO cronfan_inbox ({', '.join(row)}) VALUES ({', '.join(row.values())})"
            )
    except DBAPIError:
        return False
    return True


def show_everywhere(stage, cronfan):
    for command in ("status", "inbox", "items export"):
        for flags in ([], ["--json"]):
            shown = cronfan(*command.split(), *flags, database_url=stage.app.settings.database_url)
            assert (shown.code, "\x1b[2J" in shown.out) == (0, False), shown.err
    visitor = visitor_of(stage.app)
    assert {visitor.get(path).status_code for path in ("/", "/inbox", "/jobs/export/items", "/metrics")} == {200}


def test_each_row_becomes_an_item_or_is_listed(stage, cronfan):
    taken = 0
    # The first row that waits is the one that `status` reads.
    for column in sorted(inbox.c.keys(), key=lambda name: name != "created_at"):
        for value in ["-5"] if column == "id" else ["1773144000000", *VALUES]:
            row = {"job": "'export'", "item_key": f"'{taken}.'", "again": "true", column: value}
            taken += insert_leniently(stage, row)
    insert_leniently(stage, {"job": "'export'", "item_key": "'last'"})
    show_everywhere(stage, cronfan)
    stage.drain(wait=False)
    show_everywhere(stage, cronfan)

    assert taken > 100 and stage.app.jobs["export"].get("last").state == "done"
    listed = cronfan("inbox", "--json", "--limit", "1000", database_url=stage.app.settings.database_url).json
    assert stage.sql("SELECT count(*) FROM cronfan_inbox") == [(len(listed),)]
    assert all(row["reason"] for row in listed)
    assert cronfan("inbox", "--discard", "--all", database_url=stage.app.settings.database_url).code == 0
    assert stage.sql("SELECT count(*) FROM cronfan_inbox") == [(0,)]


def test_only_true_runs_a_done_item_again(stage):
    export = stage.app.jobs["export"]
    export.enqueue(key="k")
    stage.drain()
    for value in ("'false'", "'f'", "'0'", "''", "'no'", "'off'", "0", "false", "NULL", "2", "0.4", "x'00'"):
        insert_leniently(stage, {"job": "'export'", "item_key": "'k'", "again": value})
    stage.drain()
    assert export.get("k").generation == 0
    insert_leniently(stage, {"job": "'export'", "item_key": "'k'", "again": "true"})
    stage.drain()
    assert export.get("k").generation == 1
