"""One connection in a pool: the deadline on each of its calls, and the state of the transaction on it."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from cronfan.errors import UsageError
from cronfan.model import statements
from cronfan.store.db.watchdog import Wait
from cronfan.store.dialects.interface.driver import Begin, Driver, Fault, Limits, Pulse

ServedCheck = Callable[[Driver, Limits], bool]


class Pooled:
    """`is_served` is given for an app's connection, whose statements may take any time while the server works."""

    def __init__(self, driver: Driver, limits: Limits, is_served: ServedCheck | None) -> None:
        self.driver, self.limits, self._is_served = driver, limits, is_served
        self.mode: Begin | None = None
        self.connected_at = time.monotonic()
        self.returned_at: float | None = None
        self.check_transaction: Callable[[], None] | None = None
        """Called around each statement of a handler."""
        self.setup = Wait(driver, limits.answer)
        self.aborted = False
        self.has_written = False
        """Whether a handler has sent a write in this transaction, after which it can reach no checkpoint."""
        self._last_error: BaseException | None = None
        self._pid = os.getpid()
        driver.raw.cronfan = self

    @staticmethod
    def of(connection: Any) -> "Pooled":
        """From a driver's connection, or the pool's proxy for one."""
        pooled: Pooled = connection.cronfan
        return pooled

    def begin(self) -> None:
        self.aborted, self._last_error, self.has_written = False, None, False
        with Wait(self.driver, self.limits.answer):
            self.driver.begin(self.mode, self.limits)

    def take_over(self) -> None:
        self.check_transaction = None
        with Wait(self.driver, self.limits.answer):
            self.driver.take_over(self.limits)

    def execute(self, send: Callable[..., None], cursor: Any, statement: str, parameters: Any) -> None:
        if os.getpid() != self._pid:
            # A forked child that exits from inside `with session.begin_nested()` must not undo its parent's writes.
            if statement.startswith(("ROLLBACK TO SAVEPOINT", "RELEASE SAVEPOINT")):
                return
            raise UsageError("A forked process cannot use its parent's session; give it a connection of its own")
        if self.aborted and self._last_error:
            raise self._last_error
        if check := self.check_transaction:
            check()
            self.has_written = self.has_written or statements.writes(statement)
        with self._wait():
            self.driver.execute(send, cursor, statement, parameters)
        if check:
            check()

    def pulse(self) -> Pulse:
        with Wait(self.driver, self.limits.answer):
            return self.driver.pulse()

    def read_names(self, sql: str) -> list[str]:
        with Wait(self.driver, self.limits.answer):
            return self.driver.read_names(sql, self.limits)

    def commit(self) -> None:
        with self._wait():
            self.driver.commit()

    def rollback(self) -> None:
        self.aborted = False
        if os.getpid() == self._pid:
            with self._wait():
                self.driver.rollback()

    def real_cause(self, error: BaseException, fault: Fault | None) -> BaseException:
        """Remember a statement's error. If it only follows from an earlier one, return that."""
        if fault is not Fault.AFTERMATH or self._last_error is None:
            self._last_error = error
            self.aborted = self.mode is Begin.HANDLER and self.driver.aborts_transaction(fault)
        return self._last_error

    def _wait(self) -> Wait:
        is_served = self._is_served and partial(self._is_served, self.driver, self.limits)
        return Wait(self.driver, self.limits.answer, is_served)
