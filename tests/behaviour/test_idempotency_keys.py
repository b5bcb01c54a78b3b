"""The first part of an idempotency key is the database's, so another namespace changes no key."""

import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cronfan import App
from cronfan.store.schema import formats
from cronfan_tools.testing import Harness


def key_under(prefix):
    return hashlib.sha256(f'["{prefix}","charge",null,"k"]'.encode()).hexdigest()


@pytest.mark.parametrize("batch", [{}, {"batch": 5}])
def test_a_key_stays_when_the_namespace_changes_between_two_attempts(new_app, stage, batch):
    keys = []

    def charge(ctx):
        keys.append((ctx.items[0] if batch else ctx).idempotency_key)
        assert len(keys) == 2

    old, new = new_app(namespace="old"), new_app(namespace="new")
    jobs = [app.job("charge", **batch)(charge) for app in (old, new)]
    harness = stage(old)
    jobs[0].enqueue(key="k")
    harness.drain(wait=False)
    stage(new).advance(hours=1)

    assert keys == [key_under("old")] * 2


@pytest.mark.parametrize(("migrating", "working"), [("shop", "shop"), (None, "shop"), ("shop", "renamed")])
def test_an_upgrade_keeps_the_keys_that_the_namespace_gave(tmp_path, migrating, working):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((Path(__file__).parents[1] / "formats/0002.sql").read_text(encoding="utf-8"))
    url, keys = f"sqlite:///{tmp_path}/old.db", []
    with closing(App(database_url=url, namespace=migrating).database) as database:
        formats.migrate(database)
    app = App(namespace=working)
    charge = app.job("charge")(lambda ctx: keys.append(ctx.idempotency_key))

    with Harness(app, url, "2026-03-01T02:40") as harness:
        charge.enqueue(key="k")
        harness.drain()

    assert keys == [key_under("shop")]
