"""Committing in the middle of a call, together with whatever the handler's transaction holds."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy.exc import DBAPIError

from cronfan import App, Context
from cronfan.job.kept import KeptItems
from cronfan.store.db.database import Database
from cronfan.store.db.faults import Fault, fault_of
from cronfan.store.db.transaction import Tx

Work = Callable[[Tx], bool]
"""False means that the claim was lost, and that everything is to be rolled back."""


class HandlersTransaction(Protocol):
    """That of `ctx.session`, or Django's with `atomic=True`."""

    def has_writes(self) -> bool: ...

    def is_nested(self) -> bool:
        """Whether the handler is inside a savepoint of its own."""

    def within(self, work: Work) -> bool | None:
        """Do the work in it, and leave it open. None if it is not open."""

    def commit_and_go_on(self, work: Work) -> bool | None:
        """Do the work in it, and commit. None if it is not open."""

    def roll_back_and_go_on(self) -> None: ...


class Host(Protocol):
    """What checkpoints ask of their call."""

    app: App
    database: Database
    kept: KeptItems

    @property
    def ctx(self) -> Context: ...

    @property
    def transaction(self) -> HandlersTransaction | None: ...

    def waiting_for_lock(self) -> AbstractContextManager[object]: ...

    def exit_if_forked(self, error: BaseException | None) -> None: ...

    async def on_thread(self, function: Callable[[], object]) -> object: ...


class _Lost(Exception):
    pass


def commit(host: Host, work: Work, *, once: bool = False) -> bool:
    """`once` if the work suits `Database.write_once`."""
    with host.waiting_for_lock():
        committed = host.transaction.commit_and_go_on(work) if host.transaction else None
        return _alone(host.database, work, once=once) if committed is None else committed


def write_beside(host: Host, work: Work) -> bool:
    """Leave the handler's transaction open, since it may be reading. If it has the only write lock, join it."""
    with host.waiting_for_lock():
        joins = not host.database.dialect.concurrent_writers
        done = host.transaction.within(work) if host.transaction and joins else None
        return _alone(host.database, work) if done is None else done


def _alone(database: Database, work: Work, *, once: bool = False) -> bool:
    while True:
        try:
            with database.write_once() if once else database.write() as tx:
                if not work(tx):
                    raise _Lost
        except _Lost:
            return False
        except DBAPIError as error:
            # A step has had its effect, so waiting is better than calling it again.
            if fault_of(error) not in (Fault.LOCK_TIMEOUT, Fault.CONFLICT):
                raise
        else:
            return True
