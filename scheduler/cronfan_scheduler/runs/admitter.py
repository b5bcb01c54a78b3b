"""Letting work in or holding it back: the parked items of groups, and runs that wait or have a canary or `stop_at`."""

from typing import Any

from cronfan.engine import admitting, awaiting, budgeting, gating
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports.leader_work import Subject
from cronfan.store.runs import query as runs
from cronfan_scheduler.runs.steps import work_on


def admit_items(term: Term, error_log: ThrottledLog) -> int:
    steps = {
        Subject.GROUP: _admit,
        Subject.PERIOD_WAIT: _check_wait,
        Subject.FAILURE: _judge_failures,
        Subject.APPROVED_RUN: _resend,
        Subject.CANARY: _judge_canary,
    }
    return work_on(term, error_log, steps)


def _judge_failures(tx: Tx, row: Any) -> bool:
    return budgeting.judge(tx, row.run_id)


def _check_wait(tx: Tx, row: Any) -> bool:
    return awaiting.check(tx, row.run_id)


def _resend(tx: Tx, row: Any) -> bool:
    return budgeting.resend(tx, row.run_id)


def _judge_canary(tx: Tx, row: Any) -> bool:
    run = runs.get(tx, row.id, lock=True)
    return gating.judge_canary(tx, run, jobs.definition_or_default(tx, run.job))


def _admit(tx: Tx, row: Any) -> bool:
    return admitting.admit(tx, row.name, jobs.definition_or_default(tx, row.name)) > 0
