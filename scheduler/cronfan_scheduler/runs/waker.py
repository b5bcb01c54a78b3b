"""Waking the items whose signals have come or whose children have ended, and passing cancels on to children."""

from cronfan.engine import gathering, waking
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.reports.leader_work import Subject
from cronfan_scheduler.runs.steps import work_on


def wake_items(term: Term, error_log: ThrottledLog) -> int:
    steps = {
        Subject.SIGNAL: lambda tx, _: waking.deliver_signals(tx),
        Subject.GATHER: lambda tx, row: gathering.follow_change(tx, row.id),
    }
    return work_on(term, error_log, steps)
