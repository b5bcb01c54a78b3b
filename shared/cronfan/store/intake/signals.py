"""Signals: facts that are stored under a name. Storing one takes plain SQL, so it can run on Django's connection."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam, false, select, true

from cronfan.model.item_states import ItemState
from cronfan.model.privacy.fields import PrivateNames, dump_names, load_names
from cronfan.runtime.processes import new_id
from cronfan.store.db.transaction import Sql, Tx
from cronfan.store.schema.tables import GATHERS, NO_RUN, gathers, inbox, items, jobs, runs, signals

_c = signals.c
_FIND = "SELECT payload, mark FROM cronfan_signals WHERE name = :name"
_INSERT = """
INSERT INTO cronfan_signals (name, payload, sent_at, mark, private) VALUES (:name, :payload, :sent_at, :mark, :private)
"""
_READ = select(_c.payload, _c.sent_at, _c.private).where(_c.name == bindparam("name"))
_UNDELIVERED = select(_c.name).where(_c.delivered == false()).order_by(_c.sent_at)
ANY_UNDELIVERED = select(true()).where(_UNDELIVERED.limit(1).scalar_subquery().is_not(None))


class Stored(NamedTuple):
    payload: str
    sent_at: datetime
    private: PrivateNames


def add(sql: Sql, name: str, payload: str, sent_at: datetime | None, private: PrivateNames) -> str | None:
    """The only way for a signal to be stored. Returns None if it is new, or else the payload that the name has."""
    dialect, mark = sql.dialect, new_id()
    named = {"name": dialect.key_parameter(name)}
    # Inserting a known name would lock its row on MySQL until the caller commits.
    found = sql.rows(_FIND, named)
    # A second round is for a signal that was pruned between the two statements.
    while not found:
        values = {"payload": payload, "sent_at": dialect.time_parameter(sent_at or sql.now), "mark": mark}
        sql.rows(
            _INSERT + dialect.skip_known_rows.format(column="mark"), named | values | {"private": dump_names(private)}
        )
        found = sql.rows(_FIND + dialect.past_snapshot, named)
    return None if found[0][1] == mark else str(found[0][0])


def read(tx: Tx, name: str) -> Stored | None:
    row = tx.execute(_READ, {"name": name}).first()
    return row and Stored(row.payload, row.sent_at, load_names(row.private))


def is_in_inbox(tx: Tx, name: str, by: datetime) -> bool:
    """Whether it was sent by that time, in a row that the leader has yet to take."""
    c = inbox.c
    query = select(c.id).where(c.rejected == false(), c.signal == name, c.created_at <= by).order_by(c.rejected, c.id)
    return tx.execute(query.limit(1)).first() is not None


def set_payload(tx: Tx, name: str, payload: str) -> None:
    tx.execute(signals.update().where(_c.name == name).values(payload=payload))


def existing(tx: Tx, names: Collection[str]) -> set[str]:
    return set(tx.execute(select(_c.name).where(_c.name.in_(names))).scalars()) if names else set()


def lock_undelivered(tx: Tx, limit: int) -> list[str]:
    query = _UNDELIVERED.limit(tx.dialect.first(limit)).with_for_update(skip_locked=True)
    return list(tx.execute(tx.dialect.using(query, signals, "cronfan_signals_by_age")).scalars())


def mark_delivered(tx: Tx, names: Collection[str]) -> None:
    if names:
        tx.execute(tx.dialect.using(signals.update(), signals).where(_c.name.in_(names)).values(delivered=True))


def sent_before(tx: Tx, moment: datetime, limit: int) -> list[str]:
    query = select(_c.name).where(_c.delivered == true(), _c.sent_at < moment).order_by(_c.sent_at)
    return list(tx.execute(query.limit(tx.dialect.first(limit))).scalars())


def delete(tx: Tx, names: Collection[str]) -> None:
    if names:
        tx.execute(signals.delete().where(_c.name == bindparam("gone")), [{"gone": name} for name in names])


def unfinished_since(tx: Tx) -> datetime | None:
    """No item that is queued, running or dead is older than this. Ids rise with age, so a few probes per job do."""
    c = items.c

    def first(column: Any, state: ItemState, lowest: int, highest: int) -> Any:
        query = select(column).where(c.job == jobs.c.name, c.state == state, c.run_id.between(lowest, highest))
        return query.order_by(c.run_id, c.id).limit(1).correlate(jobs).scalar_subquery()

    times = []
    for state in (ItemState.QUEUED, ItemState.RUNNING, ItemState.DEAD):
        of_run = select(runs.c.created_at).where(runs.c.id == first(c.run_id, state, NO_RUN + 1, GATHERS))
        of_gather = select(gathers.c.created_at)
        of_gather = of_gather.where(gathers.c.id == first(c.run_id, state, GATHERS + 1, 2 * GATHERS) - GATHERS)
        times += [first(c.created_at, state, NO_RUN, NO_RUN), of_run.scalar_subquery(), of_gather.scalar_subquery()]
    return min((time for row in tx.execute(select(*times).select_from(jobs)) for time in row if time), default=None)
