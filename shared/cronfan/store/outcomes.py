"""Ending claims. Every write here is fenced by the claim's token, so a worker that lost an item changes nothing."""

import json
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import uuid4

from sqlalchemy import bindparam, select

from cronfan.hooks import DeadItem, encode_event
from cronfan.model.definition import Definition
from cronfan.model.item_states import Ending, ItemState, ItemStatus, Lane, RunState, after_claim
from cronfan.store import inserts, outbox, runs
from cronfan.store.db.transaction import Tx, array_text
from cronfan.store.outbox import OutboxRow
from cronfan.store.tables import attempts, items

# Behind subqueries the arrays' sizes are hidden, so the planner always goes by the primary key.
_COMPLETE_ON_POSTGRESQL = """
WITH completed AS (
    UPDATE cronfan_items AS item
    SET state = 'done', token = NULL, attempts = attempts + 1,
        finished_at = coalesce(CAST(:now AS timestamptz), statement_timestamp())
    FROM unnest((SELECT CAST(:ids AS bigint[])), (SELECT CAST(:tokens AS bigint[]))) AS claim (id, token)
    WHERE item.id = claim.id AND item.token = claim.token
    RETURNING 1
)
SELECT count(*) FROM completed
"""
_COMPLETE_ELSEWHERE = (
    items.update()
    .where(items.c.id.in_(bindparam("ids", expanding=True)), items.c.token == bindparam("claim"))
    .values(state=ItemState.DONE, token=None, attempts=items.c.attempts + 1, finished_at=bindparam("now"))
)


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


def complete(tx: Tx, claims: Sequence[tuple[int, int]]) -> int:
    """Mark items done, given as (id, token), and return how many of the claims still held."""
    if tx.dialect.name == "postgresql":
        ids, tokens = zip(*claims, strict=True)
        parameters = {"ids": array_text(ids), "tokens": array_text(tokens), "now": tx.set_time}
        return int(tx.rows(_COMPLETE_ON_POSTGRESQL, parameters)[0][0])
    by_token = defaultdict(list)
    for item_id, token in claims:
        by_token[token].append(item_id)
    groups = ({"ids": group, "claim": token, "now": tx.now} for token, group in by_token.items())
    return sum(tx.execute(_COMPLETE_ELSEWHERE, group).rowcount for group in groups)


def complete_one(tx: Tx, item_id: int, token: int) -> bool:
    """`complete`, as the last statement of a handler's own transaction."""
    return bool(complete(tx, [(item_id, token)]))


def record(tx: Tx, job: str, definition: Definition, worker: str, outcomes: Sequence[Outcome]) -> dict[int, ItemStatus]:
    """Move each item on by its outcome, and return where those went whose claims still held."""
    c = items.c
    query = select(c.id, c.token, c.run_id, c.key, c.attempts, c.interruptions, c.alone, c.cancelling)
    query = query.add_columns(c.due_at, c.started_at, c.last_error, c.trace, runs.state_of(c.run_id).label("run_state"))
    query = (
        query.where(tx.dialect.is_in(c.id, [outcome.item_id for outcome in outcomes])).order_by(c.id).with_for_update()
    )
    held = {(row.id, row.token): row for row in tx.execute(tx.dialect.using(query, items))}
    moved, changes, records, prompts = {}, [], [], []
    for outcome in outcomes:
        if (row := held.pop((outcome.item_id, outcome.token), None)) is None:
            continue
        moved[row.id] = item = after_claim(
            ItemStatus(ItemState.RUNNING, row.attempts, row.interruptions, row.alone),
            outcome.ending,
            definition.retry,
            cancelling=row.cancelling or row.run_state == RunState.CANCELLED,
            snooze=outcome.snooze,
            jitter=random.random(),
        )
        # An item that is merely handed back keeps its place in the queue.
        due_at = tx.now + timedelta(seconds=item.wait) if item.wait or item.attempts > row.attempts else row.due_at
        changes.append(
            {
                "item_id": row.id,
                "state": item.state,
                "attempts": item.attempts,
                "interruptions": item.interruptions,
                "alone": item.alone,
                "due_at": due_at,
                "finished_at": None if item.state is ItemState.QUEUED else tx.now,
                "last_error": outcome.error if outcome.error and item.attempts > row.attempts else row.last_error,
            }
        )
        if item.attempts > row.attempts:
            records.append(_attempt(tx, row, outcome, worker))
        if item.state is ItemState.QUEUED:
            prompts.append(OutboxRow(row.id, due_at, outbox.lane_of(item.alone)))
        elif item.state is ItemState.DEAD:
            prompts.append(OutboxRow(row.id, tx.now, Lane.DEAD))
            if definition.dead_hook:
                _report_death(tx, definition.dead_hook, job, row, item.attempts, outcome.error or "")
    if changes:
        tx.execute(items.update().where(c.id == bindparam("item_id")).values(token=None, cancelling=False), changes)
    if records:
        tx.execute(attempts.insert(), records)
    outbox.add(tx, job, prompts)
    return moved


def _attempt(tx: Tx, row: Any, outcome: Outcome, worker: str) -> dict[str, Any]:
    reported = ("item_id", "ending", "error", "traceback", "seconds", "exit_code", "output")
    timing = {"number": row.attempts + 1, "worker": worker, "started_at": row.started_at, "finished_at": tx.now}
    return {name: getattr(outcome, name) for name in reported} | timing


def _report_death(tx: Tx, hook: str, job: str, row: Any, used: int, error: str) -> None:
    period = runs.get(tx, row.run_id).period if row.run_id else None
    payload = json.loads(tx.execute(select(items.c.payload).where(items.c.id == row.id)).scalar_one())
    subject = DeadItem(row.id, job, period.key if period else None, row.key, payload, used, error, tx.now)
    inserts.add(tx, inserts.Batch(hook, [(uuid4().hex, encode_event(subject, period))], trace=row.trace))
