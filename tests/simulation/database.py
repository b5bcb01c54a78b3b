"""cronfan's database, on which every transaction begins a step of the simulation."""

import re
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from sqlalchemy import event
from sqlalchemy.exc import DBAPIError

from cronfan.store.db.database import Database
from cronfan.store.db.engines import Begin
from cronfan.store.db.faults import is_lock_timeout

_WRITE = re.compile(r"\b(?:INSERT INTO|UPDATE|DELETE FROM)\s+(?:\S+\.)?(?:cronfan|simulated)_(\w+)")


class Disconnected(DBAPIError):
    def __init__(self):
        super().__init__(None, None, ConnectionError("the connection was cut"), connection_invalidated=True)


class SteppingDatabase(Database):
    """Before a transaction, its thread may stall or lose its connection. After one, the reply may be lost.

    Where writers can overlap, it may also stall between two statements. Nobody can wait for its locks meanwhile,
    since all actors share one thread, so each such wait times out at once.
    """

    def __init__(self, settings, world):
        super().__init__(settings, owner=1, clock=world.now, create=True)
        self._world = world
        self.chance = 0
        for mode in (None, Begin.HANDLER):
            event.listen(self.engine(mode), "before_cursor_execute", self._before_statement)

    @contextmanager
    def _transaction(self, mode, seconds=None, lock_wait=None):
        world = self._world
        world.sleep(world.random.expovariate(3) if world.strikes("stall a thread", self.chance) else 0)
        self._cut("cut a connection")
        try:
            with super()._transaction(mode, seconds) as tx:
                yield tx
        except DBAPIError as error:
            if not is_lock_timeout(error) or not world.actor:
                raise
            world.faults["time out on a lock"] += 1
            raise Disconnected from error
        if world.actor and world.actor.written:
            self._cut("lose the reply to a commit")

    def _limits_for(self, seconds):
        return replace(super()._limits_for(seconds), lock=0.001, idle=3600)

    def _cut(self, fault):
        # A handler is spared, since only the real time tells cronfan whether its error came from an outage.
        if self._world.actor and not self._world.actor.task and self._world.strikes(fault, self.chance / 5):
            raise Disconnected

    def _before_statement(self, _connection, _cursor, statement, *_):
        world, actor = self._world, self._world.actor
        if actor is None:
            return
        if self.dialect.concurrent_writers and world.strikes("stall inside a transaction", self.chance / 4):
            written = actor.written
            world.sleep(world.random.expovariate(8))
            actor.written |= written
        actor.written.update(_tables_written(statement))


@cache
def _tables_written(statement):
    tables = _WRITE.findall(statement)
    # The statements that complete an item after a handler's write may go straight to the driver.
    return [*tables, "items", "outbox", "group_items", "group_checks"] if "writes" in tables else tables
