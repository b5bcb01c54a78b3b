"""Holding a run back for `canary` and `approve`. The caller holds the run's lock.

A canary is a scan that pauses. The rest of the run is not stored until it may run, so no claim has to pass over it.
"""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

from cronfan.engine import refreshing
from cronfan.model.definition import Definition
from cronfan.model.run_states import Gate
from cronfan.model.wording import counted
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts, refreshes
from cronfan.store.runs import approvals, canaries
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import Run

# A canary sits out a shorter wait, such as a provider's "slow down", since its item has yet to show that it works.
_PATIENCE = timedelta(minutes=1)


def may_start(tx: Tx, run: Run, definition: Definition) -> bool:
    """For a pending run. With `approve` and no canary, it asks instead."""
    if not definition.approve or definition.canary or run.gate is Gate.APPROVED:
        return True
    approvals.ask(tx, run.job, run.id, f"The run for {run.period.key} is ready to start.")
    return False


def limit_page(tx: Tx, run: Run, batch: inserts.Batch, definition: Definition) -> tuple[Run, inserts.Batch]:
    """Leave out the new keys for which the run's canary has no room."""
    if run.gate is Gate.FULL:
        room = 0
    elif run.gate is Gate.CANARY and (definition.canary or definition.approve):
        room = max(0, (definition.canary or 0) - runs.count_items(tx, run.job, run.id).total)
    else:
        return run, batch
    keys = list(dict.fromkeys(key for key, _ in batch.rows))
    known = inserts.find(tx, run.job, run.id, keys)
    if not (held_back := set([key for key in keys if key not in known][room:])):
        return run, batch
    rows = [row for row in batch.rows if row[0] not in held_back]
    return run_transitions.fill_canary(tx, run), replace(batch, rows=rows)


def hold_scan(tx: Tx, run: Run, definition: Definition, *, source_ended: bool) -> bool:
    """After a page: pause the scan if the canary has all that it needs. Returns whether it has.

    With `approve`, a run that is no larger than its canary waits too, since its followers would go on otherwise.
    """
    is_whole_run = run.gate is Gate.CANARY and source_ended and definition.approve and run.refreshing != "only"
    if run.gate is not Gate.FULL and not is_whole_run:
        return False
    if run.refreshing and refreshes.in_run(tx, run.id, 1):
        if not source_ended:
            return False
        refreshing.end(tx, run)
    run_transitions.hold_scan(tx, run)
    return True


def judge_canary(tx: Tx, run: Run, definition: Definition) -> bool:
    """Once the canary has ended, let the rest go on or ask for approval. Returns whether it has ended.

    Having asked, the run waits for an answer whatever happens to its items: mending the canary releases nothing.
    """
    if not canaries.is_to_judge(tx, run):
        return False
    # Parents first: an item that is done has committed together with its followers' items.
    parts, deaths = canaries.stages(tx, run), Counter[str]()
    for part in parts:
        if canaries.has_busy_item(tx, part, _PATIENCE):
            return False
        parts += canaries.awaited_children(tx, part)
        deaths += Counter({part.job: canaries.count_dead(tx, part)})
    # Again, since a child that has ended meanwhile has woken its parent.
    if any(canaries.has_busy_item(tx, part, _PATIENCE) for part in reversed(parts)):
        return False
    own = runs.count_items(tx, run.job, run.id)
    if deaths:
        how = "ended with " + " and ".join(f"{counted(dead, 'dead item')} of {job}" for job, dead in deaths.items())
    elif own.cancelled == own.total > 0:
        how = "was cancelled"
    elif definition.approve:
        how = "has run"
    else:
        run_transitions.pass_canary(tx, run)
        return True
    reason = f"The canary for {run.period.key}, of {counted(own.total, 'item')}, {how}. The rest of the run waits."
    approvals.ask(tx, run.job, run.id, reason, approvals.Subject.CANARY)
    return True
