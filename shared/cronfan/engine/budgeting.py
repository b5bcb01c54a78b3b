"""Stopping a run that reaches `stop_at`, and letting it go on.

A worker judges its failures as soon as they are stored, and the leader judges any that are left. A claim uses up the
messages and outbox rows of a stopped run, so that they hold up no other work. After approval they are made again.
"""

from datetime import timedelta

from cronfan.model.budgets import Budget
from cronfan.model.run_states import RunState, Stage
from cronfan.store.db.transaction import Tx
from cronfan.store.items import outbox
from cronfan.store.jobs import definitions as jobs
from cronfan.store.runs import approvals, budgets
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.budgets import Standing
from cronfan.store.runs.query import Run

RESEND_BATCH = 2000
# Counting takes as long as the run is large, so a run that is far from its limit is counted this seldom. It is not
# left uncounted for longer, since a redo lowers the number of done items.
_RECOUNT_AFTER = timedelta(seconds=1)


def judge(tx: Tx, run_id: int) -> bool:
    """Stop the run if its failures call for that. Returns whether any were new."""
    run = runs.by_id(tx, [run_id], lock=True).get(run_id)
    if not (new := budgets.take_new_failures(tx, run_id)):
        return False
    if run is None or not run.life.is_open or not (budget := jobs.definition_or_default(tx, run.job).stop_at):
        budgets.forget(tx, run_id)
    elif not run.stopped and run.state is not RunState.CANCELLED:
        standing = budgets.read(tx, run_id)
        if new <= standing.spare and standing.counted_at and tx.now - standing.counted_at < _RECOUNT_AFTER:
            budgets.save(tx, run_id, standing._replace(spare=standing.spare - new))
        else:
            budgets.save(tx, run_id, _count(tx, run, budget, standing))
    return True


def _count(tx: Tx, run: Run, budget: Budget, standing: Standing) -> Standing:
    failed, passed, before = budgets.count_failed(tx, run.id), budgets.count_done(tx, run), standing.passed_before
    if passed < before or budget.stops(failed, failed + passed - before):
        # Items that sleep between their steps have got through so far. They are dear to count, and seldom matter.
        passed += budgets.count_waiting(tx, run)
    before = min(before, passed)
    attempted = failed + passed - before
    if budget.stops(failed, attempted) and (run.life.stage is Stage.SCANNING or budgets.has_unfinished_item(tx, run)):
        reason = (
            f"The run for {run.period.key} has stopped: {failed:,} of {attempted:,} attempted items failed their "
            f"latest attempt, and `stop_at` is {budget}."
        )
        # One approval must not both lift the stop and pass a canary that is half redone. That asks again later.
        approvals.remove(tx, run.id, approvals.Subject.CANARY)
        approvals.ask(tx, run.job, run_transitions.stop(tx, run).id, reason, approvals.Subject.STOP)
    spare = max(0, budget.failures_to_stop(attempted) - failed - 1)
    return standing._replace(passed_before=before, spare=spare, counted_at=tx.now)


def go_on(tx: Tx, run: Run) -> None:
    """For a locked run that was stopped and is approved. The count starts again."""
    forget(tx, run)
    budgets.save(tx, run.id, Standing(budgets.count_done(tx, run) + budgets.count_waiting(tx, run), resend_after=0))


def resend(tx: Tx, run_id: int) -> bool:
    """Give a page of an approved run's queued items outbox rows. One too many is harmless."""
    run, standing = runs.by_id(tx, [run_id], lock=True).get(run_id), budgets.read(tx, run_id)
    if standing.resend_after is None:
        return False
    ids = budgets.queued_ids(tx, run, standing.resend_after, RESEND_BATCH) if run and not run.stopped else []
    if run and ids:
        outbox.restore(tx, run.job, ids)
    budgets.save(tx, run_id, standing._replace(resend_after=ids[-1] if len(ids) == RESEND_BATCH else None))
    return True


def forget(tx: Tx, run: Run) -> Run:
    """Drop a locked run's count, and any stop. A run that ends has nothing left to hold back."""
    budgets.forget(tx, run.id)
    if not run.stopped:
        return run
    approvals.remove(tx, run.id, approvals.Subject.STOP)
    return run_transitions.lift_stop(tx, run)
