"""All of a job's runs or items, in flat memory."""

from collections.abc import Iterator

from cronfan.admin import reports
from cronfan.admin.catalog import Catalog
from cronfan.admin.reports import RunReport, Selection
from cronfan.model.item_states import ItemState
from cronfan.store.items.query import StoredItem

_FIRST_PAGE, _LARGEST_PAGE = 50, 1000


def all_items(
    catalog: Catalog, selection: Selection, *, state: ItemState | None = None, reveal: bool = False
) -> Iterator[StoredItem]:
    """Newest first. No connection is held between pages."""
    before, size = None, _FIRST_PAGE
    while page := reports.items(catalog, selection, state=state, limit=size, before=before, reveal=reveal):
        yield from page
        before, size = page[-1].position, min(4 * size, _LARGEST_PAGE)


def all_runs(catalog: Catalog, job: str) -> Iterator[RunReport]:
    """Newest first."""
    before = None
    while page := reports.runs(catalog, job, limit=_FIRST_PAGE, before=before):
        yield from page
        before = page[-1].period
