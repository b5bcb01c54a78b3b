"""`atomic=True`: the ORM's writes and the item's completion, in one transaction of Django's."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext

from django.db import connection, transaction
from sqlalchemy.exc import DBAPIError

from cronfan.store.db.callers import CallersTx
from cronfan.store.db.faults import Fault, fault_of, is_lock_timeout
from cronfan.store.db.sessions import CompletionConflict
from cronfan.store.db.transaction import Tx
from cronfan_tools.django.borrowed import BorrowedDatabase
from cronfan_tools.django.connections import noticing_loss

log = logging.getLogger("cronfan.worker")

# SQLite serves those who wait for its write lock in no order, so the threads of a process queue here.
_turn = threading.Lock()


def run_atomically(database: BorrowedDatabase, call: Callable[[], None], complete: Callable[[Tx], bool]) -> bool:
    """Returns whether it committed, which it does if `complete` says so."""
    committed = threading.Event()
    try:
        with nullcontext() if database.dialect.concurrent_writers else _turn, noticing_loss(), ExitStack() as stack:
            tx = _begin(database, stack)
            transaction.on_commit(committed.set)
            call()
            # A handler that has caught a database error outside an inner `atomic` has lost its writes.
            connection.validate_no_broken_transaction()
            # A new Tx, whose time is that of the handler's end.
            completed = _complete(CallersTx(tx.connection, database), complete)
            transaction.set_rollback(not completed)
    except Exception:
        if not committed.is_set():
            raise
        log.exception("An on_commit callback failed. The item is done, so it is not called again")
        return True
    return completed


def _begin(database: BorrowedDatabase, stack: ExitStack) -> Tx:
    """A wait for SQLite's write lock is no fault of the item's, however long it takes."""
    while True:
        try:
            return stack.enter_context(database.write())
        except Exception as error:
            if not is_lock_timeout(error):
                raise


def _complete(tx: Tx, complete: Callable[[Tx], bool]) -> bool:
    try:
        return complete(tx)
    except DBAPIError as error:
        if fault_of(error) in (Fault.CONFLICT, Fault.LOCK_TIMEOUT):
            raise CompletionConflict(str(error.orig)) from error
        raise
