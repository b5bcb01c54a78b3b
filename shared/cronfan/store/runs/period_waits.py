"""Pending runs that wait for the shorter periods in their own: a row for each job that they still wait for."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import exists, select

from cronfan.model.run_states import Phase, RunState
from cronfan.store.db.transaction import NOW, Tx
from cronfan.store.schema.tables import period_waits, runs

# The end of an awaited run is seen at once. This bounds how late anything else is, such as a skip or a pause.
_CHECK_EVERY = timedelta(minutes=1)
_c, _awaited = period_waits.c, runs.alias("awaited").c
HAS_WAIT = exists().where(_c.run_id == runs.c.id)
"""For a query on pending runs."""
TO_CHECK = select(_c.run_id).where(
    (_c.check_at <= NOW)
    | exists().where(_awaited.phase == Phase.CLOSED, _awaited.job == _c.parent, _awaited.finished_at >= _c.checked_at)
)


def put(tx: Tx, run_id: int, fixes: Mapping[str, str | None]) -> None:
    """`fixes` has each job that is waited for, with the command that mends it if it needs one."""
    remove(tx, run_id)
    times = {"checked_at": tx.now, "check_at": tx.now + _CHECK_EVERY}
    if rows := [{"run_id": run_id, "parent": parent, "fix": fix, **times} for parent, fix in fixes.items()]:
        tx.execute(period_waits.insert(), rows)


def remove(tx: Tx, run_id: int) -> None:
    tx.execute(period_waits.delete().where(_c.run_id == run_id))


def check_all(tx: Tx) -> None:
    tx.execute(period_waits.update().values(check_at=tx.now))


def of_pending_runs(tx: Tx) -> dict[int, dict[str, str | None]]:
    """By run, what `put` was given."""
    is_pending = exists().where(runs.c.id == _c.run_id, runs.c.state == RunState.PENDING)
    found = defaultdict[int, dict[str, str | None]](dict)
    for run_id, parent, fix in tx.execute(select(_c.run_id, _c.parent, _c.fix).where(is_pending).order_by(_c.parent)):
        found[run_id][parent] = fix
    return found
