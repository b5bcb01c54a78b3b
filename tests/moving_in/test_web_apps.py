"""An order that rolls back exports nothing, and one that commits exports once."""

import asyncio
import os
import subprocess
import sys

import httpx
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from cronfan import CronfanError
from tests.servers.ports import free_port, is_listening
from tests.support.system import ROOT, Service
from tests.support.waiting import wait_for

DJANGO_FOLDER = ROOT / "examples/django_orders"
TOO_MANY, FEW = {"product": "tea", "quantity": 11}, {"product": "tea", "quantity": 2}

# Django can be set up only once in a process, so it gets one of its own.
DJANGO_SCRIPT = f"""
import pymysql
pymysql.install_as_MySQLdb()

from django.db import connection, transaction
from django.test import Client
from cronfan import App
from cronfan_tools.testing import Harness
from django_shop import Order, app, create_table, export_order

with Harness(app) as harness:
    create_table()
    client = Client(SERVER_NAME="localhost")
    assert client.post("/orders", {TOO_MANY}).status_code == 400
    placed = client.post("/orders", {FEW}).json()["id"]
    with transaction.atomic():
        assert not export_order.enqueue(placed, key=placed, session=connection).created
        assert Order.objects.count() == 1
    harness.drain()
    assert [item.state for item in harness.items(export_order)] == ["done"] and Order.objects.get().exported

plain = App().job("plain")(lambda ctx: None)
with transaction.atomic():
    plain.enqueue(key=1, session=connection)
    transaction.set_rollback(True)
assert plain.enqueue(key=1, session=connection).created
"""


def exported(partner):
    return [{name: request.json[name] for name in FEW} for request in partner.requests]


def test_fastapi_on_postgresql(load_example, new_database, cronfan_harness, partner, monkeypatch):
    url = new_database("postgres")
    monkeypatch.setenv("CRONFAN_DATABASE_URL", url)
    shop = load_example("fastapi_orders", "fastapi_shop")
    harness = cronfan_harness(shop.jobs, url)

    with TestClient(shop.api) as client:
        assert [client.post("/orders", json=order).status_code for order in (TOO_MANY, FEW)] == [409, 201]
    harness.drain()

    assert exported(partner) == [FEW]
    assert [item.state for item in harness.items("export-order")] == ["done"]
    with harness.session() as session:
        assert session.scalars(text("SELECT id FROM orders")).all() == [partner.requests[0].json["id"]]


def test_django_on_postgresql_with_its_own_server_and_a_real_worker(new_system, partner, tmp_path):
    system = new_system("postgres")
    env = system.env(app="django_shop:app")
    subprocess.run([sys.executable, "django_shop.py", "migrate"], cwd=DJANGO_FOLDER, env=env, check=True)
    port = free_port()

    system.services.append(Service(["worker"], DJANGO_FOLDER, env, tmp_path / "worker.log"))
    runserver = [sys.executable, "django_shop.py", "runserver", "--noreload", f"127.0.0.1:{port}"]
    with subprocess.Popen(runserver, cwd=DJANGO_FOLDER, env=env) as server:
        try:
            wait_for(lambda: is_listening(port))
            replies = [httpx.post(f"http://127.0.0.1:{port}/orders", data=each, timeout=60) for each in (TOO_MANY, FEW)]
        finally:
            server.kill()
    system.wait_for_count("export-order", "done", 1)

    assert [reply.status_code for reply in replies] == [400, 201]
    assert exported(partner) == [FEW]
    assert system.sql("SELECT count(*) FROM cronfan_items") == system.sql("SELECT count(*) FROM shop_order") == [(1,)]


@pytest.mark.parametrize(
    "kind", ["sqlite", "mysql", *(pytest.param(kind, marks=pytest.mark.long) for kind in ("postgres", "mariadb"))]
)
def test_django_s_connection(new_database, partner, kind):
    env = os.environ | {"CRONFAN_DATABASE_URL": new_database(kind)}
    subprocess.run([sys.executable, "-c", DJANGO_SCRIPT], cwd=DJANGO_FOLDER, env=env, check=True)
    assert exported(partner) == [FEW]


def test_an_async_session_on_sqlite(app, cronfan_harness):
    done = []

    @app.job("export")
    async def export(ctx, order: str):
        done.append(order)

    harness = cronfan_harness(app)

    async def requests():
        engine = create_async_engine(harness.database.url.set(drivername="sqlite+aiosqlite"))
        try:
            async with AsyncSession(engine) as session:
                await export.enqueue_async("rolled back", session=session)
                await session.rollback()
                results = [await export.enqueue_async("committed", key=1, session=session) for _ in range(2)]
                await session.commit()
                with pytest.raises(CronfanError, match="enqueue_async"):
                    export.enqueue("not awaited", session=session)
        finally:
            await engine.dispose()
        return [*results, await export.enqueue_async("no session")]

    assert [each.created for each in asyncio.run(requests())] == [True, False, True]
    harness.drain()
    assert sorted(done) == ["committed", "no session"]
