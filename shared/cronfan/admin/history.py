"""What became of one key in every period: was this customer billed, and when not, why not?"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from cronfan.admin.catalog import Catalog, by_any_name, definition_of
from cronfan.admin.status import owed_gaps
from cronfan.engine import waiting
from cronfan.model import causes
from cronfan.model.gaps import Gap
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import Counts
from cronfan.model.wording import counted, period_range, skip_reason
from cronfan.sources import key_text
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts, stale_inputs
from cronfan.store.items import query as items
from cronfan.store.items.query import Attempt, StoredItem
from cronfan.store.jobs import links
from cronfan.store.reports import audit
from cronfan.store.reports.audit import AuditEntry
from cronfan.store.runs import folded, skips
from cronfan.store.runs import query as runs
from cronfan.store.runs.query import NO_RUN, Run

DEFAULT_LIMIT = 1000


@dataclass(frozen=True)
class HistoryEntry:
    period: str | None
    """None for an enqueued item, and like `2026-03..2026-05` for a gap of several periods."""
    outcome: str
    """The item's state, or `not_in_source`, `not_scanned`, `skipped`, `owed` or `pruned`."""
    attempts: int = 0
    finished_at: datetime | None = None
    error: str | None = None
    note: str | None = None
    """The outcome's reason, in words."""
    id: int | None = None
    generation: int = 0
    stale: bool = False
    periods: int = 1


Dated = tuple[datetime, HistoryEntry]


@by_any_name
def history(catalog: Catalog, job: str, key: object, *, limit: int = DEFAULT_LIMIT) -> list[HistoryEntry]:
    """The newest `limit` entries, newest first."""
    return [entry for _, entry in dated_history(catalog, job, key, limit)]


@by_any_name
def dated_history(catalog: Catalog, job: str, key: object, limit: int) -> list[Dated]:
    with catalog.database.survey() as tx:
        definition_of(catalog, tx, job)
        dated = [*_of_runs(tx, job, key_text(key), limit), *_skipped(tx, job, limit), *_folded(tx, job, limit)]
        dated += [
            (wait.period.scheduled_at, HistoryEntry(wait.period.key, "owed", note=_waits_for(wait.parents)))
            for wait in waiting.of_job(tx, job)
        ]
        root = job
        while parents := links.to_follower(tx, root):
            root = parents[0].parent
            dated += _owed_by_parent(tx, job, root, dated)
    dated += [entry for gap in owed_gaps(catalog, root) for entry in _owed(gap, limit)]
    return sorted(dated, key=lambda pair: pair[0].timestamp(), reverse=True)[:limit]


@by_any_name
def revivals(catalog: Catalog, item: StoredItem, attempts: list[Attempt]) -> dict[int, AuditEntry]:
    """By the index of an attempt, the retry or redo that gave the item a new set of attempts after it."""
    if not attempts:
        return {}
    with catalog.database.read() as tx:
        entries, now = audit.revivals(tx, item.job, item.period, attempts[0].finished_at), tx.now
    found = {}
    for index, (attempt, following) in enumerate(zip(attempts, [*attempts[1:], None], strict=True)):
        if (following.number > attempt.number) if following else item.state is ItemState.DEAD:
            continue
        until = following.started_at if following else now
        between = (each for each in entries if attempt.finished_at <= each.at <= until)
        if entry := next((each for each in between if _may_match(each, item, attempt.error or "")), None):
            found[index] = entry
    return found


def _may_match(entry: AuditEntry, item: StoredItem, error: str) -> bool:
    own = {"id": item.id, "group": item.group, "like": causes.pattern(error)}
    return (
        all(entry.filters.get(name, value) == value for name, value in own.items())
        and item.key in entry.filters.get("keys", [item.key])
        and entry.filters.get("error", "").lower() in error.lower()
    )


def _of_runs(tx: Tx, job: str, key: str, limit: int) -> Iterator[Dated]:
    newest, stale_runs = runs.newest(tx, job, limit), set(runs.stale_ids(tx, job))
    found = items.load(tx, items.ids_in_runs(tx, job, key, [NO_RUN, *(run.id for run in newest)]))
    stale, by_run = stale_inputs.stale_ids(tx, [item.id for item in found]), {item.run_id: item for item in found}

    def entry(item: StoredItem) -> HistoryEntry:
        error = None if item.state is ItemState.DONE else item.last_error
        is_stale = item.id in stale or item.run_id in stale_runs
        extras = None, item.id, item.generation, is_stale
        return HistoryEntry(item.period, item.state, item.attempts, item.finished_at, error, *extras)

    for child in items.load(tx, [item_id for item_id, _ in items.children_with_key(tx, job, key)[:limit]]):
        yield child.created_at, entry(child)
    if NO_RUN in by_run:
        yield by_run[NO_RUN].created_at, entry(by_run[NO_RUN])
    for run in newest:
        if run.id in by_run:
            yield run.period.scheduled_at, entry(by_run[run.id])
        else:
            outcome, note = _why_absent(tx, run, key)
            error = run.error if outcome == "not_scanned" else None
            yield run.period.scheduled_at, HistoryEntry(run.period.key, outcome, error=error, note=note)


def _why_absent(tx: Tx, run: Run, key: str) -> tuple[str, str]:
    if run.life.pruned:
        return "pruned", _what_counts_prove(run, run.counts or Counts())
    if run.parent_run_id is not None:
        parent = runs.get(tx, run.parent_run_id)
        if not (found := items.load(tx, list(inserts.find(tx, parent.job, parent.id, [key]).values()))):
            return _why_absent(tx, parent, key)
        if found[0].state is ItemState.DONE and found[0].result is None and run.life.fanned_out:
            return "not_in_source", f"The item of {parent.job} passed nothing on"
        return "not_scanned", f"The item of {parent.job} is {found[0].state}"
    if run.life.fanned_out:
        return "not_in_source", f"The source of {run.job} did not list this key"
    if not run.life.started:
        return "not_scanned", f"The run of {run.job} {'was cancelled' if run.life.cancelling else 'has not started'}"
    if run.life.cancelling or run.life.source_failed:
        return "not_scanned", f"The source of {run.job} {'was cancelled' if run.life.cancelling else 'failed'} half-way"
    return "not_scanned", f"The source of {run.job} is still being read"


def _what_counts_prove(run: Run, counts: Counts) -> str:
    if counts.done == counts.total and run.life.succeeded:
        return f"All {counts.total:,} items were done, so this one was if the run had it"
    return f"{counts.done:,} of {counts.total:,} items were done, and nothing says any more which"


def _skipped(tx: Tx, job: str, limit: int) -> Iterator[Dated]:
    for skip in skips.newest(tx, job, limit, own=True):
        name = period_range(skip.first, skip.last)
        yield skip.last_at, HistoryEntry(name, "skipped", note=skip_reason(skip.reason), periods=skip.count)


def _folded(tx: Tx, job: str, limit: int) -> Iterator[Dated]:
    for span in folded.newest(tx, job, limit):
        note = f"{counted(span.runs, 'run')} succeeded, with {span.done:,} items done and {span.cancelled:,} cancelled"
        if span.skipped:
            note += f". Between them, {span.skipped:,} periods were skipped"
        name = period_range(span.first, span.last)
        yield span.last_at, HistoryEntry(name, "pruned", note=note, periods=span.runs + span.skipped)


def _owed_by_parent(tx: Tx, job: str, parent: str, known: list[Dated]) -> list[Dated]:
    """What a job further up is waiting for, this one is too."""
    listed = {entry.period for _, entry in known}
    return [
        (wait.period.scheduled_at, HistoryEntry(wait.period.key, "owed", note=_waits_for(wait.parents)))
        for wait in waiting.of_job(tx, parent)
        if wait.period.key not in listed and runs.find(tx, job, wait.period.key) is None
    ]


def _owed(gap: Gap, limit: int) -> list[Dated]:
    note = "It is due, and has no run yet"
    if gap.count > limit:
        name = period_range(gap.first.key, gap.last.key)
        return [(gap.last.scheduled_at, HistoryEntry(name, "owed", note=note, periods=gap.count))]
    return [(period.scheduled_at, HistoryEntry(period.key, "owed", note=note)) for period in gap.periods()]


def _waits_for(parents: list[str]) -> str:
    return f"It waits for {' and '.join(parents)}"
