"""Ending claims. Every write here is fenced by the claim's token, so a worker that lost an item changes nothing."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from sqlalchemy import bindparam, select

from cronfan.model import causes
from cronfan.model.definition import Definition
from cronfan.model.item_states import Ending, ItemState, ItemStatus, after_claim
from cronfan.model.outages import Symptom
from cronfan.model.run_states import RunState
from cronfan.store import deaths, feeding, groups, new_inputs, outbox, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.dialects.interface.queries import Completion
from cronfan.store.outbox import OutboxRow
from cronfan.store.tables import attempts, items

__all__ = ["Completion", "Outcome", "complete", "record"]

_BY_ID = items.update().where(items.c.id == bindparam("item_id"))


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
    awaits_results: bool = False
    """It was snoozed because it reads the results of an open run."""
    symptom: Symptom | None = None
    noted_recoveries: int | None = None
    to_the_back: bool = False
    """It loses its place in the queue even if it is due at once, so that the next probe is another item."""
    unstarted: bool = False
    """It is certain that its handler was not called."""


def complete(
    tx: Tx, job: str, completions: Sequence[Completion], *, feeds: bool = False, grouped: bool = False
) -> list[int]:
    """The only way for an item to become done. Returns the ids of those whose claims held and were not stopped."""
    done = tx.dialect.mark_done(tx, completions) if tx.dialect.single_statements else _mark_done(tx, completions)
    if grouped:
        groups.leave(tx, done)
    if feeds and done:
        feeding.feed(tx, job, done)
    return done


def _mark_done(tx: Tx, completions: Sequence[Completion]) -> list[int]:
    c = items.c
    query = select(c.id, c.token, c.stopping).where(c.id.in_([each.item_id for each in completions])).with_for_update()
    held = {(row[0], row[1]) for row in tx.execute(tx.dialect.using(query, items)) if not row[2]}
    completions = [each for each in completions if (each.item_id, each.token) in held]
    if ids := [each.item_id for each in completions]:
        update = items.update().where(c.id.in_(ids))
        tx.execute(update.values(state=ItemState.DONE, token=None, attempts=c.attempts + 1, finished_at=tx.now_sql))
    if results := [{"item_id": each.item_id, "result": each.result} for each in completions if each.result]:
        tx.execute(_BY_ID, results)
    return ids


def record(
    tx: Tx, job: str, definition: Definition, worker: str, outcomes: Sequence[Outcome], *, feeds: bool = False
) -> dict[int, ItemStatus]:
    """Move each item on by its outcome, keep its attempt, and return where those went whose claims still held."""
    c = items.c
    query = select(c.id, c.token, c.attempts, c.interruptions, c.alone, c.cancelling, c.stopping)
    query = query.add_columns(c.item_group, c.noted_recoveries, c.cause)
    query = query.add_columns(c.due_at, c.started_at, c.last_error, runs.state_of(c.run_id).label("run_state"))
    query = query.where(tx.dialect.is_in(c.id, [outcome.item_id for outcome in outcomes]))
    held = {
        (row.id, row.token): row for row in tx.execute(tx.dialect.using(query.order_by(c.id).with_for_update(), items))
    }
    moved, completions, changes, records, queued = {}, [], [], [], []
    grouped = {row.id: row.item_group for row in held.values() if row.item_group is not None}
    parked: dict[int, groups.Place] = {}
    for outcome in outcomes:
        if (row := held.pop((outcome.item_id, outcome.token), None)) is None:
            continue
        if row.stopping:
            # However the handler ended, it was cut short on purpose.
            outcome = replace(outcome, ending=Ending.RETURNED)
        moved[row.id] = item = after_claim(
            ItemStatus(ItemState.RUNNING, row.attempts, row.interruptions, row.alone),
            outcome.ending,
            definition.retry,
            cancelling=row.cancelling or row.run_state == RunState.CANCELLED,
            snooze=outcome.snooze,
            jitter=random.random(),
        )
        if item.attempts > row.attempts:
            records.append(_attempt(tx, row, outcome, worker))
        if item.state is ItemState.DONE:
            completions.append(Completion(row.id, outcome.token))
            continue
        changes.append(change := _change(tx, row, outcome, item))
        if item.state is not ItemState.QUEUED:
            continue
        if row.id in grouped and definition.per_group and not definition.ordered and item.wait:
            # While it waits, another item of its group may run.
            parked[row.id] = groups.Place(grouped[row.id], change["due_at"])
        else:
            queued.append(OutboxRow(row.id, change["due_at"], outbox.lane_of(item.alone)))
    if changes:
        tx.execute(_BY_ID.values(token=None, cancelling=False, stopping=False), changes)
    _forget_first_attempt(tx, [each.item_id for each in outcomes if each.unstarted and each.item_id in moved])
    if records:
        tx.execute(attempts.insert(), records)
    outbox.add(tx, job, queued)
    groups.park(tx, job, parked)
    # In an ordered group a dead item keeps its place, and so blocks those behind it.
    leaving = [ItemState.CANCELLED] if definition.ordered else [ItemState.CANCELLED, ItemState.DEAD]
    groups.leave(tx, [item_id for item_id, item in moved.items() if item_id in grouped and item.state in leaving])
    deaths.announce(tx, job, definition.dead_hook, [i for i, item in moved.items() if item.state is ItemState.DEAD])
    if completions:
        complete(tx, job, completions, feeds=feeds, grouped=bool(grouped))
    return moved


def _forget_first_attempt(tx: Tx, ids: Sequence[int]) -> None:
    """A redo of their parents can then still replace these items' payloads, unless one has found them running."""
    if ids := ids and sorted(set(ids) - new_inputs.of_items(tx, ids).keys()):
        first_claim = tx.dialect.is_in(items.c.id, ids), items.c.first_attempt_at == items.c.started_at
        tx.execute(items.update().where(*first_claim, items.c.attempts == 0).values(first_attempt_at=None))


def _change(tx: Tx, row: Any, outcome: Outcome, item: ItemStatus) -> dict[str, Any]:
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


def _attempt(tx: Tx, row: Any, outcome: Outcome, worker: str) -> dict[str, Any]:
    reported = ("item_id", "ending", "error", "traceback", "seconds", "exit_code", "output")
    timing = {"number": row.attempts + 1, "worker": worker, "started_at": row.started_at, "finished_at": tx.now}
    return {name: getattr(outcome, name) for name in reported} | timing
