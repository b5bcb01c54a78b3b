"""What an approver sees of a run that waits: its counts, errors and results, and their totals beside earlier ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any

from cronfan.model import causes, shapes
from cronfan.model.facts import Approval
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import Counts
from cronfan.model.totals import Total, Totals
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts
from cronfan.store.items import query as items
from cronfan.store.items.query import Filter, StoredItem
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import revisions
from cronfan.store.runs import budgets, canaries
from cronfan.store.runs import query as runs
from cronfan.store.runs.query import Kind, Run

MOST_TOTALLED = 10_000
"""Of a larger run that has stopped, only so many results are read. A canary is always read whole."""
_PAGE, _MOST_FAILING, _MOST_ERRORS, _MOST_RESULTS, _MOST_FIELDS = 500, 1000, 10, 10, 50


@dataclass(frozen=True)
class Failure:
    """Items whose latest attempt failed alike, whether they are dead or are to be tried again."""

    error: str
    count: int
    example_id: int


@dataclass(frozen=True)
class Sample:
    id: int
    key: str
    result: Any
    previous: Any
    """The key's result in the previous period."""


@dataclass(frozen=True)
class StageReview:
    job: str
    counts: Counts
    errors: list[Failure]
    """The most frequent, among up to 1,000 items."""
    results: list[Sample]
    """A few."""
    totals: list[Total]
    totalled: int
    """How many done items were read for the totals."""
    previous_period: str | None
    compared: int
    """How many of those keys had a result in the previous period."""


@dataclass(frozen=True)
class Review:
    period: str
    reason: str
    since: datetime
    stages: list[StageReview]
    """The job, and those that follow it with `each`. None has anything to show before the run has started."""


def review(tx: Tx, asked: Approval) -> Review:
    ids = [asked.run_id, *canaries.fed_by(tx, asked.run_id)]
    found = runs.by_id(tx, ids)
    stages = [_stage(tx, found[run_id]) for run_id in ids if run_id in found and found[run_id].life.started]
    return Review(asked.period, asked.reason, asked.since, stages)


def _stage(tx: Tx, run: Run) -> StageReview:
    stored = [each.revision.result for each in revisions.of_jobs(tx, [run.job]).values() if each.revision.result]
    totals = Totals(cache(lambda path: any("number" in shapes.kinds_at(shape, path) for shape in stored)))
    # Counted first, so that a run which shows nothing unfinished has all its results in the totals.
    counts, earlier, totalled = runs.count_items(tx, run.job, run.id), _previous_run(tx, run), 0
    samples: list[Sample] = []
    for page in _done_items(tx, run) if jobs.definition_or_default(tx, run.job).result else ():
        previous = _results(tx, earlier, [item.key for item in page]) if earlier else {}
        totals.add({item.key: item.result for item in page}, previous)
        totalled += len(page)
        # The pages go from the newest item to the oldest.
        samples = [Sample(item.id, item.key, item.result, previous.get(item.key)) for item in reversed(page)] + samples
        del samples[_MOST_RESULTS:]
    fields = list(islice(totals, _MOST_FIELDS))
    period = earlier.period.key if earlier else None
    return StageReview(run.job, counts, _errors(tx, run), samples, fields, totalled, period, totals.compared)


def _previous_run(tx: Tx, run: Run) -> Run | None:
    """An extra run is no period of the schedule, and one that was cancelled is no measure."""
    for each in runs.newest(tx, run.job, 50, before=run):
        is_alike = each.kind is not Kind.LABEL or run.kind is Kind.LABEL
        if is_alike and each.life.started and not each.life.cancelling:
            return each
    return None


def _done_items(tx: Tx, run: Run) -> Iterator[list[StoredItem]]:
    root = run
    while root.parent_run_id:
        root = runs.get(tx, root.parent_run_id)
    left, before = max(MOST_TOTALLED, jobs.definition_or_default(tx, root.job).canary or 0), None
    while left and (page := items.positions(tx, Filter(run.job, run.id), [ItemState.DONE], min(left, _PAGE), before)):
        yield _load(tx, [item_id for _, item_id in page], ItemState.DONE)
        left, before = left - len(page), page[-1]


def _results(tx: Tx, run: Run, keys: Sequence[str]) -> dict[str, Any]:
    found = _load(tx, list(inserts.find(tx, run.job, run.id, keys).values()), ItemState.DONE)
    return {item.key: item.result for item in found if item.result is not None}


def _errors(tx: Tx, run: Run) -> list[Failure]:
    ids = [item_id for _, item_id in items.positions(tx, Filter(run.job, run.id), [ItemState.DEAD], _MOST_FAILING)]
    ids = list(dict.fromkeys([*ids, *budgets.failed_ids(tx, run.id, _MOST_FAILING)]))[:_MOST_FAILING]
    alike = defaultdict[str, dict[int, str]](dict)
    for item in _load(tx, ids, ItemState.DEAD, ItemState.QUEUED, ItemState.RUNNING):
        alike[causes.pattern(item.last_error or "")][item.id] = item.last_error or ""
    found = [
        Failure(its[max(its)] if len(set(its.values())) == 1 else pattern, len(its), max(its))
        for pattern, its in alike.items()
    ]
    return sorted(found, key=lambda each: -each.count)[:_MOST_ERRORS]


def _load(tx: Tx, ids: Sequence[int], *states: ItemState) -> list[StoredItem]:
    """Their private fields are masked, and so are neither shown nor totalled."""
    return [item for item in items.load(tx, ids) if item.state in states]
