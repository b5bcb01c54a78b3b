"""The sessions that handlers and sources get, which only cronfan commits and closes."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.orm import Session, sessionmaker

from cronfan.errors import UsageError
from cronfan.store.db.database import Database
from cronfan.store.db.engines import Begin

_GUARDED = "cronfan_guarded"


def open_session(database: Database, factory: Callable[..., Session], mode: Begin) -> Session:
    """A session of the app's own kind, but on cronfan's connections, whatever the factory binds it to."""
    session = factory(binds={}) if isinstance(factory, sessionmaker) else factory()
    session.bind = database.engine(mode)
    session.info[_GUARDED] = mode is Begin.HANDLER
    if mode is Begin.HANDLER:
        # Leaving `with ctx.session:` would drop the writes without a word, and the item would still be done.
        vars(session)["close"] = lambda: None
    return session


def commit(session: Session) -> None:
    session.info[_GUARDED] = False
    session.commit()


def close(session: Session) -> None:
    session.info[_GUARDED] = False
    vars(session).pop("close", None)
    session.close()


def _refuse() -> None:
    raise UsageError(
        "ctx.session commits when the handler returns, together with the item. To act after that commit, "
        "chain another job: other_job.enqueue(..., session=ctx.session)"
    )


@event.listens_for(Session, "before_commit")
def _guard_session(session: Session) -> None:
    if session.info.get(_GUARDED) and not session.in_nested_transaction():
        _refuse()


@event.listens_for(Session, "after_begin")
def _guard_connection(session: Session, _transaction: Any, connection: Connection) -> None:
    if session.info.get(_GUARDED):
        vars(connection)["commit"] = _refuse
