"""Deleting finished items that are older than their job's `keep`. The runs of a pipeline go together."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from graphlib import TopologicalSorter

from cronfan.engine import awaiting
from cronfan.model import retention
from cronfan.model.definition import Definition
from cronfan.model.run_states import Phase
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts, stale_inputs
from cronfan.store.items import transitions as item_transitions
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.jobs.links import Link
from cronfan.store.runs import approvals, expired, repairs, result_reads, skips
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import NO_RUN, Run

_POSTPONEMENT = timedelta(hours=1)
# A run waits no longer than this to see a `keep` that has been shortened.
_LONGEST_POSTPONEMENT = timedelta(days=1)


def begin_runs(tx: Tx, job: str, before: datetime, limit: int) -> int:
    """Begin to prune runs that ended before that time, each with its pipeline. Returns how many were looked at."""
    ids = expired.closed_runs(tx, job, before, limit)
    chain = _pipeline_of(job, links.everything(tx)) if ids else []
    definitions = {name: jobs.definition_or_default(tx, name) for name in chain}
    pruned = []
    for run in runs.by_id(tx, ids).values():
        members = {name: runs.find(tx, name, run.period.key, lock=True) for name in chain}
        found = [member for member in members.values() if member and not member.life.pruned]
        kept_until = max((_kept_until(tx, member, definitions[member.job]) for member in found), default=tx.now)
        if kept_until > tx.now:
            run_transitions.postpone_pruning(tx, run, min(kept_until, tx.now + _LONGEST_POSTPONEMENT))
        elif any(awaiting.keeps(tx, member, definitions[member.job]) for member in found):
            run_transitions.postpone_pruning(tx, run, tx.now + _LONGEST_POSTPONEMENT)
        elif _is_awaited(tx, run, members) or any(_is_unsettled(tx, member) for member in found):
            run_transitions.postpone_pruning(tx, run, tx.now + _POSTPONEMENT)
        else:
            for member in found:
                pruned.append(run_transitions.prune(tx, member, items_left=True).id)
                if definitions[member.job].awaits:
                    approvals.remove(tx, member.id, approvals.Subject.PERIODS)
    result_reads.forget(tx, pruned)
    return len(ids)


def prune_runs(tx: Tx, job: str, limit: int) -> int:
    """Do up to `limit` steps of work on the runs whose pruning has begun, and return how many were done."""
    steps = 0
    for run in runs.by_id(tx, expired.runs_being_pruned(tx, job, max(1, limit // 10)), lock=True).values():
        ids: list[int] = []
        for state in expired.ITEM_STATES:
            ids += expired.items_of_run(tx, job, state, run.id, limit - steps - len(ids))
        expired.delete_items(tx, ids)
        steps += max(1, len(ids))
        if run.life.phase is Phase.PRUNING:
            run_transitions.prune(tx, run, items_left=steps >= limit and bool(ids))
        if steps >= limit:
            break
    return steps


def prune_enqueued(tx: Tx, job: str, before: datetime, limit: int) -> int:
    """Ids rise with age, so only the front is looked at, and no index by time is needed.

    An item goes together with those that it fed. Otherwise its key could come again and find them done already.
    """
    everything, pruned = links.everything(tx), 0
    fed = _fed_by(job, everything)
    parent = next((link.parent for link in everything if link.follower == job and link.each), None)
    # Or each pass would walk and lock all that is past this job's `keep`, and within that of another.
    for other in (*fed, *_feeders_of(job, everything)):
        before = min(before, tx.now - retention.keep(jobs.definition_or_default(tx, other)))
    for state in expired.ITEM_STATES:
        after, enough = 0, pruned + limit
        while pruned < enough and (old := expired.enqueued_items(tx, job, state, before, limit, after)):
            families = _families(tx, _finished(tx, old, before), parent, fed)
            expired.delete_items(tx, [item_id for family in families for item_id in family])
            pruned, after = pruned + len(families), old[-1]
    return pruned


def _families(tx: Tx, own: dict[str, int], parent: str | None, fed: Collection[str]) -> list[list[int]]:
    """For each key that can go: the id of its item, and of the items that it fed."""
    kept_for_parent = inserts.find(tx, parent, NO_RUN, list(own)) if parent else {}
    families = {key: [item_id] for key, item_id in own.items() if key not in kept_for_parent}
    for job in fed:
        found = inserts.find(tx, job, NO_RUN, list(families))
        keep = retention.keep(jobs.definition_or_default(tx, job))
        finished = _finished(tx, found.values(), tx.now - keep)
        for key, item_id in found.items():
            if key in finished:
                families[key].append(item_id)
            else:
                del families[key]
    return list(families.values())


def _finished(tx: Tx, ids: Collection[int], before: datetime) -> dict[str, int]:
    """Lock the items, since a repair may have queued one again, and return the ids by key of those that can go."""
    locked = item_transitions.lock(tx, ids)
    stale = stale_inputs.undismissed_ids(tx, ids)
    ended = (
        item for item in locked if item.state in expired.ITEM_STATES and item.finished_at and item.finished_at <= before
    )
    return {item.key: item.id for item in ended if item.id not in stale}


def _kept_until(tx: Tx, run: Run, definition: Definition) -> datetime:
    """An open run has no such time yet, and is unsettled."""
    ended_at = run.dismissed_at or run.finished_at
    return ended_at + retention.keep(definition, run.covers.length) if ended_at else tx.now


def _is_unsettled(tx: Tx, run: Run) -> bool:
    """Whether a repair is under way or called for, which needs all of the pipeline's items."""
    if run.life.is_open or run.stale_since or run.awaits_repair or repairs.any_for_run(tx, run.job, run.id):
        return True
    if result_reads.is_needed(tx, run.id):
        return True
    return bool(run.parent_run_id and stale_inputs.any_in_run(tx, run.job, run.id))


def _is_awaited(tx: Tx, run: Run, members: dict[str, Run | None]) -> bool:
    """Whether a job that follows with `after` has yet to get its run, which may read these results.

    One that has left the code may never come back, and is not waited for.
    """
    for link in links.everything(tx) if len(members) > 1 else ():
        parent = members.get(link.parent)
        if link.each or parent is None or members[link.follower] is not None or parent.finished_at is None:
            continue
        if parent.finished_at >= link.created_at and not skips.reason_for(tx, link.follower, run.period, run.kind):
            follower = jobs.get(tx, link.follower)
            if follower and not follower.orphaned:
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
