"""Reading the results of a run, or of all runs in a longer period: all, as they were at one time, or not at all."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from cronfan.engine import lacking
from cronfan.errors import ResultsNotReady, Snooze, UsageError
from cronfan.hooks import is_hook
from cronfan.model.item_states import ERASED
from cronfan.model.schedules import Period
from cronfan.model.schedules.spans import span_of
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.items import results
from cronfan.store.runs import approvals, folded, result_reads
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.approvals import Subject
from cronfan.store.runs.query import Run

Write = Callable[[Tx], None]
_Row = tuple[Run, str, str | None]
"""A run, and the key and result of one of its items."""

_SHORTEST_SNOOZE, _LONGEST_SNOOZE = 2, 300
_SNOOZE_FOR_APPROVAL = 30
_FIRST_PAGE, _LARGEST_PAGE, _PAGE_CHARS = 32, 2000, 4_000_000
_RUNS_AT_ONCE, _SMALL_GROUP = 32, 100


@dataclass(frozen=True)
class Request:
    job: str
    period: Period
    reader: str
    awaiting: Sequence[str] = ()
    """Jobs that wait for all runs of `job` in their period. The reader takes its period from one of them."""
    key: str | None = None
    group: str | None = None


def read(database: Database, request: Request, store: Callable[[Write], object]) -> Iterator[tuple[str, str]]:
    """Keys and results as JSON, but for those that are null. No connection is held between pages.

    `store` gets what must be written by the time that the reader's work is, so that a later change makes it stale.
    """
    with database.read() as tx:
        own = runs.find(tx, request.reader, request.period.key)
        ready = _ready_runs(tx, request, own)
        noted = set(result_reads.read_by(tx, own.id)) if own else set()
    # A failed run that was only approved shows no wait for it, and makes the month stale when it next finishes.
    if own and (unnoted := [run for run in ready if run.id not in noted and (run.life.usable or run.dismissed_at)]):
        store(partial(_note, unnoted, own.id))
    goes_without_erased = is_hook(request.reader)
    for run, key, result in _rows(database, request, ready):
        if result is None:
            raise UsageError(
                f"The item {key!r} of {request.job} ran without result=True; `cronfan redo` gives it a result"
            )
        if result == ERASED and not goes_without_erased:
            _wait_for_approval(database, run, own)
            goes_without_erased = True
        if result not in ("null", ERASED):
            yield key, result


def _rows(database: Database, request: Request, ready: Sequence[Run]) -> Iterator[_Row]:
    for start in range(0, len(ready), _RUNS_AT_ONCE):
        some = ready[start : start + _RUNS_AT_ONCE]
        if (rows := _at_once(database, request, some)) is None:
            yield from (row for run in some for row in _pages(database, request, run))
        else:
            yield from rows


def _at_once(database: Database, request: Request, some: Sequence[Run]) -> list[_Row] | None:
    """A key's or a small group's results in all these runs. None if there may be too many for that."""
    if request.key is None and (request.group is None or len(some) == 1):
        return None
    places = {run.id: place for place, run in enumerate(some)}
    with database.read() as tx:
        if request.key is not None:
            found = results.of_key(tx, request.job, places, request.key, request.group)
        elif len(found := results.of_group(tx, request.job, places, request.group or "", _SMALL_GROUP)) == _SMALL_GROUP:
            return None
        _check_unchanged(tx, some)
    found.sort(key=lambda row: places[row[0]])
    return [(some[places[run_id]], key, result) for run_id, key, result in found]


def _pages(database: Database, request: Request, run: Run) -> Iterator[_Row]:
    after, size = 0, _FIRST_PAGE
    while True:
        with database.read() as tx:
            page = results.page(tx, run.job, run.id, request.group, after, size)
            _check_unchanged(tx, [run])
        yield from ((run, key, result) for _, key, result in page)
        if len(page) < size:
            return
        largest = max(len(result or "null") for _, _, result in page)
        after, size = page[-1][0], max(1, min(4 * size, _LARGEST_PAGE, _PAGE_CHARS // largest))


def _check_unchanged(tx: Tx, seen: Sequence[Run]) -> None:
    """After a page: a repair reopens the run in the transaction that changes its first item."""
    revisions = runs.revisions_if_closed(tx, [run.id for run in seen])
    if changed := next((run for run in seen if revisions.get(run.id) != run.revision), None):
        raise ResultsNotReady(_SHORTEST_SNOOZE, changed.id)


def _ready_runs(tx: Tx, request: Request, own: Run | None) -> list[Run]:
    job, key = request.job, request.period.key
    for name in request.awaiting:
        if longer := own if name == request.reader else runs.find(tx, name, key):
            return _runs_in(tx, request, longer)
    if (run := runs.find(tx, job, key)) is None:
        raise UsageError(
            f"The job {job!r} has no run for {key!r}, and so no results. To read its shorter periods, name it in after"
        )
    return [_ready(tx, run, request.reader)]


def _runs_in(tx: Tx, request: Request, longer: Run) -> list[Run]:
    """The longer run has waited for them, but they may have changed since, or its job may have gained `after`."""
    job, span = request.job, span_of(longer.period)
    found, lacks = lacking.find(tx, job, span)
    if span.without(run.covers for run in found) and any(
        span.shared_with(f.span) for f in folded.around(tx, job, span)
    ):
        raise _pruned(job, longer.period.key)
    approved_at = approvals.granted_for(tx, longer.id, Subject.PERIODS) if lacks else None
    accepted = {lack.run_id for lack in lacks if lack.is_accepted(approved_at)}
    for lack in () if is_hook(request.reader) else lacks:
        if lack.run_id is None and lack.why == "coming":
            raise Snooze(_LONGEST_SNOOZE)
        if lack.run_id is None and not lack.is_accepted(approved_at):
            raise UsageError(f"The results for {longer.period.key} would be short, since {lack}. Run `{lack.fix}`")
    return [_ready(tx, run, request.reader, accepted=run.id in accepted) for run in found]


def _ready(tx: Tx, run: Run, reader: str, *, accepted: bool = False) -> Run:
    """A hook reports on a run however it has ended. Any other reader would take a part for the whole."""
    if run.life.pruned:
        raise _pruned(run.job, run.period.key)
    if run.life.is_open:
        raise ResultsNotReady(_SHORTEST_SNOOZE, run.id)
    if not (run.life.usable or run.dismissed_at or accepted or is_hook(reader)):
        # This wait is for an operator, and may take days.
        waited = (tx.now - (run.finished_at or tx.now)).total_seconds()
        raise ResultsNotReady(min(max(_SHORTEST_SNOOZE, waited / 10), _LONGEST_SNOOZE), run.id)
    return run


def _wait_for_approval(database: Database, run: Run, reader: Run | None) -> None:
    """Returns only if an operator has accepted that some results are missing."""
    reason = f"Some results of {run.job} for {run.period.key} have been erased, so what is made of them would be short."
    if reader is None:
        raise UsageError(reason)
    with database.read() as tx:
        if approvals.answer_for(tx, reader.id, Subject.ERASED) is approvals.Answer.GRANTED:
            return
    raise ResultsNotReady(_SNOOZE_FOR_APPROVAL, run.id, reason)


def _pruned(job: str, period: str) -> UsageError:
    return UsageError(f"The results of {job} for {period} have been pruned. A longer `keep` would have kept them")


def _note(seen: Sequence[Run], reader_run_id: int, tx: Tx) -> None:
    """Under a run's lock, a repair either finds this reader or has already raised the revision."""
    locked = {run.id: runs.find_shared(tx, run.job, run.period.key) for run in sorted(seen, key=lambda run: run.id)}
    result_reads.give(tx, list(locked), reader_run_id)
    if any((now := locked[run.id]) is None or now.revision != run.revision for run in seen):
        run_transitions.mark_stale(tx, runs.get(tx, reader_run_id, lock=True))
