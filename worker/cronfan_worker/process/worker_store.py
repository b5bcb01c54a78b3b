"""A worker process's dealings with the database: its registration, its claims and their outcomes."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from cronfan import App, Job, Period
from cronfan.engine import (
    admitting,
    budgeting,
    defining,
    fitting,
    gathering,
    holding,
    limiting,
    outcomes,
    releasing,
    waking,
)
from cronfan.engine.outcomes import Outcome
from cronfan.model.definition import Definition
from cronfan.model.item_states import Ending, ItemState, ItemStatus
from cronfan.runtime.processes import new_id, process_name
from cronfan.store.cluster import workers
from cronfan.store.cluster.workers import Worker
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.items import batches, claims, first_items, gathers, misfits, running
from cronfan.store.items.claims import Claim
from cronfan.store.items.first_items import FirstItems, Wanted
from cronfan.store.items.running import Held
from cronfan.store.jobs.links import Link
from cronfan.store.reports import backlog, call_durations, last_calls, throughput
from cronfan.store.reports.call_durations import Histogram
from cronfan.store.reports.last_calls import Calls
from cronfan.store.reports.throughput import Tally
from cronfan.store.runs import query as runs
from cronfan.store.schema import formats, installation
from cronfan_worker.policy import MAX_BATCH
from cronfan_worker.process.fit import Fit
from cronfan_worker.process.tasks import Origin, Task, join_into_batch
from cronfan_worker.process.turns import Lead, Turn

log = logging.getLogger("cronfan.worker")

# While claims come back full, each starts where the last did. Rows that commit late lie before that, so this often
# a claim starts from the front.
_BOOKMARK_SECONDS = 1.0
# How often a worker whose code links a job otherwise looks whether the stored links have changed.
_UNFIT_SECONDS = 1.0

_Periods = Mapping[int, tuple[Period | None, str | None]]
_Families = Mapping[int, gathers.Gather]


class WorkerStore:
    def __init__(self, app: App, database: Database, worker_id: int, *, isolated: bool) -> None:
        self._database, self._worker_id, self._isolated = database, worker_id, isolated
        self._definitions, self._revisions = app.definitions(), app.revisions
        self._fit = Fit(database, self._revisions)
        self._sharing: dict[str, dict[str, Definition]] = defaultdict(dict)
        for name, definition in self._definitions.items():
            self._sharing[definition.scope(name)][name] = definition
        self._name = process_name()
        self.claims_across_jobs = database.dialect.single_statements and not isolated
        self._histograms: dict[str, Histogram] = defaultdict(Histogram)
        self._calls: dict[str, Calls] = defaultdict(Calls)
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._bookmarks: dict[str, tuple[datetime, float]] = {}
        self._leads: dict[str, Lead] = defaultdict(Lead)
        self._key_prefix: str | None = None

    def register(self, job_names: Collection[str], threads: int, transport: str) -> None:
        lease = self._database.settings.lease_seconds
        details = self._worker_id, self._name, sorted(job_names), threads, self._isolated, transport, lease

        def store(tx: Tx) -> None:
            formats.refuse_newer(tx)
            defining.introduce(tx, job_names, self._definitions, self._revisions)
            workers.register(
                tx, Worker(*details, tx.now, tx.now), {name: self._revisions[name].fingerprint for name in job_names}
            )

        self._database.transact(store)
        with self._database.read() as tx:
            waiting = misfits.jobs_with_any(tx)
        for name in waiting.intersection(job_names):
            while self._database.transact(partial(fitting.release, job=name)):
                pass
        self._settled_key_prefix()

    def batch_size(self, job: Job[Any]) -> int | None:
        """An isolated item has a call to itself."""
        return job.definition.batch and (1 if self._isolated else job.definition.batch)

    def claim(self, job: Job[Any], limit: int, ids: Sequence[int] | None) -> tuple[Claim, list[Task]]:
        """`limit` counts calls. A job with `batch` gets one at most."""
        wiring = self._fit.wiring(job.name)
        since, until = self._bookmarks.pop(job.name, (None, 0.0))
        if time.monotonic() >= until:
            since, until = None, time.monotonic() + _BOOKMARK_SECONDS
        scope, limited = job.definition.scope(job.name), job.definition.limited
        request = claims.Request(job.name, self._worker_id, new_id(), limit, self._isolated, ids, since, scope)
        request = replace(request, wiring=wiring.for_claim) if wiring.for_claim else request
        if job.definition.limit:
            request = replace(request, lead=self._leads[job.name].seconds)
        if batch := self.batch_size(job):
            wait = 0 if self._isolated else job.definition.batch_wait
            request = replace(request, limit=min(limit, 1), batch=batch, batch_wait=wait)
        with self._database.write() if limited or batch else self._database.write_once() as tx:
            claim = self._claim(tx, request)
            # Read afresh, on the claim's connection: after a restore or a failover, an id can be another run's.
            periods, families = _origins_of(tx, claim)
        if claim.held:
            with self._database.write() as tx:
                claim = holding.probe(tx, request, partial(self._claim, tx))
                periods, families = _origins_of(tx, claim)
        if claim.wiring not in (None, wiring.stored):
            wiring = self._fit.read_wiring(job.name)
            if wiring.agrees and ids is None:
                return self.claim(job, limit, ids)
        if not wiring.agrees:
            return replace(claim, wait=_UNFIT_SECONDS, unfit=True), []
        if unfit := self._fit.misfits(job.name, claim.items):
            claim = self._park(job, claim, request.token, unfit)
        if claim.reached and claim.used == (batch or limit) >= MAX_BATCH // 2:
            self._bookmarks[job.name] = claim.reached, until
        tasks = self._tasks(job, claim, request.token, wiring.feeds, periods, families)
        for task, start in zip(tasks, claim.starts, strict=False):
            task.turn = Turn(start, job.definition, self._leads[job.name], request.lead)
        if claim.one_call:
            join_into_batch(tasks)
        return claim, tasks

    def claim_first_items(self, jobs: Sequence[Job[Any]], limit: int) -> tuple[FirstItems, list[Task]]:
        """One item of each, for jobs with no limit and no `batch`."""
        token, wirings, tasks = new_id(), {job.name: self._fit.wiring(job.name) for job in jobs}, []
        wanted = [Wanted(job.name, job.definition.scope(job.name), wirings[job.name].for_claim) for job in jobs]
        with self._database.write_once() as tx:
            result = first_items.claim(tx, wanted, self._worker_id, token, limit)
            origins = _origins_of(tx, Claim([item for its in result.items.values() for item in its]))
        for job in jobs:
            if (claim := Claim(result.items.get(job.name, ()))).items:
                if unfit := self._fit.misfits(job.name, claim.items):
                    claim = self._park(job, claim, token, unfit)
                tasks += self._tasks(job, claim, token, wirings[job.name].feeds, *origins)
        return result, tasks

    def complete_together(self, tasks: Iterable[Task]) -> None:
        """Before `record`: give the items that are simply done one commit, whichever their jobs."""
        lease = self._database.settings.lease_seconds
        plain = [
            task
            for task in tasks
            if not (task.outcome or task.recorded or task.origin.feeds or task.progress)
            and task.item.group is None
            and (task.seconds or 0) <= lease
        ]
        if len({task.origin.job.name for task in plain}) < 2:
            return
        with self._database.write_once() as tx:
            done = set(outcomes.complete(tx, plain[0].origin.job.name, [task.completion for task in plain]))
        for task in plain:
            task.recorded = task.item.id in done

    def record(self, job: str, tasks: Sequence[Task]) -> None:
        """Commit the outcomes. After an error it can be called again: the tokens make a repeat harmless."""
        if later := [task for task in tasks if task.origin.feeds is not tasks[0].origin.feeds]:
            # The links have changed between their claims.
            self.record(job, later)
            tasks = [task for task in tasks if task.origin.feeds is tasks[0].origin.feeds]
        self._save_last_progress([task for task in tasks if task.progress])
        if max([task.seconds or 0 for task in tasks]) > self._database.settings.lease_seconds:
            # Otherwise the job would seem stalled from the end of this long call until the durations are next saved.
            with self._database.write() as tx:
                last_calls.add(tx, {job: Calls()})
        definition = self._definitions[job]
        grouped = any(task.item.group is not None for task in tasks)
        others = [(task, task.outcome) for task in tasks if task.outcome]
        feeds = tasks[0].origin.feeds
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
                    calls = [holding.Call(task.item, ended.get(task.item.id), task.origin.probe) for task in tasks]
                    ended = {outcome.item_id: outcome for outcome in holding.judge(tx, job, definition, calls)}
                moved = (
                    outcomes.record(tx, job, definition, self._name, list(ended.values()), feeds=feeds) if ended else {}
                )
            for task, outcome in others:
                if outcome.error and (item := task.moved_to or moved.get(task.item.id)):
                    _log_failure(task, outcome, item)
        if definition.stop_at:
            # Before the next claim, and in a transaction of its own, since a run is locked before its items.
            for run_id in {task.item.run_id for task, outcome in others if outcome.error and not task.origin.gather} - {
                runs.NO_RUN
            }:
                self._database.transact(partial(budgeting.judge, run_id=run_id))
        if families := {task.item.run_id for task in tasks if task.origin.gather}:
            self._wake_parents(job, families)
        if grouped and definition.per_group:
            with self._database.write() as tx:
                admitting.admit(tx, job, definition)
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

    def kill_orders(self, claims: Collection[Held]) -> set[Held]:
        with self._database.read() as tx:
            return running.kill_orders(tx, claims)

    def save_progress(self, reports: Mapping[Held, tuple[float, float | None]]) -> None:
        if reports:
            self._database.transact(lambda tx: running.save_progress(tx, reports))

    def _tasks(
        self, job: Job[Any], claim: Claim, token: int, feeds: tuple[Link, ...], periods: _Periods, families: _Families
    ) -> list[Task]:
        now, origins = time.monotonic(), {}
        for run_id in {item.run_id for item in claim.items}:
            if each := families.get(run_id):
                origins[run_id] = Origin(job, each.key_prefix, token, now, each.period, None, feeds, claim.held, each)
            else:
                origins[run_id] = Origin(
                    job, self._settled_key_prefix(), token, now, *periods[run_id], feeds, claim.held
                )
        return [Task(item, origins[item.run_id]) for item in sorted(claim.items)]

    def _wake_parents(self, job: str, run_ids: Collection[int]) -> None:
        with self._database.read() as tx:
            parents = gathering.parents_to_wake(tx, job, run_ids)
        if parents:
            self._database.transact(partial(waking.wake_parents, ids=parents))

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
                # A call that comes to a wait has got as far as it can.
                ending = Ending.DONE if outcome.wait else outcome.ending
                self._calls[job].observe(Ending.RETURNED if outcome.awaited_run_id else ending)

    def save_durations(self) -> None:
        if self._histograms:
            histograms, self._histograms = self._histograms, defaultdict(Histogram)
            calls, self._calls = self._calls, defaultdict(Calls)
            counted, self._tallies = self._tallies, defaultdict(Tally)
            with self._database.write() as tx:
                call_durations.add(tx, histograms)
                last_calls.add(tx, calls)
                throughput.add(tx, counted)

    def release_strays(self, held: Collection[Held], job_names: Collection[str] | None = None) -> None:
        """Hand back what the database says this process has, but it does not: a claim whose reply was lost."""
        with self._database.write() as tx:
            if worker := workers.lock(tx, self._worker_id):
                releasing.release(tx, replace(worker, jobs=list(job_names or worker.jobs)), returned, keep=held)

    def sign_off(self) -> None:
        self.save_durations()
        with self._database.write() as tx:
            if worker := workers.lock(tx, self._worker_id):
                releasing.retire(tx, worker, returned)

    def _settled_key_prefix(self) -> str:
        if self._key_prefix is None:
            namespace = self._database.settings.namespace
            self._key_prefix = self._database.transact(lambda tx: installation.key_prefix(tx, namespace))
        return self._key_prefix

    def _save_last_progress(self, tasks: Sequence[Task]) -> None:
        """A done item keeps its last report. One whose claim was lost must not overwrite another handler's."""
        if tasks:
            ours = {*self.stop_orders({task.claim for task in tasks})}
            ours.update(task.claim for task in tasks if task.recorded and not task.outcome)
            self.save_progress({task.claim: task.progress for task in tasks if task.progress and task.claim in ours})

    def _park(self, job: Job[Any], claim: Claim, token: int, unfit: Sequence[claims.Claimed]) -> Claim:
        """Returns the claim without these items."""
        parked = [Outcome(item.id, token, Ending.RETURNED, unstarted=True, misfit=True) for item in unfit]
        self._database.transact(
            lambda tx: outcomes.record(tx, job.name, self._definitions[job.name], self._name, parked)
        )
        rest = sorted(set(claim.items).difference(unfit))
        return replace(claim, items=rest, one_call=claim.one_call and bool(rest))

    def _claim(self, tx: Tx, request: claims.Request) -> Claim:
        definition = self._definitions[request.job]
        unlimited = batches.claim if definition.batch else claims.claim
        if not definition.limited:
            return unlimited(tx, request)
        return limiting.claim(tx, request, definition, self._sharing[definition.scope(request.job)], unlimited)


def _origins_of(tx: Tx, claim: Claim) -> tuple[_Periods, _Families]:
    """By their ids, the runs and the gathers that the claim's items belong to."""
    ids = {item.run_id for item in claim.items}
    families = gathers.by_run_id(tx, ids)
    return runs.periods_and_traces(tx, ids - families.keys()), families


def returned(item_id: int, token: int) -> Outcome:
    return Outcome(item_id, token, Ending.RETURNED)


def _log_failure(task: Task, outcome: Outcome, item: ItemStatus) -> None:
    period = task.origin.period.key if task.origin.period else None
    fields = {"job": task.origin.job.name, "period": period, "key": task.item.key, "attempt": task.item.attempts + 1}
    if item.state is ItemState.DEAD:
        log.error("Item is dead: %s", outcome.error, extra=fields | {"traceback": outcome.traceback})
    elif item.state is ItemState.QUEUED:
        log.warning("Item failed, and runs again in %.1f s: %s", item.wait, outcome.error, extra=fields)
