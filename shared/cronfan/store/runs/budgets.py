"""What `stop_at` goes by. Whoever ends a claim only appends a failure; all else needs the run's lock."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import distinct, false, func, select, true

from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.runs.query import Run
from cronfan.store.schema.tables import budgets, failures, items

_c, _item = failures.c, items.c
_UNFINISHED = ItemState.QUEUED, ItemState.RUNNING
_FAILS = _item.state.in_([*_UNFINISHED, ItemState.DEAD]) & (_item.attempts > 0)
_STILL_FAILS = select(_item.id).where(_item.id == _c.item_id, _FAILS).scalar_subquery().is_not(None)
RUNS_TO_JUDGE = select(_c.run_id).where(_c.judged == false()).distinct()
RUNS_TO_RESEND = select(budgets.c.run_id).where(budgets.c.resend_after >= 0)


class Standing(NamedTuple):
    """A row of `budgets`."""

    passed_before: int = 0
    spare: int = 0
    counted_at: datetime | None = None
    resend_after: int | None = None


def note_failures(tx: Tx, failed: Collection[tuple[int, int]]) -> None:
    """Each has the id of a run and that of its item."""
    if failed:
        tx.insert(failures, [{"run_id": run_id, "item_id": item_id} for run_id, item_id in failed])


def take_new_failures(tx: Tx, run_id: int) -> int:
    """Mark them as judged, and return how many they are."""
    if ids := tx.execute(select(_c.id).where(_c.judged == false(), _c.run_id == run_id)).scalars().all():
        tx.execute(failures.update().where(tx.dialect.is_in(_c.id, ids)).values(judged=True))
    return len(ids)


def count_failed(tx: Tx, run_id: int) -> int:
    """The items whose latest attempt has failed. A retry by hand, and a finished step, give fresh attempts."""
    query = select(func.count(distinct(_c.item_id))).where(_c.judged == true(), _c.run_id == run_id, _STILL_FAILS)
    return int(tx.execute(query).scalar())


def failed_ids(tx: Tx, run_id: int, limit: int) -> list[int]:
    query = select(_c.item_id).where(_c.judged.in_([False, True]), _c.run_id == run_id, _STILL_FAILS)
    return list(tx.execute(query.distinct().limit(limit)).scalars())


def count_done(tx: Tx, run: Run) -> int:
    return int(tx.execute(select(func.count()).where(*_of_run(run, ItemState.DONE))).scalar())


def count_waiting(tx: Tx, run: Run) -> int:
    """The items that were called, have not failed, and wait to be called again. This reads every queued item."""
    waits = _item.first_attempt_at.is_not(None), _item.attempts == 0, _item.due_at > tx.now
    return int(tx.execute(select(func.count()).where(*_of_run(run, ItemState.QUEUED), *waits)).scalar())


def has_unfinished_item(tx: Tx, run: Run) -> bool:
    return tx.execute(select(_item.id).where(*_of_run(run, *_UNFINISHED)).limit(1)).first() is not None


def queued_ids(tx: Tx, run: Run, after: int, limit: int) -> list[int]:
    query = select(_item.id).where(_item.job == run.job, _item.state == ItemState.QUEUED, _item.run_id <= run.id)
    query = query.where(tx.dialect.beyond((_item.run_id, _item.id), (run.id, after))).order_by(_item.run_id, _item.id)
    query = tx.dialect.using(query.limit(tx.dialect.first(limit)), items, "cronfan_items_by_state")
    return list(tx.execute(query).scalars())


def read(tx: Tx, run_id: int) -> Standing:
    row = tx.execute(select(*budgets.c[Standing._fields]).where(budgets.c.run_id == run_id)).first()
    return Standing._make(row) if row else Standing()


def save(tx: Tx, run_id: int, standing: Standing) -> None:
    tx.insert_missing(budgets, [{"run_id": run_id}])
    tx.execute(budgets.update().where(budgets.c.run_id == run_id).values(standing._asdict()))


def forget(tx: Tx, run_id: int) -> None:
    tx.execute(failures.delete().where(_c.judged.in_([False, True]), _c.run_id == run_id))
    tx.delete(budgets, [run_id])


def _of_run(run: Run, *states: ItemState) -> tuple[Any, ...]:
    return _item.job == run.job, _item.state.in_(states), _item.run_id == run.id
