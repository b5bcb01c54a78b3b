"""What an operator looks for who does not know the job, or the whole name."""

from dataclasses import dataclass
from datetime import datetime

from cronfan.admin.catalog import Catalog, by_any_name
from cronfan.sources import key_text
from cronfan.store.items import query as items
from cronfan.store.items.query import StoredItem
from cronfan.store.reports import browsing
from cronfan.store.reports.browsing import LastClaim, Named


@dataclass(frozen=True)
class Matches:
    keys: list[str]
    groups: list[Named]
    schedules: list[Named]


@by_any_name
def running(catalog: Catalog, jobs: list[str], *, limit: int, offset: int = 0) -> list[StoredItem]:
    """The running items of these jobs, oldest first."""
    with catalog.database.survey() as tx:
        return items.load(tx, browsing.running_ids(tx, jobs, limit, offset))


def last_claims(catalog: Catalog, found: list[StoredItem]) -> dict[int, LastClaim]:
    with catalog.database.read() as tx:
        return browsing.last_claims(tx, [item.id for item in found])


@by_any_name
def beginning_with(catalog: Catalog, *, start: str, limit: int) -> Matches:
    start = key_text(start)
    with catalog.database.survey() as tx:
        finders = browsing.groups_beginning, browsing.schedules_beginning
        return Matches(browsing.keys_beginning(tx, start, limit), *(find(tx, start, limit) for find in finders))


@by_any_name
def schedules_due(catalog: Catalog, job: str, until: datetime, limit: int) -> list[Named]:
    with catalog.database.survey() as tx:
        return browsing.schedules_due(tx, job, until, limit)
