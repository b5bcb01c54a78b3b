"""One scan of a run's source: storing its pages, and recording how it ended."""

import logging
import random
import time
from contextlib import closing
from datetime import timedelta
from typing import Any

from cronfan import App, Job, Reject, Scan
from cronfan.errors import InvalidItem
from cronfan.model.item_states import RunState
from cronfan.model.text import error_text, traceback_text
from cronfan.retry import Retry
from cronfan.runtime import tracing
from cronfan.runtime.processes import new_id
from cronfan.store import inserts, jobs, runs
from cronfan.store.db.sessions import scan_session
from cronfan.store.db.transaction import Tx
from cronfan.store.leader import Term
from cronfan.store.runs import Run
from cronfan_scheduler.fan_out.cursors import load_cursor
from cronfan_scheduler.fan_out.page_buffer import Page
from cronfan_scheduler.fan_out.pages import read_pages

log = logging.getLogger("cronfan.scheduler")

# Scans that failovers and outages may cut short, beyond the job's attempts, before any new item is stored.
_FREE_STARTS = 10


def begin_scan(term: Term, job: Job[Any], run_id: int) -> int | None:
    """Take over a run's fan-out. Only the scan with the returned token can store pages from now on."""
    with term.write() as tx:
        run = runs.get(tx, run_id, lock=True)
        if run.state is not RunState.FANNING_OUT or (run.scan_due_at and run.scan_due_at > tx.now):
            return None
        if run.scan_starts >= job.definition.retry.attempts + _FREE_STARTS:
            _stop(tx, run, f"The source was cut short {run.scan_starts} times in a row before it gave a new item")
            return None
        runs.update(tx, run_id, scan_token=(token := new_id()), scan_starts=run.scan_starts + 1)
        return token


def fan_out(term: Term, app: App, run_id: int, token: int, *, enforce_timeout: bool = False) -> None:
    """Store pages until the source ends or fails, or the run is paused, cancelled or taken over."""
    began = time.monotonic()
    with term.database.read() as tx:
        run = runs.get(tx, run_id)
    job, fields = app.jobs[run.job], {"job": run.job, "period": run.period.key}
    with (
        tracing.span(f"fan out {run.job}", run.trace, fields),
        scan_session(term.database, app.session_factory) as session,
        closing(
            read_pages(
                job,
                Scan(run.period, session, load_cursor(run.scan_cursor)),
                run.scan_cursor,
                lambda page: _store(term, run, token, page),
                enforce_timeout=enforce_timeout,
            )
        ) as pages,
    ):
        for page in pages:
            if not _store(term, run, token, page):
                return
            if page.error is not None and not term.database.is_outage(page.error, since=began):
                log.error("The source failed", extra=fields | {"traceback": traceback_text(page.error)})
                hopeless = isinstance(page.error, InvalidItem | Reject)
                fail_scan(
                    term, Retry(attempts=1) if hopeless else job.definition.retry, run_id, token, error_text(page.error)
                )


def fail_scan(term: Term, retry: Retry, run_id: int, token: int, error: str) -> None:
    with term.write() as tx:
        run = runs.get(tx, run_id, lock=True)
        if run.scan_token != token:
            return
        failures = run.scan_failures + 1
        again_at = tx.now + timedelta(seconds=retry.wait(failures, random.random()))
        runs.update(tx, run_id, scan_failures=failures, scan_due_at=again_at, scan_token=None, error=error)
        if failures >= retry.attempts:
            _stop(tx, run, error)


def _stop(tx: Tx, run: Run, error: str) -> None:
    """The finisher fails the run once the items that were stored have ended."""
    runs.update(tx, run.id, state=RunState.RUNNING, scan_token=None, error=error)


def _store(term: Term, run: Run, token: int, page: Page) -> bool:
    with term.write() as tx:
        stored = runs.get(tx, run.id, lock=True)
        if (stored.scan_token, stored.scan_cursor) != (token, page.after):
            return False
        if (job := jobs.get(tx, run.job)) and job.paused:
            runs.update(tx, run.id, scan_starts=0)
            return False
        changes: dict[str, Any] = {"scan_cursor": page.cursor} if page.rows else {}
        if inserts.add(tx, inserts.Batch(run.job, page.rows, run.id)):
            changes["scan_starts"] = 0
        if page.last:
            changes |= {"state": RunState.RUNNING, "fanned_out": True, "scan_token": None, "error": None}
        if changes:
            runs.update(tx, run.id, **changes)
    return True
