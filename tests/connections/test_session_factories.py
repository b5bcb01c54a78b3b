"""A `session_factory` that is meant for another database is refused, since its rows would go to cronfan's."""

import pytest
from sqlalchemy import Column, Integer, MetaData, Table, create_engine, text
from sqlalchemy.ext.asyncio import async_sessionmaker
from sqlalchemy.orm import Session, sessionmaker

from cronfan import App, ConfigError
from cronfan.model import urls
from cronfan.store.db.sessions import scan_session
from cronfan_tools.testing import Harness

ORDERS = Table("orders", MetaData(), Column("id", Integer))


def engine_for(url, **changes):
    return create_engine(urls.database_url(url).set(**changes))


def open_session(url, factory):
    database = App(database_url=url).database
    try:
        with scan_session(database, factory) as session:
            return session.scalar(text("SELECT 1"))
    finally:
        database.close()


@pytest.mark.parametrize("kind", ["postgres", pytest.param("mysql", marks=pytest.mark.ci)])
def test_the_same_database_is_known_by_any_address_and_another_is_refused(new_database, kind):
    ours, other = new_database(kind), engine_for(new_database(kind))
    renamed = engine_for(ours, host="localhost")
    assert renamed.url.host != urls.database_url(ours).host

    assert [open_session(ours, sessionmaker(bind)) for bind in (engine_for(ours), renamed, None)] == [1, 1, 1]
    for factory in (sessionmaker(other), sessionmaker(binds={ORDERS: other}), lambda: Session(other)):
        with pytest.raises(ConfigError, match=f"session_factory is bound to .*/{other.url.database}, but"):
            open_session(ours, factory)
    renamed.dispose(), other.dispose()


def test_a_worker_does_not_start_with_another_database_s_factory(new_system):
    system = new_system("sqlite", migrated=True)
    system.deploy("""
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker
app = App(session_factory=sessionmaker(create_engine("sqlite:///shop.db")))
app.job("order")(lambda ctx: None)
""")
    worker = system.start("worker")

    assert worker.process.wait(60) != 0
    assert "session_factory is bound to sqlite:///shop.db" in worker.log


def test_the_harness_compares_with_the_settings_and_connects_to_neither(tmp_path):
    shop, factory = f"sqlite:///{tmp_path}/shop.db", sessionmaker(create_engine(f"sqlite:///{tmp_path}/./shop.db"))

    Harness(App(database_url=shop, session_factory=factory)).close()
    with pytest.raises(ConfigError, match="session_factory is bound to"):
        Harness(App(database_url=f"sqlite:///{tmp_path}/jobs.db", session_factory=factory))
    assert list(tmp_path.iterdir()) == []


def test_async_sessions_are_refused_since_their_statements_would_never_be_awaited():
    with pytest.raises(ConfigError, match="plain Session, not AsyncSession"):
        Harness(App(session_factory=async_sessionmaker()))
