"""A SQLite file that is deleted or replaced while processes have it open."""

import sqlite3
from contextlib import closing

import httpx
import pytest
from sqlalchemy.exc import DBAPIError

from cronfan.errors import SetupError
from tests.faults.ledger import PLAIN_WORK, enqueue, started_keys
from tests.servers import free_port
from tests.servers.ports import is_listening


def back_up(path):
    copy = path.with_name("backup")
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    return copy


def keys_in(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return sorted(key for (key,) in connection.execute("SELECT key FROM cronfan_items"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.db"


@pytest.fixture
def work(app, open_database, path):
    app.database = open_database(f"sqlite:///{path}", migrate=True)
    return app.job("work")(lambda ctx: None)


@pytest.mark.parametrize("deleted", ["test.db", "test.db*"])
def test_a_deleted_file_is_an_error_until_it_is_restored(work, path, deleted):
    work.enqueue(key="backed up")
    backup = back_up(path)
    work.enqueue(key="lost")

    for each in path.parent.glob(deleted):
        each.unlink()
    for _ in range(2):
        with pytest.raises(SetupError, match="There is no database at"):
            work.enqueue(key="refused")
    assert not path.exists()

    backup.rename(path)
    work.enqueue(key="after")
    assert keys_in(path) == ["after", "backed up"]


def test_a_file_that_is_moved_over_the_old_one_is_used_at_once(work, path):
    work.enqueue(key="backed up")
    backup = back_up(path)
    work.enqueue(key="lost")

    backup.rename(path)

    work.enqueue(key="after")
    assert keys_in(path) == ["after", "backed up"]


def test_a_transaction_whose_file_is_replaced_is_not_confirmed(app, work, path):
    backup = back_up(path)

    with pytest.raises(DBAPIError, match="deleted or replaced"), app.database.write() as tx:
        work.enqueue(key="refused", session=tx.connection)
        backup.rename(path)

    work.enqueue(key="after")
    assert keys_in(path) == ["after"]


@pytest.mark.long
def test_dev_and_its_dashboard_go_on_with_a_restored_file(deploy, path):
    system, jobs = deploy("sqlite", PLAIN_WORK, lease_seconds=4)
    service = system.start("dev", "--port", str(port := free_port()), web_token="sesame")
    bearer = {"Authorization": "Bearer sesame"}
    enqueue(jobs["work"], ["before"])
    system.wait_for(lambda: is_listening(port) and system.count("work", "done") == 1)
    backup = back_up(path)

    path.unlink()
    system.wait_for(lambda: "There is no database at" in service.log)
    system.wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/", headers=bearer).status_code == 503)
    assert not path.exists()

    backup.rename(path)
    enqueue(jobs["work"], ["after"])
    system.wait_for_count("work", "done", 2)
    system.wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/", headers=bearer).status_code == 200)
    assert started_keys(system, "work") == keys_in(path) == ["after", "before"]
