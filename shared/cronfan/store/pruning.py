"""Deleting finished items that are older than their job's `keep`. The runs of a pipeline go together."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from graphlib import TopologicalSorter
from typing import Any

from sqlalchemy import select

from cronfan.model.item_states import InputState, ItemState
from cronfan.model.run_states import Phase, RunState
from cronfan.store import inserts, item_changes, links, repairs, run_transitions, skips
from cronfan.store import jobs as job_store
from cronfan.store import runs as run_store
from cronfan.store.db.transaction import Tx
from cronfan.store.links import Link
from cronfan.store.runs import Run
from cronfan.store.tables import NO_RUN, attempts, items, jobs, new_inputs, progress, runs

_POSTPONEMENT = timedelta(hours=1)
_PRUNABLE_ITEMS = (ItemState.DONE, ItemState.CANCELLED)
_PRUNABLE_RUNS = runs.c.state.in_([RunState.SUCCEEDED, RunState.CANCELLED])


@dataclass(frozen=True)
class Candidate:
    job: str
    definition_json: str
    oldest: datetime
    """Nothing of this job ended before this time."""


def candidates(tx: Tx) -> list[Candidate]:
    of_job = select(runs.c.finished_at).where(runs.c.job == jobs.c.name, _PRUNABLE_RUNS).order_by(runs.c.finished_at)
    heads = [
        of_job.where(runs.c.phase == Phase.CLOSED, _not_postponed(tx)),
        of_job.where(runs.c.phase == Phase.PRUNING),
    ]
    heads += [_oldest_first(select(items.c.created_at), jobs.c.name, state, NO_RUN) for state in _PRUNABLE_ITEMS]
    rows = tx.execute(select(jobs.c.name, jobs.c.definition, *(head.limit(1).scalar_subquery() for head in heads)))
    return [Candidate(name, definition, min(filter(None, times))) for name, definition, *times in rows if any(times)]


def begin_runs(tx: Tx, job: str, before: datetime, limit: int) -> int:
    """Begin to prune runs that ended before that time, each with its pipeline. Returns how many were looked at."""
    query = select(runs.c.id).where(runs.c.phase == Phase.CLOSED, runs.c.job == job, _PRUNABLE_RUNS, _not_postponed(tx))
    ids = (
        tx.execute(query.where(runs.c.finished_at <= before).order_by(runs.c.finished_at).limit(limit)).scalars().all()
    )
    chain = _pipeline_of(job, links.everything(tx)) if ids else []
    keeps = {name: timedelta(seconds=job_store.definition_or_default(tx, name).keep) for name in chain}
    for run in run_store.by_id(tx, ids).values():
        members = {name: run_store.find(tx, name, run.period.key, lock=True) for name in chain}
        found = [member for member in members.values() if member and not member.life.pruned]
        if not _is_awaited(tx, run, members) and all(_can_go(tx, member, keeps[member.job]) for member in found):
            for member in found:
                if member.state is not RunState.FAILED:
                    run_transitions.prune(tx, member, items_left=True)
        else:
            run_transitions.postpone_pruning(tx, run, tx.now + _POSTPONEMENT)
    return len(ids)


def prune_runs(tx: Tx, job: str, limit: int) -> int:
    """Do up to `limit` steps of work on the runs whose pruning has begun, and return how many were done."""
    query = select(runs.c.id).where(runs.c.phase == Phase.PRUNING, runs.c.job == job).order_by(runs.c.finished_at)
    steps = 0
    for run in run_store.by_id(tx, tx.execute(query.limit(max(1, limit // 10))).scalars().all(), lock=True).values():
        ids: list[int] = []
        for state in _PRUNABLE_ITEMS:
            batch = _oldest_first(select(items.c.id), job, state, run.id)
            ids += tx.execute(batch.limit(tx.dialect.first(limit - steps - len(ids)))).scalars()
        _delete(tx, ids)
        steps += max(1, len(ids))
        if run.life.phase is Phase.PRUNING:
            run_transitions.prune(tx, run, items_left=steps >= limit and bool(ids))
        if steps >= limit:
            break
    return steps


def prune_enqueued(tx: Tx, job: str, before: datetime, limit: int) -> int:
    """Items end in about the order of their ids, so only the front is looked at, and no index by time is needed.

    An item goes together with those that it fed. Otherwise its key could come again and find them done already.
    """
    everything, pruned = links.everything(tx), 0
    fed = _fed_by(job, everything)
    parent = next((link.parent for link in everything if link.follower == job and link.each), None)
    # Or each pass would walk and lock all that is past this job's `keep`, and within that of another.
    for other in (*fed, *_feeders_of(job, everything)):
        before = min(before, tx.now - timedelta(seconds=job_store.definition_or_default(tx, other).keep))
    for state in _PRUNABLE_ITEMS:
        after, enough = 0, pruned + limit
        while pruned < enough:
            front = _oldest_first(select(items.c.id, items.c.finished_at), job, state, NO_RUN).where(items.c.id > after)
            rows = tx.execute(front.limit(tx.dialect.first(limit))).all()
            if not (old := [item_id for item_id, finished_at in rows if finished_at <= before]):
                break
            families = _families(tx, _finished(tx, old, before), parent, fed)
            _delete(tx, [item_id for family in families for item_id in family])
            pruned, after = pruned + len(families), rows[-1][0]
    return pruned


def _families(tx: Tx, own: dict[str, int], parent: str | None, fed: Collection[str]) -> list[list[int]]:
    """For each key that can go: the id of its item, and of the items that it fed."""
    kept_for_parent = inserts.find(tx, parent, NO_RUN, list(own)) if parent else {}
    families = {key: [item_id] for key, item_id in own.items() if key not in kept_for_parent}
    for job in fed:
        found = inserts.find(tx, job, NO_RUN, list(families))
        keep = timedelta(seconds=job_store.definition_or_default(tx, job).keep)
        finished = _finished(tx, found.values(), tx.now - keep)
        for key, item_id in found.items():
            if key in finished:
                families[key].append(item_id)
            else:
                del families[key]
    return list(families.values())


def _finished(tx: Tx, ids: Collection[int], before: datetime) -> dict[str, int]:
    """Lock the items, since a repair may have queued one again, and return the ids by key of those that can go."""
    locked = item_changes.lock(tx, ids)
    c = new_inputs.c
    query = select(c.item_id).where(tx.dialect.is_in(c.item_id, ids), c.state != InputState.DISMISSED)
    stale = set(tx.execute(query).scalars())
    ended = (
        item for item in locked if item.state in _PRUNABLE_ITEMS and item.finished_at and item.finished_at <= before
    )
    return {item.key: item.id for item in ended if item.id not in stale}


def _can_go(tx: Tx, run: Run, keep: timedelta) -> bool:
    """A run that failed and was dismissed keeps its items, but no longer holds back the others."""
    if run.life.is_open or run.finished_at is None or run.finished_at + keep > tx.now or run.stale_since:
        return False
    if run.state is RunState.FAILED and not run.dismissed_at:
        return False
    c = new_inputs.c
    stale = select(c.item_id).where(c.state == InputState.STALE, c.job == run.job, c.run_id == run.id).limit(1)
    return not repairs.any_for_run(tx, run.job, run.id) and not (run.parent_run_id and tx.execute(stale).first())


def _is_awaited(tx: Tx, run: Run, members: dict[str, Run | None]) -> bool:
    """Whether a job that follows with `after` has yet to get its run, which may read these results."""
    for link in links.everything(tx) if len(members) > 1 else ():
        parent = members.get(link.parent)
        if link.each or parent is None or members[link.follower] is not None or parent.finished_at is None:
            continue
        if parent.finished_at >= link.created_at and not skips.reason_for(tx, link.follower, run.period, run.kind):
            return True
    return False


def _pipeline_of(job: str, everything: Sequence[Link]) -> list[str]:
    """The jobs that are connected to this one, parents first, which is the order of their locks."""
    connected = [job]
    for name in connected:
        ends = (
            end for link in everything if name in (link.parent, link.follower) for end in (link.parent, link.follower)
        )
        connected += sorted(set(ends).difference(connected))
    parents = {name: [link.parent for link in everything if link.follower == name] for name in sorted(connected)}
    return list(TopologicalSorter(parents).static_order())


def _fed_by(job: str, everything: Sequence[Link]) -> list[str]:
    direct = [link.follower for link in everything if link.parent == job and link.each]
    return [name for follower in direct for name in (follower, *_fed_by(follower, everything))]


def _feeders_of(job: str, everything: Sequence[Link]) -> list[str]:
    direct = [link.parent for link in everything if link.follower == job and link.each]
    return [name for parent in direct for name in (parent, *_feeders_of(parent, everything))]


def _not_postponed(tx: Tx) -> Any:
    return runs.c.prune_at.is_(None) | (runs.c.prune_at <= tx.now_sql)


def _oldest_first(query: Any, job: Any, state: ItemState, run_id: int) -> Any:
    c = items.c
    return query.where(c.job == job, c.state == state, c.run_id.between(run_id, run_id)).order_by(c.run_id, c.id)


def _delete(tx: Tx, ids: Collection[int]) -> None:
    if ids:
        for table in (attempts, progress, new_inputs):
            tx.execute(table.delete().where(tx.dialect.is_in(table.c.item_id, ids)))
        tx.delete(items, ids)
