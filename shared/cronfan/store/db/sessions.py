"""The sessions that handlers and sources get, which only cronfan commits and closes."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sqlalchemy import Connection, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from cronfan.errors import CronfanError, Reject, UsageError
from cronfan.store.db import session_factories
from cronfan.store.db.database import Database
from cronfan.store.db.faults import Fault, fault_of
from cronfan.store.db.pooled import Pooled
from cronfan.store.db.session_factories import SessionFactory
from cronfan.store.db.transaction import Tx, in_schema
from cronfan.store.dialects.interface.driver import Begin
from cronfan.store.dialects.interface.queries import Statement

_GUARD = "cronfan_guard"
# After this long with the only write lock, a handler pauses, so that those who poll for the lock get a turn.
_LONG_LOCK_SECONDS = 0.05


class TransactionEnded(Reject):
    def __init__(self) -> None:
        super().__init__(
            "the handler ended the transaction of ctx.session itself, with a COMMIT or ROLLBACK in SQL or on the "
            "driver's connection. Its writes may be stored, so the item is not retried. Remove that statement: "
            "ctx.session commits when the handler returns."
        )


class CompletionConflict(CronfanError):
    """The handler succeeded, but another transaction kept its item from being completed."""


class _CompletionTx(Tx):
    defers = True

    def defer(self, sql: str, parameters: Mapping[str, Any]) -> None:
        Pooled.of(self.connection.connection).driver.defer(in_schema(sql, self.schema), parameters)

    def attempt(self, statements: Sequence[Statement], otherwise: Callable[[], None]) -> None:
        placed = [(in_schema(sql, self.schema), parameters) for sql, parameters in statements]
        Pooled.of(self.connection.connection).driver.attempt(placed, otherwise)


class HandlerSession:
    """The session of one handler call, opened when it is first used.

    Where the database has one write lock, opening takes it, inside the context manager that `lock_wait` returns.
    """

    def __init__(
        self,
        database: Database,
        factory: SessionFactory,
        lock_wait: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.opened: Session | None = None
        self._database, self._factory, self._lock_wait = database, factory, lock_wait
        self._pooled: Pooled | None = None
        self._ended: TransactionEnded | None = None
        self._locked_at = math.inf

    def get(self) -> Session:
        session = self.without_waiting()
        if self._locked_at == math.inf and not self._database.dialect.concurrent_writers:
            with self._lock_wait():
                session.connection()
            self._locked_at = time.monotonic()
        return session

    def without_waiting(self) -> Session:
        """For the event loop. The write lock is left to the next `get`, or to the first statement."""
        if self.opened is None:
            session = _open(self._database, self._factory, Begin.HANDLER)
            session.info[_GUARD] = self
            # Leaving `with ctx.session:` would drop the writes without a word, and the item would still be done.
            vars(session)["close"] = lambda: None
            self.opened, self._locked_at = session, math.inf
        return self.opened

    def commit(self, complete: Callable[[Tx], bool]) -> bool | None:
        """Commit the writes together with what `complete` does, unless it says that the claim has been lost.

        Returns what `complete` returned, or None without calling it if the handler has left no transaction open.
        """
        if (session := self.opened) is None:
            return None
        self._check_transaction()
        session.flush()
        if not session.in_transaction():
            return None
        connection, database = session.connection(), self._database
        try:
            (pooled := Pooled.of(connection.connection)).take_over()
            if not complete(_CompletionTx(connection, database.clock, database.settings.notify, database.schema)):
                return False
            pooled.driver.hand_back()
            del session.info[_GUARD]
            session.commit()
        except DBAPIError as error:
            if fault_of(error) is Fault.CLAIM_LOST:
                return False
            if fault_of(error) in (Fault.CONFLICT, Fault.LOCK_TIMEOUT):
                raise CompletionConflict(str(error.orig)) from error
            raise
        return True

    def commit_and_go_on(self, work: Callable[[Tx], bool]) -> bool | None:
        """`commit`, for a checkpoint. The handler keeps its session, and the objects that it has loaded."""
        if (session := self.opened) is None:
            return None
        try:
            committed = self.commit(work)
        finally:
            session.info[_GUARD] = self
        if committed is False:
            session.rollback()
        self._locked_at = math.inf
        return committed

    def roll_back_and_go_on(self) -> None:
        if self.opened is not None:
            self._check_transaction()
            self.opened.rollback()
            self._locked_at = math.inf

    def within(self, work: Callable[[Tx], bool]) -> bool | None:
        if self.opened is None or not self.opened.in_transaction():
            return None
        return work(Tx(self.opened.connection(), self._database.clock, False, self._database.schema))

    def has_writes(self) -> bool:
        if (session := self.opened) is None:
            return False
        if session.new or session.deleted or any(map(session.is_modified, session.dirty)):
            return True
        pooled = self._pooled
        return pooled is not None and pooled.check_transaction == self._check_transaction and pooled.has_written

    def is_nested(self) -> bool:
        return self.opened is not None and self.opened.in_nested_transaction()

    def discard(self) -> None:
        """Roll back whatever has not been committed. The next `get` opens a new session."""
        session, self.opened = self.opened, None
        if session is None:
            return
        self._notice_end()
        self._pooled = None
        session.info.pop(_GUARD, None)
        del vars(session)["close"]
        try:
            session.close()
        except Exception:
            session.invalidate()
        if time.monotonic() - self._locked_at > _LONG_LOCK_SECONDS:
            time.sleep(0.01)

    def real_cause(self, error: BaseException) -> BaseException:
        """What to record for a call that failed with this error, once the session has been discarded."""
        return self._ended or error

    def _guard(self, connection: Connection) -> None:
        vars(connection)["commit"] = _refuse_commit
        self._pooled = Pooled.of(connection.connection)
        self._pooled.check_transaction = self._check_transaction

    def _check_transaction(self) -> None:
        self._notice_end()
        if self._ended:
            raise self._ended

    def _notice_end(self) -> None:
        pooled = self._pooled
        # After a rollback of the session, its connection may already serve another handler.
        ours = pooled is not None and pooled.check_transaction == self._check_transaction
        if pooled and ours and not pooled.aborted and pooled.driver.transaction_ended():
            self._ended = self._ended or TransactionEnded()


def scan_session(database: Database, factory: SessionFactory) -> Session:
    return _open(database, factory, Begin.SCAN)


def plain_session(database: Database) -> Session:
    """For a test's own data. It never keeps the only write lock, for which the test's handlers would wait."""
    return Session(database.engine(Begin.HANDLER if database.dialect.concurrent_writers else Begin.SCAN))


def _open(database: Database, factory: SessionFactory, mode: Begin) -> Session:
    """A session of the app's own kind, but on cronfan's connections."""
    # The test kit has checked as much as it can without reaching the app's real database.
    if not database.clock:
        session_factories.check(factory, database)
    session = factory(binds={}) if isinstance(factory, sessionmaker) else factory()
    session.bind = database.engine(mode)
    return session


def _refuse_commit() -> None:
    raise UsageError(
        "ctx.session commits when the handler returns, together with the item. To act after that commit, "
        "chain another job: other_job.enqueue(..., session=ctx.session)"
    )


@event.listens_for(Session, "before_commit")
def _guard_session(session: Session) -> None:
    if _GUARD in session.info and not session.in_nested_transaction():
        _refuse_commit()


@event.listens_for(Session, "after_begin")
def _guard_connection(session: Session, _transaction: Any, connection: Connection) -> None:
    if (guard := session.info.get(_GUARD)) and connection.engine.pool is getattr(session.bind, "pool", None):
        guard._guard(connection)
