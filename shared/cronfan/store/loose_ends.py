"""Work that others have left for the leader, on purpose or by dying. One statement asks for all of it."""

from enum import Enum
from typing import Any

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
_RUNS_TO_ADVANCE = jobs.DUE, runs.STARTABLE, runs.FANNING_OUT, runs.TO_FINISH
_IDLE = select(~or_(*(query.order_by(None).exists() for query in (*_RUNS_TO_ADVANCE, *_QUERIES.values()))))


def leader_is_idle(tx: Tx) -> bool:
    """Whether there is no loose end, and no run to plan, start, scan or finish either."""
    return bool(tx.timed(_IDLE).scalar())


def find(tx: Tx, limit: int) -> dict[LooseEnd, list[Any]]:
    """For each kind of which there are any, up to `limit` rows of its query."""
    present = [kind for kind, found in zip(_QUERIES, tx.timed(_ANY).one(), strict=True) if found]
    return {kind: list(tx.timed(_QUERIES[kind].limit(limit))) for kind in present}
