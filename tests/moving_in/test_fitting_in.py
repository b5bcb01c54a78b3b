"""The ways in which cronfan adapts to an app that is already there."""

import importlib
import sys
from contextlib import contextmanager

import pytest
from alembic.autogenerate import produce_migrations
from alembic.migration import MigrationContext
from sqlalchemy import Column, Integer, MetaData, Table, create_engine, text
from sqlalchemy.orm import Session, sessionmaker

import cronfan
from cronfan import App, Item, Retry


def test_around_item_wraps_each_call_in_order_and_sees_errors(app, cronfan_harness):
    events = []

    @app.around_item
    def outer(ctx):
        events.append(f"outer {ctx.attempt}")
        try:
            yield
        except ValueError as error:
            events.append(f"saw {error}")
            raise

    @app.around_item
    @contextmanager
    def inner(ctx):
        events.append("inner")
        yield
        events.append("left")

    @app.job("flaky")
    async def flaky(ctx):
        if ctx.attempt == 1:
            raise ValueError("boom")

    harness = cronfan_harness(app)
    flaky.enqueue()
    harness.drain()

    assert events == ["outer 1", "inner", "saw boom", "outer 2", "inner", "left"]


def test_a_wrapper_that_swallows_an_error_commits_no_half_of_the_work(app, cronfan_harness):
    app.around_item(lambda ctx: pytest.raises(ValueError))

    @app.job("half", retry=Retry(attempts=1))
    def half(ctx):
        ctx.session.execute(text("INSERT INTO orders VALUES (1)"))
        raise ValueError

    harness = cronfan_harness(app)
    with harness.session() as session:
        session.execute(text("CREATE TABLE orders (id integer)"))
        half.enqueue()
        harness.drain()
        assert [item.state for item in harness.items(half)] == ["done"]
        assert session.scalar(text("SELECT count(*) FROM orders")) == 0


@pytest.mark.parametrize("first", ["included_app", "included_jobs"])
def test_include_imports_job_modules_that_import_the_app(tmp_path, monkeypatch, request, first):
    (tmp_path / "included_app.py").write_text("from cronfan import App\napp = App(include=['included_jobs'])")
    (tmp_path / "included_jobs.py").write_text("from included_app import app\napp.command('report', 'true')")
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: [sys.modules.pop(name, None) for name in ("included_app", "included_jobs")])

    assert list(importlib.import_module(first).app.jobs) == ["report"]


def test_session_factory_gives_the_app_s_session_on_cronfan_s_database(cronfan_harness):
    class ShopSession(Session):
        pass

    factory = sessionmaker(create_engine("sqlite://"), class_=ShopSession, info={"tenant": "north"})
    app, sessions = App(session_factory=factory), []

    @app.job("order")
    def order(ctx):
        sessions.append(ctx.session)
        ctx.session.execute(text("INSERT INTO orders VALUES (:id)"), {"id": ctx.key})

    @order.items
    def orders(scan):
        sessions.append(scan.session)
        yield Item(7)

    harness = cronfan_harness(app)
    with harness.session() as session:
        session.execute(text("CREATE TABLE orders (id integer)"))
        harness.run(order, "by-hand")
        assert session.scalars(text("SELECT id FROM orders")).all() == [7]
    assert [(isinstance(each, ShopSession), each.info["tenant"]) for each in sessions] == [(True, "north")] * 2


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_include_name_keeps_autogenerate_off_cronfan_s_tables(app, new_database, cronfan_harness, kind):
    models = MetaData()
    Table("orders", models, Column("id", Integer, primary_key=True))

    def autogenerate(**options):
        script = produce_migrations(MigrationContext.configure(connection, opts=options), models)
        return {(change[0], change[1].name) for change in script.upgrade_ops.as_diffs()}

    with cronfan_harness(app, new_database(kind)).engine.begin() as connection:
        connection.execute(text("CREATE TABLE obsolete (id integer)"))
        assert {("remove_table", "cronfan_items"), ("remove_table", "cronfan_version")} < autogenerate()
        assert autogenerate(include_name=cronfan.include_name) == {
            ("add_table", "orders"),
            ("remove_table", "obsolete"),
        }
