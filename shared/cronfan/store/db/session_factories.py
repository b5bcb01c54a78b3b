"""Checking the app's `session_factory`. Its sessions are put on cronfan's database, so they must be meant for it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

from sqlalchemy import URL, Engine, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from cronfan.errors import ConfigError
from cronfan.store.db.database import Database

SessionFactory = Callable[..., Session]

_checked: WeakKeyDictionary[Database, SessionFactory] = WeakKeyDictionary()


def check(factory: SessionFactory, database: Database) -> None:
    """Where the addresses differ, as behind a pooler, both are asked who they are."""
    if _checked.get(database) is not factory:
        for engine in _engines(factory):
            if not _same_address(engine.url, database.url) and not _same_identity(engine, database):
                raise _mismatch(engine.url, database.url)
        _checked[database] = factory


def check_names(factory: SessionFactory, urls: list[URL]) -> None:
    """Without connecting: each database of the factory must be named like one of these, if any are given."""
    for engine in _engines(factory):
        if urls and _name(engine.url) not in map(_name, urls):
            raise _mismatch(engine.url, urls[0])


def _engines(factory: SessionFactory) -> Iterator[Engine]:
    session = factory()
    if not isinstance(session, Session):
        raise ConfigError(
            f"session_factory must make a plain Session, not {type(session).__name__}: give it a sessionmaker. "
            "Async handlers use that through ctx.async_session"
        )
    binds = factory.kw.get("binds") if isinstance(factory, sessionmaker) else None
    return (bind.engine for bind in (session.bind, *(binds or {}).values()) if bind is not None)


def _name(url: URL) -> tuple[str, object]:
    kind = url.get_backend_name().replace("mariadb", "mysql")
    return kind, Path(url.database or "").resolve() if kind == "sqlite" else url.database


def _same_address(theirs: URL, ours: URL) -> bool:
    servers = [(url.host, url.port, *map(url.query.get, ("host", "port", "unix_socket"))) for url in (theirs, ours)]
    return _name(theirs) == _name(ours) and servers[0] == servers[1]


def _same_identity(engine: Engine, database: Database) -> bool:
    if (query := database.dialect.identity) is None or _name(engine.url)[0] != _name(database.url)[0]:
        return False
    with database.read() as tx:
        ours = tx.rows(query)[0][0]
    try:
        with engine.connect() as connection:
            return bool(connection.scalar(text(query)) == ours)
    except DBAPIError as error:
        raise ConfigError(
            f"session_factory is bound to {_place(engine.url)}, which cannot be reached to see whether it is "
            "cronfan's database. If it is, use the same address for both, or a sessionmaker with no bind"
        ) from error


def _mismatch(theirs: URL, ours: URL) -> ConfigError:
    return ConfigError(
        f"session_factory is bound to {_place(theirs)}, but ctx.session and scan.session are on cronfan's database, "
        f"{_place(ours)}. Point CRONFAN_DATABASE_URL at the app's database; or remove session_factory, and open "
        "your own session for the other one"
    )


def _place(url: URL) -> str:
    return URL.create(url.get_backend_name(), host=url.host, port=url.port, database=url.database).render_as_string()
