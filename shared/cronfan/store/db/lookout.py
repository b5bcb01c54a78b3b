"""Asking the database for work only when the answer can have changed.

Work comes from a commit, or from time passing. So the query is about a moment a little ahead, and if there is nothing
then, that holds until the moment comes or the database's pulse shows a commit. Neither needs a notification.
"""

from collections.abc import Collection
from datetime import timedelta
from typing import Any

from sqlalchemy import CompoundSelect, Select

from cronfan.store.db.database import Database
from cronfan.store.db.faults import Fault, fault_of
from cronfan.store.db.pooled import Pooled
from cronfan.store.dialects.interface.driver import Pulse

AHEAD = timedelta(seconds=5)


class Lookout:
    """For one thread. `query` gives the names of what has work by `NOW`, of which only the `wanted` ones count."""

    def __init__(self, database: Database, query: Select[Any] | CompoundSelect[Any], wanted: Collection[str]) -> None:
        self._database, self._query, self._wanted = database, query, frozenset(wanted)
        self._text: str | None = None
        self._nothing_at: Pulse | None = None
        self._connection: Any = None

    def look(self) -> frozenset[str]:
        """The names that have work now, and perhaps some that soon will."""
        if self._database.clock or not self._database.dialect.has_pulse:
            return self._ask(None)
        try:
            return self._look_if_changed()
        except self._database.engine().dialect.loaded_dbapi.Error as error:
            if self._connection is not None:
                self._connection.invalidate()
            if fault_of(error) is Fault.DISCONNECTED:
                self._database.outages.note(refusal=False, drop_connections=True)
            self.close()
        # The usual way tells what the trouble is, if it lasts.
        return self._ask(None)

    def close(self) -> None:
        """Give the connection back. The next look takes one again."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _look_if_changed(self) -> frozenset[str]:
        pooled = self._hold_connection()
        # The pulse comes first, so that a commit which the query just misses shows in the next one.
        pulse, before = pooled.pulse(), self._nothing_at
        if before and pulse.commits == before.commits and pulse.now < before.now + AHEAD:
            return frozenset()
        self._nothing_at = None
        if self._database.dialect.single_statements:
            found = self._wanted.intersection(pooled.read_names(self._as_text()))
        else:
            found = self._ask(pulse)
        self._nothing_at = None if found else pulse
        return found

    def _hold_connection(self) -> Pooled:
        """Taking one from the pool costs more than a pulse, so it is kept."""
        if self._connection is not None:
            pooled = Pooled.of(self._connection)
            if pooled.connected_at >= self._database.outages.stale_before and not pooled.driver.is_displaced():
                return pooled
            self.close()
        self._connection = self._database.engine().raw_connection()
        return Pooled.of(self._connection)

    def _ask(self, pulse: Pulse | None) -> frozenset[str]:
        with self._database.read() as tx:
            moment = {"now": pulse.now + AHEAD} if pulse else {}
            return self._wanted.intersection(tx.timed(self._query, **moment).scalars())

    def _as_text(self) -> str:
        """Written once, since filling in the query's parameters would cost ten times as much as sending it."""
        if self._text is None:
            schema = self._database.schema
            # The driver's own style would double each percent sign.
            kind: Any = type(self._database.engine().dialect)
            self._text = str(
                self._query.compile(
                    dialect=kind(paramstyle="named"),
                    schema_translate_map={None: schema} if schema else None,
                    render_schema_translate=bool(schema),
                    compile_kwargs={"literal_binds": True, "seconds_ahead": AHEAD.seconds},
                )
            )
        return self._text
