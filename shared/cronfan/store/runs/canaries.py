"""Finding the canaries that have ended. A canary's work includes its items' `each` followers and their children."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import exists, func, select

from cronfan.model.item_states import ItemState
from cronfan.model.run_states import Phase, RunState
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import links
from cronfan.store.runs import query as run_query
from cronfan.store.runs.approvals import Subject
from cronfan.store.runs.query import SCAN_WAITS, Run
from cronfan.store.schema.tables import GATHERS, approvals, gathers, items, repairs, runs, snoozes, waits


class Part(NamedTuple):
    """The items that one job has in a canary."""

    job: str
    run_ids: Sequence[int]


_c, _fed, _parent_wait = items.c, runs.alias("fed"), waits.alias("parent_wait").c
_SNOOZING_SINCE = select(snoozes.c.since).where(snoozes.c.item_id == _c.id).correlate(items).scalar_subquery()
_WAITING_UNTIL = select(waits.c.until).where(waits.c.item_id == _c.id).correlate(items).scalar_subquery()
# An item that has failed is to be tried again, and the canary must see how that ends.
_HAS_WAITED = (_c.attempts == 0) & func.coalesce(_SNOOZING_SINCE, _WAITING_UNTIL).is_not(None)
_IS_BUSY = _c.state.in_([ItemState.QUEUED, ItemState.RUNNING]) & ((_c.state == ItemState.RUNNING) | ~_HAS_WAITED)


def _has_busy_item(job: Any, run_id: Any) -> Any:
    return exists().where(_c.job == job, _c.run_id == run_id, _IS_BUSY).correlate_except(items)


TO_JUDGE = select(runs.c.id).where(
    runs.c.phase == Phase.OPEN,
    runs.c.state == RunState.FANNING_OUT,
    SCAN_WAITS,
    ~runs.c.stopped,
    ~exists().where(approvals.c.run_id == runs.c.id, approvals.c.subject == Subject.CANARY),
    ~exists().where(repairs.c.job == runs.c.job, ~repairs.c.deferred),
    ~_has_busy_item(runs.c.job, runs.c.id),
    ~exists().where(_fed.c.parent_run_id == runs.c.id, _has_busy_item(_fed.c.job, _fed.c.id)),
    ~exists().where(
        _parent_wait.run_id == runs.c.id,
        gathers.c.id == _parent_wait.gather_id,
        _has_busy_item(gathers.c.job, gathers.c.id + GATHERS),
    ),
)
"""The canaries that seem to have ended. This looks only one step down."""


def is_to_judge(tx: Tx, run: Run) -> bool:
    return tx.execute(TO_JUDGE.where(runs.c.id == run.id)).first() is not None


def fed_by(tx: Tx, run_id: int) -> list[int]:
    """The runs that get their items from this one through `each`, directly or not. Parents come first."""
    found = [run_id]
    for parent in found:
        fed = tx.execute(select(runs.c.id).where(runs.c.parent_run_id == parent).order_by(runs.c.id)).scalars()
        found += [each for each in fed if each not in found]
    return found[1:]


def stages(tx: Tx, run: Run) -> list[Part]:
    return [Part(each.job, [each.id]) for each in (run, *(run_query.get(tx, fed) for fed in fed_by(tx, run.id)))]


def awaited_children(tx: Tx, part: Part) -> list[Part]:
    """Those for which the part's items wait in `gather`, and their followers."""
    query = select(gathers.c.job, gathers.c.id).where(tx.dialect.is_in(waits.c.run_id, part.run_ids))
    query = query.where(gathers.c.id == waits.c.gather_id, _c.id == waits.c.item_id, _c.job == part.job)
    by_job = defaultdict(list)
    for job, gather_id in tx.execute(query.where(_c.state == ItemState.QUEUED)):
        by_job[job].append(GATHERS + gather_id)
    return [Part(name, ids) for job, ids in by_job.items() for name in (job, *sorted(links.fed_jobs(tx, job) - {job}))]


def has_busy_item(tx: Tx, part: Part, patience: timedelta) -> bool:
    """An item that waits is busy too, unless that takes `patience`: its snoozes together, or the rest of its wait."""
    unfinished = _c.state.in_([ItemState.QUEUED, ItemState.RUNNING])
    query = select(_IS_BUSY, _c.due_at, _SNOOZING_SINCE, _WAITING_UNTIL).where(*_of_part(tx, part), unfinished)
    for is_busy, due_at, snoozing_since, until in tx.execute(query).all():
        waits_long = until is not None and until - tx.now >= patience
        snoozes_long = snoozing_since is not None and max(due_at, tx.now) - snoozing_since >= patience
        if is_busy or not (waits_long or snoozes_long):
            return True
    return False


def count_dead(tx: Tx, part: Part) -> int:
    return int(tx.execute(select(func.count()).where(*_of_part(tx, part), _c.state == ItemState.DEAD)).scalar())


def _of_part(tx: Tx, part: Part) -> tuple[Any, Any]:
    return _c.job == part.job, tx.dialect.is_in(_c.run_id, part.run_ids)
