"""Ending claims. Every write here is fenced by the claim's token, so a worker that lost an item changes nothing."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from cronfan.engine import deaths, feeding, waking
from cronfan.model import causes
from cronfan.model.checkpoints import Wait
from cronfan.model.definition import Definition
from cronfan.model.item_states import Ending, ItemState, ItemStatus, after_claim
from cronfan.model.outages import Symptom
from cronfan.model.run_states import RunState
from cronfan.store.db.transaction import Tx
from cronfan.store.dialects.interface.queries import Completion
from cronfan.store.flow import groups
from cronfan.store.items import endings, gathers, misfits, outbox, snoozes, stale_inputs
from cronfan.store.items.outbox import OutboxRow
from cronfan.store.jobs.links import Link
from cronfan.store.runs import approvals, budgets, result_reads

__all__ = ["Completion", "Outcome", "complete", "record"]


@dataclass(frozen=True)
class Outcome:
    item_id: int
    token: int
    ending: Ending
    error: str | None = None
    traceback: str | None = None
    snooze: float = 0
    seconds: float | None = None
    exit_code: int | None = None
    output: str | None = None
    awaited_run_id: int | None = None
    """It was snoozed because that run's results are not ready."""
    question: str | None = None
    """Some of those were erased, and this asks for approval."""
    wait: Wait | None = None
    """It was snoozed by `sleep`, `wait_for` or `gather`."""
    symptom: Symptom | None = None
    noted_recoveries: int | None = None
    to_the_back: bool = False
    """It loses its place in the queue even if it is due at once, so that the next probe is another item."""
    unstarted: bool = False
    """It is certain that its handler was not called."""
    misfit: bool = False
    """Its handler would misread it, so it is parked."""


def complete(
    tx: Tx,
    job: str,
    completions: Sequence[Completion],
    *,
    feeds: Sequence[Link] = (),
    grouped: bool = False,
    usual: bool = False,
) -> list[int]:
    """The only way for an item to become done. Returns the ids of those whose claims held and were not stopped.

    `usual` says that their claims showed nothing to hand on to followers but keys and payloads.
    """
    done = endings.mark_done(tx, completions)
    if grouped:
        groups.leave(tx, done)
    if feeds and done:
        (feeding.feed_at_commit if usual else feeding.feed)(tx, feeds, done)
    return done


def record(
    tx: Tx, job: str, definition: Definition, worker: str, outcomes: Sequence[Outcome], *, feeds: Sequence[Link] = ()
) -> dict[int, ItemStatus]:
    """Move each item on by its outcome, keep its attempt, and return where those went whose claims still held."""
    held = {(row.id, row.token): row for row in endings.lock(tx, [outcome.item_id for outcome in outcomes])}
    moved, completions, changes, records, queued = {}, [], [], [], []
    grouped = {row.id: row.item_group for row in held.values() if row.item_group is not None}
    parked: dict[int, groups.Place] = {}
    snoozed, awaiting, questions = [], set(), {}
    unfit: list[int] = []
    against_budget = []
    ours = [(held[each.item_id, each.token], each.wait) for each in outcomes if (each.item_id, each.token) in held]
    waits = waking.begin(tx, {row.id: (row.run_id, wait) for row, wait in ours if wait and not row.stopping})
    for outcome in outcomes:
        if (row := held.pop((outcome.item_id, outcome.token), None)) is None:
            continue
        if row.stopping:
            # However the handler ended, it was cut short on purpose.
            outcome = replace(outcome, ending=Ending.RETURNED)
        moved[row.id] = item = after_claim(
            ItemStatus(ItemState.RUNNING, row.attempts, row.interruptions, row.alone and not outcome.wait),
            outcome.ending,
            definition.retry,
            cancelling=row.cancelling or row.run_state == RunState.CANCELLED,
            snooze=waits.get(row.id, outcome.snooze),
            jitter=random.random(),
        )
        if item.attempts > row.attempts:
            records.append(_attempt(tx, row, outcome, worker))
        if item.state is ItemState.DONE:
            completions.append(Completion(row.id, outcome.token))
            continue
        changes.append(change := _change(tx, row, outcome, item))
        if definition.stop_at and gathers.is_run(row.run_id) and item.attempts > row.attempts:
            against_budget.append((row.run_id, row.id))
        if item.state is not ItemState.QUEUED:
            continue
        if outcome.awaited_run_id:
            awaiting.add((outcome.awaited_run_id, row.run_id))
            if outcome.question and row.run_state:
                questions[row.run_id] = outcome.question
        elif outcome.ending is Ending.SNOOZED and not (outcome.symptom or outcome.wait):
            snoozed.append(row.id)
        if outcome.misfit:
            unfit.append(row.id)
        elif row.id in grouped and definition.per_group and not definition.ordered and item.wait:
            # While it waits, another item of its group may run.
            parked[row.id] = groups.Place(grouped[row.id], change["due_at"])
        else:
            queued.append(OutboxRow(row.id, change["due_at"], outbox.lane_of(item.alone)))
    endings.save(tx, changes, records)
    _forget_first_attempt(tx, [each.item_id for each in outcomes if each.unstarted and each.item_id in moved])
    outbox.add(tx, job, queued)
    groups.park(tx, job, parked)
    snoozes.note(tx, job, snoozed)
    budgets.note_failures(tx, against_budget)
    result_reads.ask(tx, awaiting)
    approvals.ask_about_erased(tx, job, questions)
    misfits.park(tx, unfit, stuck=not definition.each)
    # In an ordered group a dead item keeps its place, and so blocks those behind it.
    leaving = [ItemState.CANCELLED] if definition.ordered else [ItemState.CANCELLED, ItemState.DEAD]
    groups.leave(tx, [item_id for item_id, item in moved.items() if item_id in grouped and item.state in leaving])
    deaths.announce(tx, job, definition.dead_hook, [i for i, item in moved.items() if item.state is ItemState.DEAD])
    failed = [item_id for item_id, item in moved.items() if item.state in (ItemState.DEAD, ItemState.CANCELLED)]
    deaths.report_failures(tx, definition.failure_hook, failed)
    gathers.note_change(tx, [item_id for item_id, item in moved.items() if item.state is ItemState.CANCELLED])
    if completions:
        complete(tx, job, completions, feeds=feeds, grouped=bool(grouped))
    return moved


def _forget_first_attempt(tx: Tx, ids: Sequence[int]) -> None:
    """A redo of their parents can then still replace these items' payloads, unless one has found them running."""
    if ids := ids and sorted(set(ids) - stale_inputs.of_items(tx, ids).keys()):
        endings.forget_first_attempt(tx, ids)


def _change(tx: Tx, row: endings.Ended, outcome: Outcome, item: ItemStatus) -> dict[str, Any]:
    used_attempt = item.attempts > row.attempts
    error = outcome.error if used_attempt else None
    moves = item.wait or used_attempt or outcome.to_the_back
    return {
        "item_id": row.id,
        "state": item.state,
        "attempts": item.attempts,
        "interruptions": item.interruptions,
        "alone": item.alone,
        # An item that is merely handed back keeps its place in the queue.
        "due_at": tx.now + timedelta(seconds=item.wait) if moves else row.due_at,
        "noted_recoveries": row.noted_recoveries if outcome.noted_recoveries is None else outcome.noted_recoveries,
        "finished_at": None if item.state is ItemState.QUEUED else tx.now,
        "last_error": error or row.last_error,
        "cause": causes.cause(error, outcome.traceback) if error else row.cause,
    }


def _attempt(tx: Tx, row: endings.Ended, outcome: Outcome, worker: str) -> dict[str, Any]:
    reported = ("item_id", "ending", "error", "traceback", "seconds", "exit_code", "output")
    timing = {"number": row.attempts + 1, "worker": worker, "started_at": row.started_at, "finished_at": tx.now}
    return {name: getattr(outcome, name) for name in reported} | timing
