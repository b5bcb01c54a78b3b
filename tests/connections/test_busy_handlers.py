"""A connection that serves one handler after another prepares its statements, and is reset only where need be."""

from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from sqlalchemy import text

from cronfan import Item, Retry
from cronfan.store.dialects.postgresql.statement_text import parse
from tests.connections.kit import kinds, sql, states, write, written

ONCE = Retry(attempts=1)
WARM = [f"warm {number}" for number in range(8)]


@pytest.fixture(autouse=True)
def statements_stay_prepared(monkeypatch):
    monkeypatch.setattr("cronfan.store.dialects.postgresql.wire._PERIOD_SECONDS", 3600)


def run(harness, job, keys):
    job.enqueue_many([Item(key) for key in keys])
    harness.drain()


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT a.id, count(*), lower(name) FROM a WHERE id IN (%(x)s::INTEGER) AND (b OR NOT (c)) GROUP BY 1",
        'INSERT INTO shop."Invoice" (a, b) VALUES (%(a)s::NUMERIC(10, 2), now()) ON CONFLICT (a) DO NOTHING',
        "UPDATE a SET b = b %% 2",
        "SAVEPOINT sa_savepoint_1",
    ],
)
def test_reading_and_writing_rows_is_plain(statement):
    assert parse(statement).is_plain


@pytest.mark.parametrize(
    "statement",
    [
        "SET ROLE other",
        "SELECT 1; SET ROLE other",
        "SELECT set_config('a.b', 'c', false)",
        'SELECT "set_config" /* hidden */ (1)',
        "SELECT mine.count(1)",
        "INSERT INTO a (b) VALUES (pg_try_advisory_lock\n(7))",
        "WITH x AS (SELECT nextval('s')) SELECT 1",
        "UPDATE pg_settings SET setting = '1' WHERE name = 'work_mem'",
        "SELECT 1 INTO TEMP mine",
        "CALL mine()",
    ],
)
def test_whatever_could_change_the_connection_is_not(statement):
    assert not (parsed := parse(statement)) or not parsed.is_plain


WAYS_TO_SET = {
    "a statement": lambda session: session.execute(text("SET shop.tenant = 'a'")),
    "a function": lambda session: session.execute(text("SELECT set_config('shop.tenant', 'a', false)")),
    "the driver": lambda session: session.connection().connection.cursor().execute("SET shop.tenant = 'a'"),
    "a trigger": lambda session: session.execute(text("INSERT INTO watched VALUES (1)")),
}
TRIGGER = """CREATE TABLE watched (id int);
CREATE FUNCTION sets() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN SET shop.tenant = 'a'; RETURN NEW; END $$;
CREATE TRIGGER sets BEFORE INSERT ON watched FOR EACH ROW EXECUTE FUNCTION sets()"""


@kinds("postgres", long=["pgbouncer"])
@pytest.mark.parametrize("way", WAYS_TO_SET)
def test_a_busy_connection_is_reset_too(app, harness_on, kind, way):
    @app.job("work", retry=ONCE)
    def work(ctx):
        if ctx.key == "sets":
            WAYS_TO_SET[way](ctx.session)
        if ctx.key == "looks":
            seen.append(ctx.session.scalar(text("SELECT current_setting('shop.tenant', true)")))
        write(ctx)

    seen, harness = [], harness_on(kind)
    if way == "a trigger":
        sql(harness.database, TRIGGER)
    run(harness, work, [*WARM, "sets", "looks"])

    # A variable that has been set and reset is empty, and one that this connection has never seen is NULL.
    assert seen == [""] and written(harness) == sorted([*WARM, "sets", "looks"])


@kinds("postgres", long=["pgbouncer"])
def test_values_and_results_are_the_same_before_and_after_a_statement_is_prepared(app, harness_on, kind):
    values = {"a": "50% 'o\\k' ž", "b": 2**40, "c": Decimal("1.50"), "d": datetime(2026, 3, 1, tzinfo=UTC)}
    values |= {"e": UUID(int=7), "f": b"\x00\xff", "g": [1, 2], "h": None, "i": 0.1, "j": True}

    @app.job("work", retry=ONCE)
    def work(ctx):
        query = f"SELECT {', '.join(f':{name} AS {name}' for name in values)}, '%' AS percent"
        seen.append(dict(ctx.session.execute(text(query), values).mappings().one()))
        write(ctx)
        assert ctx.session.execute(text("UPDATE effects SET item = item")).rowcount == len(seen)
        assert ctx.session.execute(text("SELECT * FROM generate_series(1, 5)")).fetchmany(2) == [(1,), (2,)]

    seen, harness = [], harness_on(kind)
    run(harness, work, WARM)

    assert seen == [values | {"percent": "%"}] * len(WARM) and written(harness) == WARM


def test_a_migration_under_a_prepared_statement_costs_no_attempt(app, harness_on):
    @app.job("work", retry=ONCE)
    def work(ctx):
        calls.append(ctx.key)
        ctx.session.execute(text("SELECT * FROM prices")).all()
        write(ctx)

    calls, harness = [], harness_on("postgres")
    sql(harness.database, "CREATE TABLE prices (id int)")
    run(harness, work, WARM)
    sql(harness.database, "ALTER TABLE prices ADD COLUMN amount int")
    run(harness, work, ["after"])

    assert calls.count("after") == 2 and states(harness, "work")["after"] == ("done", 1)
    assert written(harness) == ["after", *WARM]


@kinds("postgres", long=["pgbouncer"])
def test_a_lost_claim_keeps_the_commit_in_its_message_from_happening(app, harness_on, kind):
    @app.job("work", retry=ONCE)
    def work(ctx):
        write(ctx)
        if ctx.key == "lost":
            sql(harness.database, "UPDATE cronfan_items SET token = 1 WHERE key = 'lost'")

    app.job("mail", each=work)(lambda ctx: None)
    run(harness := harness_on(kind), work, [*WARM, "lost", "z"])

    assert written(harness) == [*WARM, "z"] == sorted(states(harness, "mail"))
    assert states(harness, "work")["lost"] == ("running", 0)


@kinds("postgres", long=["pgbouncer"])
def test_a_follower_whose_run_is_cancelled_meanwhile_costs_its_parent_no_second_call(app, harness_on, kind):
    @app.job("work", retry=ONCE)
    def work(ctx):
        calls.append(ctx.key)
        write(ctx)
        if ctx.key == "x":
            mail.cancel(period="march")

    work.items(lambda scan: map(Item, [*WARM, "x", "y"]))
    mail = app.job("mail", each=work)(lambda ctx: None)
    calls, harness = [], harness_on(kind)

    assert harness.run(work, "march").state == "succeeded"
    assert calls == written(harness) == [*WARM, "x", "y"] == sorted(states(harness, "mail"))
    assert states(harness, "mail")["x"] == states(harness, "mail")["y"] == ("cancelled", 0)
