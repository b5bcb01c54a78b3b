"""The periods for which followers wait. Those that some parent has finished are stored, so no history is read."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import and_, exists, func, select, union_all

from cronfan.model.revisions import LinkKind
from cronfan.model.run_states import Phase, RunState
from cronfan.store.db.transaction import Tx
from cronfan.store.runs.query import Kind
from cronfan.store.schema.tables import links, open_joins, runs, skips

_c = open_joins.c
_MOST_CLEARED = 200


def note(tx: Tx, follower: str, parent_run_ids: Collection[int]) -> None:
    """These runs have succeeded, and the follower, whose lock the caller holds, waits for others.

    This also clears away earlier periods for which it has got a run or a skip since.
    """
    undecided = exists().where(runs.c.id == _c.run_id, _is_undecided(follower))
    oldest = select(_c.run_id, undecided).where(_c.job == follower).order_by(_c.run_id).limit(_MOST_CLEARED)
    if decided := [run_id for run_id, is_undecided in tx.execute(oldest) if not is_undecided]:
        tx.execute(open_joins.delete().where(_c.job == follower, tx.dialect.is_in(_c.run_id, decided)))
    tx.insert_missing(open_joins, [{"job": follower, "run_id": run_id} for run_id in parent_run_ids])


def awaited(tx: Tx, most: int, follower: str | None = None) -> list[tuple[str, int]]:
    """Followers, each with the oldest runs of its parents for which it may yet get one.

    Without a name, all that follow with `after`.
    """
    c, after = runs.c, links.c.kind == LinkKind.AFTER
    query = select(links.c.follower, c.id, c.scheduled_at).where(c.job == links.c.parent)
    query = query.where(_is_undecided(links.c.follower))
    query = query.where(after if follower is None else links.c.follower == follower)
    found = union_all(
        # A run that started before a follower with `each` was added will never feed it.
        query.where(c.phase == Phase.OPEN, after | (c.state == RunState.PENDING)),
        query.where(after, c.state == RunState.FAILED, c.dismissed_at.is_(None)),
        query.where(after, _c.job == links.c.follower, c.id == _c.run_id),
    ).subquery()
    place = func.row_number().over(partition_by=found.c.follower, order_by=(found.c.scheduled_at, found.c.id))
    ranked = select(found.c.follower, found.c.id, place.label("place")).subquery().c
    return list(tx.execute(select(ranked.follower, ranked.id).where(ranked.place <= most).order_by(ranked.place)))


def _is_undecided(follower: Any) -> Any:
    """For a query on its parents' runs: the follower has neither a run nor a skip for the period."""
    c, own, skip = runs.c, runs.alias("own").c, skips.c
    within = and_(c.kind != Kind.LABEL, skip.period_start <= c.period_start, skip.period_end >= c.period_end)
    holds = within | (skip.first_period == c.period) | (skip.last_period == c.period)
    skipped = exists().where(skip.job == follower, skip.period_end >= c.period_start, skip.schedule.is_(None), holds)
    has_run = exists().where(own.job == follower, own.period == c.period)
    return ~has_run.correlate(runs, links) & ~skipped.correlate(runs, links)
