"""Asking in one statement what the leader has to do."""

from collections.abc import Collection
from enum import Enum, StrEnum, auto
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import CompoundSelect, literal, or_, select, union_all

from cronfan.store.db.transaction import Tx
from cronfan.store.flow import groups
from cronfan.store.intake import changes, inbox, signals
from cronfan.store.items import gathers, handovers, misfits, outbox, stale_inputs
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links, schedules
from cronfan.store.runs import budgets, canaries, period_waits, repairs
from cronfan.store.runs import query as runs


class Subject(Enum):
    """What a duty of the leader works on."""

    REPAIR = "repair"
    CANCELLED_RUN = "cancelled run"
    NEW_INPUT = "new input"
    RELINKED_RUN = "run whose links have changed"
    HANDOVER = "handover"
    MISFIT = "misfit"
    FED_RUN = "fed run"
    FOLLOWER = "follower"
    SIGNAL = "signal"
    GATHER = "gather"
    GROUP = "group"
    PERIOD_WAIT = "run that waits for shorter periods"
    CANARY = "canary"
    FAILURE = "failure that may stop a run"
    APPROVED_RUN = "run that was stopped"
    INBOX = "row of the inbox"
    CHANGE = "change"
    SCHEDULE = "schedule"


_ABOUT_RUNS: dict[Subject, Any] = {
    Subject.REPAIR: repairs.DUE.distinct(),
    Subject.CANCELLED_RUN: runs.CANCELLED_WITH_QUEUED_ITEMS,
    Subject.NEW_INPUT: stale_inputs.READY,
    Subject.RELINKED_RUN: runs.ON_OLD_LINKS,
    Subject.HANDOVER: handovers.FIRST_READY,
    Subject.MISFIT: misfits.JOBS_WITH_MISFITS,
    Subject.FED_RUN: runs.FED_TO_THE_END,
    Subject.FOLLOWER: links.BEHIND,
    Subject.SIGNAL: signals.ANY_UNDELIVERED,
    Subject.GATHER: gathers.CHANGED,
    Subject.PERIOD_WAIT: period_waits.TO_CHECK.distinct(),
    Subject.GROUP: groups.JOBS_WITH_DUE_CHECKS,
    Subject.CANARY: canaries.TO_JUDGE,
    Subject.FAILURE: budgets.RUNS_TO_JUDGE,
    Subject.APPROVED_RUN: budgets.RUNS_TO_RESEND,
}
_QUERIES = _ABOUT_RUNS | {
    Subject.INBOX: inbox.READY,
    Subject.CHANGE: changes.JOBS_WITH_CHANGES,
    Subject.SCHEDULE: schedules.JOBS_WITH_DUE_SCHEDULES,
}
_FOR_PASSES = jobs.DUE, runs.STARTABLE, runs.TO_FINISH, *_ABOUT_RUNS.values()
_WORK = select(or_(*(query.order_by(None).exists() for query in _FOR_PASSES)), runs.FANNING_OUT.order_by(None).exists())


class Work(NamedTuple):
    for_passes: bool
    """There is something to repair, finish, admit, plan or start. The intake asks for itself."""
    for_scanners: bool


class Duty(StrEnum):
    """The leader's loops that sleep until they have work."""

    RUNS = auto()
    INTAKE = auto()
    RELAY = auto()


_FOR_DUTY = {
    Duty.RUNS: (*_FOR_PASSES, runs.FANNING_OUT),
    Duty.INTAKE: tuple(query for subject, query in _QUERIES.items() if subject not in _ABOUT_RUNS),
    Duty.RELAY: (outbox.TO_RELAY,),
}


def duties_with_work(duties: Collection[Duty]) -> CompoundSelect[Any]:
    """A query for the names of those that have any."""
    tests = {duty: [query.order_by(None).exists() for query in _FOR_DUTY[duty]] for duty in duties}
    return union_all(*(select(literal(duty.value)).where(or_(*its)) for duty, its in tests.items()))


def leaders_work(tx: Tx) -> Work:
    return Work(*map(bool, tx.timed(_WORK).one()))


def find(tx: Tx, subjects: tuple[Subject, ...], limit: int) -> dict[Subject, list[Any]]:
    """For each of the subjects of which there are any, up to `limit` rows of its query."""
    present = [subject for subject, found in zip(subjects, tx.timed(_any_of(subjects)).one(), strict=True) if found]
    return {subject: list(tx.timed(_QUERIES[subject].limit(limit))) for subject in present}


@cache
def _any_of(subjects: tuple[Subject, ...]) -> Any:
    return select(*(_QUERIES[subject].exists() for subject in subjects))
