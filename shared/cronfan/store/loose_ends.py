"""Work that others have left for the leader, on purpose or by dying. One statement asks for all of it."""

from enum import Enum
from typing import Any, NamedTuple

from sqlalchemy import or_, select

from cronfan.store import admission, changes, inbox, jobs, links, new_inputs, repairs, runs, schedules, upgrades
from cronfan.store.db.transaction import Tx


class LooseEnd(Enum):
    HOLD = "hold"
    REPAIR = "repair"
    CANCELLED_RUN = "cancelled run"
    NEW_INPUT = "new input"
    FED_RUN = "fed run"
    FOLLOWER = "follower"
    INBOX = "row of the inbox"
    CHANGE = "change"
    SCHEDULE = "schedule"
    GROUP = "group"


_QUERIES: dict[LooseEnd, Any] = {
    LooseEnd.HOLD: upgrades.OUT_OF_STEP,
    LooseEnd.REPAIR: repairs.DUE.distinct(),
    LooseEnd.CANCELLED_RUN: runs.CANCELLED_WITH_QUEUED_ITEMS,
    LooseEnd.NEW_INPUT: new_inputs.READY,
    LooseEnd.FED_RUN: runs.FED_TO_THE_END,
    LooseEnd.FOLLOWER: links.BEHIND,
    LooseEnd.INBOX: inbox.FIRST_WAITING,
    LooseEnd.CHANGE: changes.JOBS_WITH_CHANGES,
    LooseEnd.SCHEDULE: schedules.JOBS_WITH_DUE_SCHEDULES,
    LooseEnd.GROUP: admission.JOBS_WITH_DUE_CHECKS,
}
_ANY = select(*(query.exists() for query in _QUERIES.values()))
_FOR_PASSES = jobs.DUE, runs.STARTABLE, runs.TO_FINISH, *_QUERIES.values()
_WORK = select(or_(*(query.order_by(None).exists() for query in _FOR_PASSES)), runs.FANNING_OUT.order_by(None).exists())


class Work(NamedTuple):
    for_passes: bool
    """There is a loose end, or a run to plan, start or finish."""
    for_scanners: bool


def leaders_work(tx: Tx) -> Work:
    return Work(*map(bool, tx.timed(_WORK).one()))


def find(tx: Tx, limit: int) -> dict[LooseEnd, list[Any]]:
    """For each kind of which there are any, up to `limit` rows of its query."""
    present = [kind for kind, found in zip(_QUERIES, tx.timed(_ANY).one(), strict=True) if found]
    return {kind: list(tx.timed(_QUERIES[kind].limit(limit))) for kind in present}
