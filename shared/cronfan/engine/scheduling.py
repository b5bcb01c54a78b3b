"""Giving run-time schedules an item for each time that is due, and a skip for each that is passed over."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cronfan.model import planning
from cronfan.model.definition import Definition
from cronfan.model.gaps import Gap
from cronfan.model.planning import Plan
from cronfan.model.schedules.periods import dump_period
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts
from cronfan.store.items import transitions as item_transitions
from cronfan.store.jobs import schedules
from cronfan.store.jobs.schedules import Due
from cronfan.store.runs import skips

BATCH = 1000


def plan(tx: Tx, job: str, definition: Definition) -> int:
    """Plan a batch of due schedules. Returns how many that was."""
    due = schedules.lock_due(tx, job, BATCH)
    for same in _alike(due):
        _carry_out(tx, job, definition, same, _plan(tx, definition, same[0]))
    return len(due)


def skip_due(tx: Tx, job: str, definition: Definition, reason: str) -> None:
    while due := schedules.lock_due(tx, job, BATCH, wait=True):
        for same in _alike(due):
            skipped, cursor = planning.pass_over(same[0].cursor, same[0].timetable, tx.now, reason)
            _carry_out(tx, job, definition, same, Plan(cursor, [], skipped))


def owed(tx: Tx, job: str) -> list[Gap]:
    """The times that are due and have no item yet. A gap's count is of all the schedules that owe it."""
    return [
        replace(gap, count=gap.count * len(same))
        for same in _alike(schedules.due(tx, job))
        for gap, _ in planning.pass_over(same[0].cursor, same[0].timetable, tx.now, "owed")[0]
    ]


def to_be_skipped(tx: Tx, job: str, definition: Definition) -> list[Gap]:
    """Those of them that `catch_up` gives up."""
    return [
        replace(gap, count=gap.count * len(same))
        for same in _alike(schedules.due(tx, job))
        for gap, _ in _plan(tx, definition, same[0]).skips
    ]


def _alike(schedules: Iterable[Due]) -> Iterable[list[Due]]:
    """Most schedules share their timetable and their next period with many others, and so their plan."""
    alike = defaultdict(list)
    for due in schedules:
        alike[due.timetable, due.catch_up, due.next_at, due.cursor.covered, due.cursor.retired, due.revision].append(
            due
        )
    return alike.values()


def _plan(tx: Tx, definition: Definition, due: Due) -> Plan:
    return planning.plan(Definition(due.timetable, catch_up=due.catch_up, grace=definition.grace), due.cursor, tx.now)


def _carry_out(tx: Tx, job: str, definition: Definition, same: Sequence[Due], plan: Plan) -> None:
    names = [due.name for due in same]
    for period in (each.period for each in plan.runs):
        groups = {f"{name}@{period.key}": name for name in names}
        rows = [(key, due.payload) for key, due in zip(groups, same, strict=True)]
        batch = inserts.Batch(job, rows, revision=same[0].revision)
        added = inserts.add(tx, inserts.grouped(batch, groups, definition))
        item_transitions.set_periods(tx, dict.fromkeys(added.values(), dump_period(period)))
    for gap, reason in plan.skips:
        skips.record_for_schedules(tx, job, names, gap, reason)
    schedules.move_cursors(tx, job, names, plan.cursor, same[0].timetable)
