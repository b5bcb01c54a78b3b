"""One scan of a run's source: storing its pages, and recording how it ended."""

import logging
import random
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from cronfan import App, Job, Reject, Scan, Snooze
from cronfan.engine import admitting, following, gating, refreshing
from cronfan.errors import InvalidItem, KeyConflict, ResultsNotReady
from cronfan.model.privacy.texts import PrivateValues
from cronfan.model.run_states import Gate, Stage
from cronfan.model.text import error_text, traceback_text
from cronfan.retry import Retry
from cronfan.runtime import tracing
from cronfan.runtime.processes import new_id
from cronfan.store.cluster.leases import Term
from cronfan.store.db.sessions import scan_session
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports import audit
from cronfan.store.runs import approvals, result_reads
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import Run
from cronfan_scheduler.fan_out.cursors import load_cursor
from cronfan_scheduler.fan_out.page_buffer import Page
from cronfan_scheduler.fan_out.pages import read_pages
from cronfan_scheduler.fan_out.repeats import Repeats

log = logging.getLogger("cronfan.scheduler")

# Scans that failovers and outages may cut short, beyond the job's attempts, before any new item is stored.
_FREE_STARTS = 10


def begin_scan(term: Term, job: Job[Any], run_id: int) -> int | None:
    """Take over a run's fan-out. Only the scan with the returned token can store pages from now on."""
    with term.write() as tx:
        run = runs.by_id(tx, [run_id], lock=True).get(run_id)
        if run is None or run.job != job.name or run.life.stage is not Stage.SCANNING:
            return None
        if run.scan_due_at and run.scan_due_at > tx.now:
            return None
        if run.scan_starts >= job.definition.retry.attempts + _FREE_STARTS:
            error = f"The source was cut short {run.scan_starts} times in a row before it gave a new item"
            run_transitions.abandon_scan(tx, run, error)
            return None
        return run_transitions.begin_scan(tx, run, new_id()).scan_token


def fan_out(term: Term, app: App, run_id: int, token: int, *, enforce_timeout: bool = False) -> None:
    """Store pages until the source ends or fails, or the run is paused, cancelled or taken over."""
    began = time.monotonic()
    with term.database.read() as tx:
        run, app = runs.by_id(tx, [run_id]).get(run_id), app._look_up(tx)
    if run is None or run.scan_token != token:
        return
    job, fields = app.jobs[run.job], {"job": app._names.shown(run.job), "period": run.period.key}
    repeats = None if job._source_ignores_conflicts else Repeats(job._handler.codec)
    store = partial(_store, term, job, run_id, token, repeats)
    with (
        tracing.span(f"fan out {run.job}", run.trace, fields),
        PrivateValues(job._app.revisions[job.name].private_fields).collecting(),
        scan_session(term.database, app.session_factory) as session,
        closing(
            read_pages(
                job,
                Scan(run.period, session, load_cursor(run.scan_cursor), run.job),
                run.scan_cursor,
                store if term.database.any_thread else None,
                enforce_timeout=enforce_timeout,
            )
        ) as pages,
    ):
        for page in pages:
            try:
                if not store(page):
                    return
            except KeyConflict as conflict:
                page.error = conflict
            if page.error is None or isinstance(page.error, Snooze) or term.database.is_outage(page.error, since=began):
                continue
            traceback = traceback_text(page.error)
            log.error("The source failed", extra=fields | {"traceback": traceback})
            retry = Retry(attempts=1) if isinstance(page.error, InvalidItem | Reject) else job.definition.retry
            fail_scan(term, retry, run_id, token, error_text(page.error), traceback)
            return


def fail_scan(term: Term, retry: Retry, run_id: int, token: int, error: str, traceback: str | None = None) -> None:
    with term.write() as tx:
        if (run := _still_held(tx, run_id, token)) is None:
            return
        again_at = tx.now + timedelta(seconds=retry.wait(run.scan_failures + 1, random.random()))
        run = run_transitions.fail_scan(tx, run, error, traceback, again_at)
        if run.scan_failures >= retry.attempts:
            run_transitions.abandon_scan(tx, run, error)


def _store(term: Term, job: Job[Any], run_id: int, token: int, repeats: Repeats | None, page: Page) -> bool:
    with term.write() as tx:
        if (run := _still_held(tx, run_id, token)) is None or not _follows_on(tx, run, page):
            return False
        if (stored := jobs.get(tx, run.job)) and stored.paused:
            run_transitions.suspend_scan(tx, run)
            return False
        revision, relayed = job._app.revisions[job.name].fingerprint, bool(term.database.settings.broker_url)
        batch = inserts.Batch(run.job, page.rows, run.id, revision=revision, relayed=relayed)
        refreshed = refreshing.from_page(tx, run, batch) if run.refreshing else 0
        if run.refreshing == "only":
            batch = replace(batch, rows=[])
        if run.gate and stored:
            run, batch = gating.limit_page(tx, run, batch, stored.definition)
        if page.groups:
            batch = inserts.grouped(batch, page.groups, job.definition)
        if admitting.has_many_groups(tx.dialect, batch):
            batch = admitting.with_heads(tx, batch)
        added = len(ids := inserts.add(tx, batch))
        if repeats:
            repeats.check(tx, batch, ids)
        if page.rows:
            run = run_transitions.advance_scan(tx, run, page.cursor, added=added + refreshed > 0)
        if added and run.life.reopened:
            following.outdate_followers(tx, run)
            audit.count_rescanned(tx, run.job, run.period.key, added)
        if run.gate and stored and gating.hold_scan(tx, run, stored.definition, source_ended=page.last):
            return False
        if page.last:
            if run.refreshing and (missed := refreshing.end(tx, run)):
                message = "The source no longer gives %d of the keys to refresh, so their items did not run again"
                log.warning(message, missed, extra={"job": run.job, "period": run.period.key})
            run_transitions.complete_scan(tx, run)
        elif isinstance(page.error, Snooze):
            until = tx.now + timedelta(seconds=page.error.seconds)
            run_transitions.suspend_scan(tx, run, until, awaits_results=isinstance(page.error, ResultsNotReady))
            if isinstance(page.error, ResultsNotReady):
                result_reads.ask(tx, [(page.error.run_id, run.id)])
                approvals.ask_about_erased(tx, run.job, {run.id: page.error.question} if page.error.question else {})
    return True


def _follows_on(tx: Tx, run: Run, page: Page) -> bool:
    """Whether the pages before this one are all stored. A restore may have taken some back."""
    if run.scan_cursor != page.after:
        return False
    # A scan that only refreshes stores no witness, since it adds no key.
    adds_none = run.refreshing == "only" or run.gate is Gate.FULL
    return page.witness is None or adds_none or bool(inserts.find(tx, run.job, run.id, [page.witness]))


def _still_held(tx: Tx, run_id: int, token: int) -> Run | None:
    run = runs.by_id(tx, [run_id], lock=True).get(run_id)
    return run if run and run.scan_token == token else None
