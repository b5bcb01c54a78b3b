"""Reading a run's results: all of them, as they were at one time, or not at all."""

from collections.abc import Iterator

from sqlalchemy import select

from cronfan.errors import ResultsNotReady, UsageError
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import RunState
from cronfan.store import runs
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import Run
from cronfan.store.tables import items

_SNOOZE_SECONDS = 2
_FIRST_PAGE, _LARGEST_PAGE, _PAGE_CHARS = 32, 2000, 4_000_000


def read(database: Database, job: str, period: str, *, as_it_ended: bool = False) -> Iterator[tuple[str, str]]:
    """Keys and results as JSON, but for those that are null. No connection is held between pages.

    `as_it_ended` is for hooks, which report on a failed repair too. Other readers wait until that is put right.
    """
    with database.read() as tx:
        run = _closed_run(tx, job, period, as_it_ended)
    c, after, size = items.c, 0, _FIRST_PAGE
    while True:
        with database.read() as tx:
            query = select(c.id, c.key, c.result).where(c.job == job, c.state == ItemState.DONE, c.run_id <= run.id)
            query = query.where(tx.dialect.beyond((c.run_id, c.id), (run.id, after))).order_by(c.run_id, c.id)
            page = tx.execute(
                tx.dialect.using(query.limit(tx.dialect.first(size)), items, "cronfan_items_by_state")
            ).all()
            # Read after the page: a repair reopens the run in the transaction that changes its first item.
            now = _closed_run(tx, job, period, as_it_ended)
        if (now.id, now.revision) != (run.id, run.revision):
            raise ResultsNotReady(_SNOOZE_SECONDS)
        for _, key, result in page:
            if result is None:
                raise UsageError(f"The item {key!r} of {job} ran without result=True; `cronfan redo` gives it a result")
            if result != "null":
                yield key, result
        if len(page) < size:
            return
        largest = max(len(result) for _, _, result in page)
        after, size = page[-1][0], max(1, min(4 * size, _LARGEST_PAGE, _PAGE_CHARS // largest))


def _closed_run(tx: Tx, job: str, period: str, as_it_ended: bool) -> Run:
    run = runs.find(tx, job, period)
    if run is None:
        raise UsageError(f"The job {job!r} has no run for {period!r}, and so no results")
    if run.life.pruned:
        raise UsageError(f"The results of {job} for {period} have been pruned. A longer `keep` would have kept them")
    if run.life.is_open or (run.half_repaired and run.state is RunState.FAILED and not as_it_ended):
        raise ResultsNotReady(_SNOOZE_SECONDS)
    return run
