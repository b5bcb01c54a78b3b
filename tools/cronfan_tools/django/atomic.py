"""`atomic=True`: the ORM's writes and the item's completion, in one transaction of Django's."""

import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext
from typing import Any, NoReturn, Self

from django.db import connection, transaction

from cronfan import UsageError
from cronfan.model import statements
from cronfan.store.db.callers import CallersTx
from cronfan.store.db.faults import Fault, fault_of, is_lock_timeout
from cronfan.store.db.sessions import CompletionConflict
from cronfan.store.db.transaction import Tx
from cronfan_tools.django import other_databases
from cronfan_tools.django.borrowed import BorrowedDatabase
from cronfan_tools.django.connections import noticing_loss

log = logging.getLogger("cronfan.worker")

NO_ASYNC = "Django has no transactions in async code, so atomic needs a plain def. For async code, give atomic=False"
# SQLite serves those who wait for its write lock in no order, so the threads of a process queue here.
_turn = threading.Lock()


class _Transaction:
    """The handler's. A checkpoint ends it and begins the next."""

    def __init__(self, database: BorrowedDatabase) -> None:
        self._database, self._stack, self._has_written = database, ExitStack(), False

    def __enter__(self) -> Self:
        self._begin()
        self._depth = other_databases.depth(connection)
        connection.execute_wrappers.append(self._watch)
        connection.cronfan_note = self._note
        return self

    def __exit__(self, *raised: Any) -> None:
        del connection.cronfan_note
        connection.execute_wrappers.remove(self._watch)
        self._stack.__exit__(*raised)

    def has_writes(self) -> bool:
        return self._has_written

    def is_nested(self) -> bool:
        return other_databases.depth(connection) > self._depth

    def within(self, work: Callable[[Tx], bool]) -> bool:
        # A handler that has caught a database error outside an inner `atomic` has lost its writes.
        connection.validate_no_broken_transaction()
        # A new Tx, whose time is the present.
        return work(CallersTx(self._connection, self._database))

    def commit(self, work: Callable[[Tx], bool]) -> bool:
        """Unless the work says that the claim is lost."""
        committed = threading.Event()
        try:
            done = self.within(work)
            transaction.set_rollback(not done)
            # In front of the handler's own callbacks, any of which may raise.
            transaction.on_commit(committed.set)
            connection.run_on_commit.insert(0, connection.run_on_commit.pop())
            self._stack.close()
        except Exception as error:
            if committed.is_set():
                log.exception("An on_commit callback failed. The work has committed, so it is not called again")
                return True
            if fault_of(error) in (Fault.CONFLICT, Fault.LOCK_TIMEOUT):
                raise CompletionConflict(str(error.__cause__ or error)) from error
            raise
        return done

    def commit_and_go_on(self, work: Callable[[Tx], bool]) -> bool:
        try:
            return self.commit(work)
        finally:
            self.roll_back_and_go_on()

    def roll_back_and_go_on(self) -> None:
        if other_databases.depth(connection) >= self._depth:
            transaction.set_rollback(True)
        self._stack.close()
        self._begin()

    def _begin(self) -> None:
        """A wait for SQLite's write lock is no fault of the item's, however long it takes."""
        while True:
            try:
                self._connection = self._stack.enter_context(self._database.write()).connection
            except Exception as error:
                if not is_lock_timeout(error):
                    raise
            else:
                self._has_written = False
                return

    def _watch(self, send: Any, sql: Any, *rest: Any) -> Any:
        self._note(str(sql))
        return send(sql, *rest)

    def _note(self, statement: str) -> None:
        self._has_written = self._has_written or statements.writes(statement)


def run_atomically(database: BorrowedDatabase, call: Callable[[Any], None], complete: Callable[[Tx], bool]) -> bool:
    """Returns whether it committed, which it does if `complete` says so."""
    turn = nullcontext() if database.dialect.concurrent_writers else _turn
    with turn, noticing_loss(), _Transaction(database) as own:
        with other_databases.refusing_writes():
            call(own)
        return own.commit(complete)


def refuse_awaitable(awaitable: Awaitable[Any]) -> NoReturn:
    """For a plain function that turns out to wrap an async one, whose writes would be outside the transaction."""
    if inspect.iscoroutine(awaitable):
        awaitable.close()
    raise UsageError(NO_ASYNC)
