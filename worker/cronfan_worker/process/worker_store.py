"""A worker process's dealings with the database: its registration, its claims and their outcomes."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from cronfan import App, Job
from cronfan.model.definition import Definition
from cronfan.model.item_states import Ending, ItemState, ItemStatus
from cronfan.runtime.processes import new_id, process_name
from cronfan.store import (
    activity,
    admission,
    backlog,
    batches,
    claims,
    durations,
    holds,
    jobs,
    limits,
    outcomes,
    running,
    runs,
    tallies,
    workers,
)
from cronfan.store.activity import Calls
from cronfan.store.claims import Claim
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.durations import Histogram
from cronfan.store.outcomes import Outcome
from cronfan.store.running import Held
from cronfan.store.tallies import Tally
from cronfan.store.workers import Worker
from cronfan_worker.policy import MAX_BATCH
from cronfan_worker.process.tasks import Origin, Task, join_into_batch

log = logging.getLogger("cronfan.worker")

# While claims come back full, each starts where the last did. Rows that commit late lie before that, so this often
# a claim starts from the front.
_BOOKMARK_SECONDS = 1.0


class WorkerStore:
    def __init__(self, app: App, database: Database, worker_id: int, *, isolated: bool) -> None:
        self._database, self._worker_id, self._isolated = database, worker_id, isolated
        self._definitions = app.definitions()
        self._sharing: dict[str, dict[str, Definition]] = defaultdict(dict)
        for name, definition in self._definitions.items():
            self._sharing[definition.scope(name)][name] = definition
        self._name = process_name()
        self._histograms: dict[str, Histogram] = defaultdict(Histogram)
        self._calls: dict[str, Calls] = defaultdict(Calls)
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._bookmarks: dict[str, tuple[datetime, float]] = {}

    def register(self, job_names: Collection[str], threads: int, transport: str) -> None:
        lease = self._database.settings.lease_seconds
        details = self._worker_id, self._name, sorted(job_names), threads, self._isolated, transport, lease

        def store(tx: Tx) -> None:
            jobs.introduce_with_followers(tx, job_names, self._definitions)
            workers.register(tx, Worker(*details, tx.now, tx.now))

        self._database.transact(store)

    def batch_size(self, job: Job[Any]) -> int | None:
        """An isolated item has a call to itself."""
        return job.definition.batch and (1 if self._isolated else job.definition.batch)

    def claim(self, job: Job[Any], limit: int, ids: Sequence[int] | None) -> tuple[Claim, list[Task]]:
        """`limit` counts calls. A job with `batch` gets one at most."""
        since, until = self._bookmarks.pop(job.name, (None, 0.0))
        if time.monotonic() >= until:
            since, until = None, time.monotonic() + _BOOKMARK_SECONDS
        scope, limited = job.definition.scope(job.name), job.definition.limited
        request = claims.Request(job.name, self._worker_id, new_id(), limit, self._isolated, ids, since, scope)
        if batch := self.batch_size(job):
            wait = 0 if self._isolated else job.definition.batch_wait
            request = replace(request, limit=min(limit, 1), batch=batch, batch_wait=wait)
        with self._database.write() if limited or batch else self._database.write_once() as tx:
            claim = self._claim(tx, request)
            # Read afresh, on the claim's connection: after a restore or a failover, an id can be another run's.
            periods = runs.periods_and_traces(tx, {item.run_id for item in claim.items})
        if claim.held:
            with self._database.write() as tx:
                claim = holds.probe(tx, request, partial(self._claim, tx))
                periods = runs.periods_and_traces(tx, {item.run_id for item in claim.items})
        if claim.reached and claim.used == (batch or limit) >= MAX_BATCH // 2:
            self._bookmarks[job.name] = claim.reached, until
        now = time.monotonic()
        origins = {
            run_id: Origin(job, request.token, now, *found, claim.feeds, claim.held)
            for run_id, found in periods.items()
        }
        tasks = [Task(item, origins[item.run_id]) for item in sorted(claim.items)]
        for task, not_before in zip(tasks, claim.starts, strict=False):
            task.not_before = not_before
        if claim.one_call:
            join_into_batch(tasks)
        return claim, tasks

    def record(self, job: str, tasks: Sequence[Task]) -> None:
        """Commit the outcomes. After an error it can be called again: the tokens make a repeat harmless."""
        self._save_last_progress([task for task in tasks if task.progress])
        if max([task.seconds or 0 for task in tasks]) > self._database.settings.lease_seconds:
            # Otherwise the job would seem stalled from the end of this long call until the durations are next saved.
            with self._database.write() as tx:
                activity.add(tx, {job: Calls()})
        feeds = any(task.origin.feeds for task in tasks)
        definition = self._definitions[job]
        grouped = any(task.item.group is not None for task in tasks)
        others = [(task, task.outcome) for task in tasks if task.outcome]
        if completions := [task.completion for task in tasks if not task.outcome and not task.recorded]:
            with self._database.write() if feeds or grouped else self._database.write_once() as tx:
                done = outcomes.complete(tx, job, completions, feeds=feeds, grouped=grouped)
            if len(done) < len(completions):
                # An item that was told to stop cannot complete, and is still this worker's to end.
                refused = {completion.item_id for completion in completions}.difference(done)
                others += [
                    (task, returned(task.item.id, task.origin.token)) for task in tasks if task.item.id in refused
                ]
        watched = definition.outage or definition.limit or any(task.origin.probe for task in tasks)
        if others or watched:
            with self._database.write() as tx:
                ended = {outcome.item_id: outcome for _, outcome in others}
                if watched or any(outcome.symptom for outcome in ended.values()):
                    calls = [holds.Call(task.item, ended.get(task.item.id), task.origin.probe) for task in tasks]
                    ended = {outcome.item_id: outcome for outcome in holds.judge(tx, job, definition, calls)}
                moved = (
                    outcomes.record(tx, job, definition, self._name, list(ended.values()), feeds=feeds) if ended else {}
                )
            for task, outcome in others:
                if outcome.error and task.item.id in moved:
                    _log_failure(task, outcome, moved[task.item.id])
        if grouped and definition.per_group:
            with self._database.write() as tx:
                admission.admit(tx, job, definition)
        self._count_calls(job, len(tasks) - len(others), [outcome for _, outcome in others])
        observe = self._histograms[job].observe
        for task in tasks:
            if task.seconds is not None:
                observe(task.seconds)

    def has_due_items(self, job_names: Collection[str]) -> bool:
        with self._database.survey() as tx:
            return backlog.has_due_items(tx, job_names, alone=self._isolated)

    def stop_orders(self, claims: Collection[Held]) -> dict[Held, bool]:
        with self._database.read() as tx:
            return running.stop_orders(tx, claims)

    def save_progress(self, reports: Mapping[Held, tuple[float, float | None]]) -> None:
        if reports:
            self._database.transact(lambda tx: running.save_progress(tx, reports))

    def _count_calls(self, job: str, completed: int, others: Sequence[Outcome]) -> None:
        self._tallies[job].done += completed + sum(outcome.ending is Ending.DONE for outcome in others)
        self._tallies[job].failed += sum(outcome.error is not None for outcome in others)
        if completed:
            self._calls[job].observe(Ending.DONE)
        if self._definitions[job].batch:
            # It is calls that are counted.
            others = () if completed else others[:1]
        for outcome in others:
            if outcome.seconds is not None:
                self._calls[job].observe(Ending.RETURNED if outcome.awaits_results else outcome.ending)

    def save_durations(self) -> None:
        if self._histograms:
            histograms, self._histograms = self._histograms, defaultdict(Histogram)
            calls, self._calls = self._calls, defaultdict(Calls)
            counted, self._tallies = self._tallies, defaultdict(Tally)
            with self._database.write() as tx:
                durations.add(tx, histograms)
                activity.add(tx, calls)
                tallies.add(tx, counted)

    def release_strays(self, held: Collection[Held], job_names: Collection[str] | None = None) -> None:
        """Hand back what the database says this process has, but it does not: a claim whose reply was lost."""
        with self._database.write() as tx:
            if worker := workers.lock(tx, self._worker_id):
                workers.release(tx, replace(worker, jobs=list(job_names or worker.jobs)), returned, keep=held)

    def sign_off(self) -> None:
        self.save_durations()
        with self._database.write() as tx:
            if worker := workers.lock(tx, self._worker_id):
                workers.retire(tx, worker, returned)

    def _save_last_progress(self, tasks: Sequence[Task]) -> None:
        """A done item keeps its last report. One whose claim was lost must not overwrite another handler's."""
        if tasks:
            ours = {*self.stop_orders({task.claim for task in tasks})}
            ours.update(task.claim for task in tasks if task.recorded and not task.outcome)
            self.save_progress({task.claim: task.progress for task in tasks if task.progress and task.claim in ours})

    def _claim(self, tx: Tx, request: claims.Request) -> Claim:
        definition = self._definitions[request.job]
        unlimited = batches.claim if definition.batch else claims.claim
        if not definition.limited:
            return unlimited(tx, request)
        return limits.claim(tx, request, definition, self._sharing[definition.scope(request.job)], unlimited)


def returned(item_id: int, token: int) -> Outcome:
    return Outcome(item_id, token, Ending.RETURNED)


def _log_failure(task: Task, outcome: Outcome, item: ItemStatus) -> None:
    period = task.origin.period.key if task.origin.period else None
    fields = {"job": task.origin.job.name, "period": period, "key": task.item.key, "attempt": task.item.attempts + 1}
    if item.state is ItemState.DEAD:
        log.error("Item is dead: %s", outcome.error, extra=fields | {"traceback": outcome.traceback})
    elif item.state is ItemState.QUEUED:
        log.warning("Item failed, and runs again in %.1f s: %s", item.wait, outcome.error, extra=fields)
