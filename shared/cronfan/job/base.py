"""What all parts of a job have."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self, TypeVar, cast

from cronfan.admin.catalog import Catalog
from cronfan.errors import UsageError
from cronfan.job.revisions import Revisions
from cronfan.model.definition import Definition
from cronfan.model.handler import Handler
from cronfan.model.item_states import ItemState
from cronfan.model.options import Named
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Sql

T = TypeVar("T")


class Owner(Catalog, Protocol):
    """What a job needs of its app."""

    _drain: Callable[[], None] | None

    @property
    def jobs(self) -> Mapping[str, Any]: ...

    @property
    def revisions(self) -> Revisions: ...

    def _stored(
        self, job: str | None, transaction: Callable[[], AbstractContextManager[Sql]] | None = None
    ) -> "Owner": ...

    def _add(self, name: str, handler: Handler, definition: Definition) -> Any: ...

    def _default_timezone(self, job: str) -> str: ...

    def _in_transaction(self) -> bool: ...

    def _detached_database(self) -> Database: ...

    async def _off_loop(self, function: Callable[[], T]) -> T: ...

    def _as_items(self, listed: Any, after: Any, page_size: int, *, grouped: bool) -> Any: ...


class JobBase(Named):
    definition: Definition
    _app: Owner
    _handler: Handler

    def _as_stored(self, transaction: Callable[[], AbstractContextManager[Sql]] | None = None) -> Self:
        """The job under its stored name, and with those of its parents."""
        app = self._app._stored(self.name, transaction)
        return self if app is self._app else cast(Self, app.jobs[app._names.stored(self.name)])


def item_state(state: str) -> ItemState:
    if state not in list(ItemState):
        raise UsageError(f"An item is {', '.join(ItemState)}, but never {state!r}")
    return ItemState(state)
