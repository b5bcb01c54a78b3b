"""Work that waits for an operator's yes: the job asks for that, or the work may repeat what has been done."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum

from sqlalchemy import exists, select

from cronfan.model.facts import Approval
from cronfan.model.run_states import Phase, RunState
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import period_waits
from cronfan.store.schema.tables import approvals, runs


class Subject(StrEnum):
    RUN = "run"
    """A pending run. It does not start, and no other run queues behind it."""
    ITEMS = "items"
    """The items that a follower's run lacks because their parents were done before the link existed."""
    CANARY = "canary"
    """The rest of a run whose canary has ended."""
    STOP = "stop"
    """The rest of a run that has reached `stop_at`."""
    PERIODS = "periods"
    """A pending run, for which some of the shorter periods in its own have failed or are missing."""
    ERASED = "erased"
    """A run that reads results of which some have been erased."""


class Answer(StrEnum):
    GRANTED = "granted"
    DECLINED = "declined"


_c = approvals.c
# A run is asked about either as a whole or for its items.
_BEFORE_WORK = Subject.RUN, Subject.ITEMS
RUN_WAITS = exists().where(_c.run_id == runs.c.id, _c.subject == Subject.RUN) | period_waits.HAS_WAIT
"""For a query on pending runs."""


def ask(tx: Tx, job: str, run_id: int, reason: str, subject: Subject = Subject.RUN) -> None:
    """`reason` is a sentence for the operator. The caller has locked the run, or has just made it."""
    remove(tx, run_id, *(_BEFORE_WORK if subject in _BEFORE_WORK else [subject]))
    tx.execute(approvals.insert().values(run_id=run_id, job=job, subject=subject, reason=reason, since=tx.now))


def ask_about_erased(tx: Tx, job: str, reasons: Mapping[int, str]) -> None:
    """By the id of the reader's run. Many of its items may ask at once."""
    same = {"job": job, "subject": Subject.ERASED, "since": tx.now}
    if rows := [{"run_id": run_id, "reason": reason, **same} for run_id, reason in sorted(reasons.items())]:
        tx.insert_missing(approvals, rows)


def answer(tx: Tx, run_id: int, given: Answer, subject: Subject = Subject.ITEMS) -> bool:
    """The answer is kept, so that it holds whenever the run reopens. False if nothing was asked."""
    unanswered = _c.run_id == run_id, _c.subject == subject, _c.answer.is_(None)
    return bool(tx.execute(approvals.update().where(*unanswered).values(answer=given)).rowcount)


def answer_for(tx: Tx, run_id: int, subject: Subject = Subject.ITEMS) -> Answer | None:
    given = tx.execute(select(_c.answer).where(_c.run_id == run_id, _c.subject == subject)).scalar()
    return Answer(given) if given else None


def granted_for(tx: Tx, run_id: int, subject: Subject) -> datetime | None:
    """If it has been approved: when the question was asked."""
    query = select(_c.since).where(_c.run_id == run_id, _c.subject == subject, _c.answer == Answer.GRANTED)
    since: datetime | None = tx.execute(query).scalar()
    return since


def remove(tx: Tx, run_id: int, *subjects: Subject) -> None:
    tx.execute(approvals.delete().where(_c.run_id == run_id, _c.subject.in_(subjects or _BEFORE_WORK)))


def waiting(tx: Tx, job: str | None = None) -> dict[str, list[Approval]]:
    """By job, oldest first. A run that was cancelled asks again if it is resumed."""
    query = select(_c.job, _c.run_id, runs.c.period, _c.subject != Subject.ITEMS, _c.reason, _c.since, _c.subject)
    query = query.join_from(approvals, runs, runs.c.id == _c.run_id).where(_c.answer.is_(None))
    query = query.where(
        (_c.subject == Subject.ITEMS)
        | (_c.subject.in_([Subject.RUN, Subject.PERIODS]) & (runs.c.state == RunState.PENDING))
        | ((_c.subject == Subject.CANARY) & (runs.c.state == RunState.FANNING_OUT))
        | ((_c.subject == Subject.ERASED) & (runs.c.phase == Phase.OPEN) & (runs.c.state != RunState.CANCELLED))
        | ((_c.subject == Subject.STOP) & (runs.c.state != RunState.CANCELLED))
    )
    query = query.where(runs.c.phase.in_([Phase.OPEN, Phase.CLOSED]), *([_c.job == job] if job else []))
    found = defaultdict(list)
    for name, *approval in tx.execute(query.order_by(runs.c.scheduled_at, runs.c.id)):
        found[name].append(Approval(*approval))
    return found
