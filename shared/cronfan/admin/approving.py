"""Letting work go on that waits for an operator."""

from dataclasses import dataclass

from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import Catalog, by_any_name, definition_of, lock_job, run_of
from cronfan.admin.reviewing import Review, review
from cronfan.engine import awaiting, budgeting, fitting, following
from cronfan.store.db.transaction import Tx
from cronfan.store.items import misfits
from cronfan.store.items import transitions as item_transitions
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports import audit
from cronfan.store.runs import approvals
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.approvals import Subject


@dataclass(frozen=True)
class Approved:
    periods: list[str]
    """Those that waited for approval."""
    items: int
    """How many items that no worker fitted now run as they are."""


@dataclass(frozen=True)
class Preview(Approved):
    """What an approval would let go on."""

    reviews: list[Review]


@by_any_name
def preview(catalog: Catalog, job: str, period: str | None = None) -> Preview:
    with catalog.database.survey() as tx:
        definition = definition_of(catalog, tx, job)
        run = None if period is None else run_of(tx, job, definition, period)
        asked = [each for each in approvals.waiting(tx, job)[job] if run is None or each.run_id == run.id]
        stuck = [each for each in misfits.stuck(tx) if each.job == job]
        items = sum(each.items for each in stuck if run is None or each.period == run.period.key)
        return Preview(list(dict.fromkeys(each.period for each in asked)), items, [review(tx, each) for each in asked])


@by_any_name
def approve(catalog: Catalog, job: str, period: str | None = None, *, by: Actor | None = None) -> Approved:
    """For one period, or else for all that wait."""
    who = by or actor()

    def grant(tx: Tx) -> tuple[list[str], int | None, int | None]:
        definition = lock_job(catalog, tx, job)
        run = None if period is None else run_of(tx, job, definition, period)
        seen = [each for each in approvals.waiting(tx, job)[job] if run is None or each.run_id == run.id]
        runs.by_id(tx, [each.run_id for each in seen], lock=True)
        # Again, since a worker may have stopped one of the runs, or the leader finished it, before it was locked.
        asked = [each for each in approvals.waiting(tx, job)[job] if each in seen]
        for each in asked:
            _let_go_on(tx, runs.get(tx, each.run_id), Subject(each.subject))
        if run is None and any(each.subject in (Subject.RUN, Subject.ITEMS) for each in asked):
            # So it is no rename, and its later runs need not ask.
            jobs.set_swap(tx, [job], None)
        periods = list(dict.fromkeys(each.period for each in asked))
        unfit = misfits.of_job(tx, job, run.id if run else None, 1)
        if not periods and not unfit:
            return periods, None, None
        entry_id = audit.add(tx, who, "approve", job, run.period.key if run else None, {"periods": periods})
        return periods, entry_id, run.id if run else None

    def release(tx: Tx) -> int:
        locked = item_transitions.lock(tx, misfits.of_job(tx, job, run_id, fitting.BATCH))
        # An item without a revision fits every worker.
        released = misfits.release(tx, [item.id for item in locked], revision=None)
        if entry_id:
            audit.count(tx, entry_id, released)
        return released

    (periods, entry_id, run_id), items = catalog.database.transact(grant), 0
    while entry_id and (released := catalog.database.transact(release)):
        items += released
    return Approved(periods, items)


def _let_go_on(tx: Tx, run: runs.Run, subject: Subject) -> None:
    if subject in (Subject.CANARY, Subject.STOP) and run.life.is_open:
        run = run_transitions.count_wait(tx, run, subject)
    match subject:
        case Subject.RUN:
            approvals.remove(tx, run.id, subject)
            run_transitions.approve_start(tx, run)
        case Subject.CANARY:
            approvals.remove(tx, run.id, subject)
            run_transitions.pass_canary(tx, run)
        case Subject.PERIODS:
            awaiting.approve(tx, run)
        case Subject.STOP:
            budgeting.go_on(tx, run)
        case Subject.ERASED:
            approvals.answer(tx, run.id, approvals.Answer.GRANTED, subject)
        case Subject.ITEMS if not following.first_pruned(tx, run):
            approvals.answer(tx, run.id, approvals.Answer.GRANTED)
            following.rescan(tx, run)
