"""Getting each item to code that reads its payload rightly. One that no worker fits waits, and uses no attempt."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from cronfan.engine import feeding, following
from cronfan.model.facts import Mismatch
from cronfan.model.revisions import Revision, Stored, has_same_origin, why_misread
from cronfan.model.run_states import Stage
from cronfan.store.cluster import workers
from cronfan.store.cluster.workers import Worker
from cronfan.store.db.transaction import Tx
from cronfan.store.items import gathers, misfits
from cronfan.store.items import transitions as item_transitions
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links, revisions
from cronfan.store.jobs.links import Link
from cronfan.store.runs import query as runs

BATCH = 1000
# Beside a worker that fits, one that does not may get the items again. This keeps them from going round at full speed.
_REST = timedelta(seconds=2)
# A parent's completion brings the next look forward. This is for one that was missed, and doubles each time.
_FIRST_CHECK = timedelta(seconds=30)


def agrees(revision: Revision, its_links: Collection[Link]) -> bool:
    """Whether code with this revision may take the job's items, given the job's stored links through `each`."""
    return revision.is_linked_as({link.edge for link in its_links}, {link.follower for link in its_links if link.left})


def mend(tx: Tx, job: str) -> bool:
    """Release a batch of the job's misfits to workers that fit, or make them again. Returns whether any moved on."""
    stored, link, moved = revisions.of_jobs(tx, [job]), links.feeding(tx, job), release(tx, job)
    for fingerprint in misfits.revisions_of(tx, job):
        made = stored.get((job, fingerprint))
        # What comes from later code, through the same link, would only be made the same again.
        current = stored.get((job, link.revision or 0)) if link else None
        source = None if made and current and has_same_origin(made.revision, current.revision) else link
        by_run = defaultdict(list)
        for item_id, run_id, key, since in misfits.to_check(tx, job, fingerprint, BATCH):
            by_run[run_id].append((item_id, key, since))
        for run_id, rows in sorted(by_run.items()):
            _make_again(tx, source, run_id, rows)
            moved = True
    return moved


def release(tx: Tx, job: str) -> bool:
    """A batch of the misfits of each revision that some worker fits. Returns whether there were any."""
    if not (waiting := misfits.revisions_of(tx, job)):
        return False
    stored, released = revisions.of_jobs(tx, [job]), 0
    takers = _takers(job, workers.everyone(tx), workers.fingerprints(tx), stored, links.by_job(links.everything(tx)))
    for fingerprint in waiting:
        if fitting := [worker for worker, code in takers if not why_misread(stored.get((job, fingerprint)), code)]:
            until = max(tx.now - _REST, *(worker.started_at for worker in fitting))
            ids = misfits.parked_by(tx, job, fingerprint, until, BATCH)
            released += misfits.release(tx, [item.id for item in item_transitions.lock(tx, ids)])
    return released > 0


def mismatches(tx: Tx, living: Collection[Worker], with_work: Mapping[str, int | None]) -> dict[str, list[Mismatch]]:
    """By job: what waits because no worker fits. `with_work` has the current revision of each job with queued items."""
    found, fingerprints, linked = defaultdict(list), workers.fingerprints(tx), links.by_job(links.everything(tx))
    stored, stuck = revisions.of_jobs(tx, with_work), misfits.stuck(tx)
    # An isolated process starts later than the others, so it may have newer code, but it takes none of their items.
    living = [worker for worker in living if not worker.alone]
    takers = {job: _takers(job, living, fingerprints, stored, linked) for job in with_work}
    for job in with_work:
        if not takers[job] and (others := [each for each in living if job in fingerprints.get(each.id, {})]):
            ahead = any(
                code.current_at is None for each in others if (code := stored.get((job, fingerprints[each.id][job])))
            )
            found[job].append(Mismatch(max(each.started_at for each in others), workers_are_ahead=ahead))
    for each in stuck:
        made = stored.get((each.job, each.revision))
        # While no worker takes the job, the next one is likely to have the scheduler's code.
        current = stored.get((each.job, with_work.get(each.job) or 0))
        codes = [code for _, code in takers.get(each.job, ())] or list(filter(None, [current]))
        if (reasons := [why_misread(made, code) for code in codes]) and all(reasons):
            ahead = made is not None and all(has_same_origin(made.revision, code.revision) for code in codes)
            found[each.job].append(Mismatch(each.since, each.period, each.items, reasons[0], items_are_ahead=ahead))
    return found


def _takers(
    job: str,
    everyone: Collection[Worker],
    fingerprints: Mapping[int, Mapping[str, int]],
    stored: Mapping[tuple[str, int], Stored],
    linked: Mapping[str, list[Link]],
) -> list[tuple[Worker, Stored]]:
    """The workers that take the job's items, each with the revision in its code."""
    codes = ((worker, stored.get((job, fingerprints.get(worker.id, {}).get(job, 0)))) for worker in everyone)
    return [(worker, code) for worker, code in codes if code and agrees(code.revision, linked.get(job, ()))]


def _make_again(tx: Tx, link: Link | None, run_id: int, rows: list[tuple[int, str, datetime]]) -> None:
    ids, keys = [item_id for item_id, _, _ in rows], [key for _, key, _ in rows]
    coming: set[int] = set()
    if link:
        run = runs.get(tx, run_id) if gathers.is_run(run_id) else None
        if run:
            following.converge(tx, run.job, run.period.key)
            run = runs.get(tx, run_id, lock=True)
        if not gathers.is_gather(run_id):
            feeding.supply(tx, link.parent, run.period.key if run else None, keys)
        locked = item_transitions.lock(tx, ids)
        still_parked = set(misfits.among(tx, ids))
        left = feeding.make_again(tx, link, run, [item for item in locked if item.id in still_parked])
        on_their_way = feeding.on_their_way(tx, link, run, [item.key for item in left], run_id)
        coming = {item.id for item in left if item.key in on_their_way}
    elif gathers.is_run(run_id) and (run := runs.get(tx, run_id)).parent_run_id and run.life.stage is Stage.SCANNING:
        # If the job has lost `each` and has a source, that refreshes them once the parent's run has ended.
        coming = set(ids) if jobs.definition_or_default(tx, run.job).has_source else set()
    next_at = tx.now + max(_FIRST_CHECK, tx.now - min(since for _, _, since in rows))
    misfits.set_check(tx, coming, next_at, stuck=False)
    misfits.set_check(tx, set(ids) - coming, next_at, stuck=True)
