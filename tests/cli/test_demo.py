import signal
from datetime import date

import psutil
import pytest
from sqlalchemy import inspect

from cronfan.errors import SetupError
from cronfan.settings import load_settings
from cronfan.store.db.database import Database
from cronfan.store.db.scratch import scratch_space
from cronfan_tools.demo import shop, story
from tests.servers import PgBouncer
from tests.support.setups import setups


@pytest.fixture
def start_demo(new_system, shared_server, tmp_path):
    """Gives the running demo, and a function that lists its temporary files, schemas, tables and queues."""

    def start(setup):
        system, temporary = new_system(setup), tmp_path / "tmp"
        temporary.mkdir()

        def traces():
            found = [*temporary.iterdir(), *tmp_path.glob("*.db")]
            if not setup.startswith("sqlite"):
                database = inspect(system.app.database.engine())
                found += [name for name in database.get_schema_names() if "demo" in name] + database.get_table_names()
            if url := system.settings["broker_url"]:
                found += shared_server("rabbitmq").api("GET", f"queues/{url.rpartition('/')[2]}")
            return found

        return system, system.start("demo", env={"TMPDIR": str(temporary)}), traces

    return start


@pytest.mark.timed
@setups(also=["sqlite", "postgres+rabbitmq", "mysql"])
def test_the_demo_bills_everyone_once_and_leaves_nothing(start_demo, setup):
    _, demo, traces = start_demo(setup)
    assert demo.process.wait(230) == 0
    for words in ("calls timed out", "9 bills died", "891 are out", "Retrying 9", "900 invoices: every customer"):
        assert words in demo.log
    assert traces() == []


@setups("postgres+rabbitmq", also=["sqlite", "mysql"])
def test_the_story_of_a_small_shop_leaves_a_real_installation_alone(new_system, cronfan, monkeypatch, setup):
    system = new_system(setup)
    system.deploy("app.command('bill', 'true')")["bill"].enqueue(key="real")
    system.sql("CREATE TABLE invoices (note varchar(9))")
    system.sql("INSERT INTO invoices VALUES ('real')")
    monkeypatch.setattr(story, "CUSTOMERS", 10)

    result = cronfan("demo", **{name: value for name, value in system.settings.items() if value})

    assert result.code == 0, result
    for words in (
        *("3 bills died", "27 are out. Summaries made too early: 0", "not_scanned (The item of bill is dead)"),
        *("retry of 3 items of bill, by demo", "30 invoices: every customer"),
        *(": 10.0 times.", "The other 5 have not been billed", "redo of 5 items", "10 mails and 5 corrections"),
    ):
        assert words in result.out
    assert system.sql("SELECT * FROM invoices") == [("real",)]
    assert [(item.key, item.state) for item in system.items("bill")] == [("real", "queued")]


@pytest.mark.long
@setups("postgres+rabbitmq", also=["sqlite", "mysql"])
def test_ctrl_c_leaves_nothing(start_demo, setup):
    system, demo, traces = start_demo(setup)
    system.wait_for(lambda: " running " in demo.log or demo.process.poll() is not None, 180)
    children = demo.children()
    assert children and traces()
    demo.signal_group(signal.SIGINT)
    assert demo.process.wait(60) != 0
    assert "Traceback" not in demo.log and traces() == []

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    system.wait_for(lambda: all(map(gone, children)))


@pytest.mark.parametrize(
    ("billed", "mailed", "summaries", "right"),
    [
        ([1, 2], [1, 2], [10], True),
        ([1, 1], [1, 2], [10], False),
        ([1, 2], [2, 2], [10], False),
        ([1, 2], [1, 2], [5], False),
        ([1, 2], [1, 2], [10, 10], False),
    ],
)
def test_the_books_are_right_only_with_everything_done_once(tmp_path, billed, mailed, summaries, right):
    app = shop.build_app(tmp_path, date(2026, 1, 1), database_url=f"sqlite:///{tmp_path}/shop.db")
    app.database = Database(app.settings, create=True)
    with app.database.write() as tx:
        shop.metadata.create_all(tx.connection)
        tx.execute(shop.invoices.insert(), [{"customer_id": each, "month": "2026-01", "cents": 5} for each in billed])
        tx.execute(shop.mails.insert(), [{"customer_id": each, "month": "2026-01"} for each in mailed])
        tx.execute(shop.summaries.insert(), [{"month": "2026-01", "cents": cents} for cents in summaries])
    assert story.check_books(app, ["2026-01"], 2) is right
    app.database.close()


def test_no_private_schema_is_promised_behind_a_pooler(new_database, shared_server):
    url = new_database("postgres")
    with PgBouncer(shared_server("postgres")) as pooler:
        settings = load_settings(database_url=pooler.url_for(url))
        with pytest.raises(SetupError, match="PgBouncer"), scratch_space(settings, "private"):
            pass
