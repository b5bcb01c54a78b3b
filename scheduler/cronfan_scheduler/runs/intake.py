"""Making items of the rows in the inbox, of changes, and of run-time schedules that are due."""

from typing import Any

from cronfan import App
from cronfan.engine import folding, scheduling, unpacking
from cronfan.model.payloads import PayloadCodec, any_json
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports.leader_work import Subject
from cronfan_scheduler.runs.steps import work_on


def take_in(term: Term, error_log: ThrottledLog, app: App | None = None) -> int:
    """With the app, a row whose payload is spelt differently is a repeat if its handler would get the same value."""

    def codec_of(job: str) -> PayloadCodec:
        return app.jobs[job]._handler.codec if app and job in app.jobs else any_json()

    def take_inbox(tx: Tx, row: Any) -> bool:
        return unpacking.take(tx, codec_of) > 0

    # Changes go first, since they left the inbox before the rows that are in it now.
    steps = {Subject.CHANGE: _fold_changes, Subject.INBOX: take_inbox, Subject.SCHEDULE: _plan_schedules}
    return work_on(term, error_log, steps)


def _fold_changes(tx: Tx, row: Any) -> bool:
    return folding.fold(tx, row.name) > 0


def _plan_schedules(tx: Tx, row: Any) -> bool:
    return scheduling.plan(tx, row.name, jobs.definition_or_default(tx, row.name)) > 0
