"""Removing a customer's data at an operator's request."""

from dataclasses import dataclass, field, replace

from cronfan.admin.actors import Actor
from cronfan.admin.catalog import Catalog, by_any_name
from cronfan.admin.repairs import carry_out, finish_erasures
from cronfan.admin.reports import Selection, item_filter
from cronfan.engine import cancelling, erasing
from cronfan.errors import UsageError
from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.intake import pending
from cronfan.store.items import query as items
from cronfan.store.items.query import Filter
from cronfan.store.jobs import links
from cronfan.store.runs.repairs import Action, Request

_ANY_STATE = tuple(ItemState)
_UNFINISHED = (ItemState.QUEUED, ItemState.RUNNING, ItemState.DEAD)


@dataclass(frozen=True)
class Erasure:
    """What `erase` did."""

    items: int
    """Of the job itself, in every period."""
    cancelled: int
    """Those of them that were unfinished."""
    followers: dict[str, int]
    """How many items of each job that follows with `each`."""
    unmatched: list[str] = field(default_factory=list)
    """The keys that were named and matched no item."""
    schedule: str | None = None
    """The group's run-time schedule, which is removed."""


@by_any_name
def erase(catalog: Catalog, selection: Selection, *, dry_run: bool = False, by: Actor | None = None) -> Erasure:
    """Remove the payloads, results and errors of these keys or this group, and cancel what is unfinished."""
    if selection.key is None and selection.group is None:
        raise UsageError("Say whose data to erase, with keys or a group")
    if selection != Selection(selection.job, key=selection.key, group=selection.group):
        raise UsageError("Erasing goes by keys or a group alone, and covers every period")
    with catalog.database.survey() as tx:
        match = item_filter(catalog, tx, selection)
        followers = {
            job: items.count(tx, replace(match, job=job), _ANY_STATE, items.NOT_ERASED)
            for job in sorted(links.fed_jobs(tx, match.job) - {match.job})
        }
        coming = _coming(tx, match)
        done = Erasure(
            items.count(tx, match, _ANY_STATE, items.NOT_ERASED) + len(coming),
            items.count(tx, match, _UNFINISHED, items.NOT_ERASED) + len(coming),
            {job: count for job, count in followers.items() if count},
            [key for key in items.unmatched_keys(tx, match, _ANY_STATE) if key not in coming],
            erasing.schedule_of(tx, match),
        )
    if not dry_run:
        carry_out(catalog, Request(Action.ERASE, match, _ANY_STATE), by, {})
        finish_erasures(catalog)
    return done


def _coming(tx: Tx, match: Filter) -> set[str]:
    """The keys that have rows in the inbox, and no item yet."""
    rows = [row for table in pending.TABLES for row in pending.find(tx, table, match, cancelled=None)]
    keys = {row.key for row in cancelling.matching(tx, match, rows) if row.key is not None}
    return set(items.unmatched_keys(tx, Filter(match.job, keys=tuple(keys)), _ANY_STATE))
