"""What all parts of a job have."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from cronfan.admin.catalog import Catalog
from cronfan.model.definition import Definition
from cronfan.model.handler import Handler
from cronfan.model.options import Named

T = TypeVar("T")


class Owner(Catalog, Protocol):
    """What a job needs of its app."""

    _drain: Callable[[], None] | None

    def _add(self, name: str, handler: Handler, definition: Definition) -> Any: ...

    async def _off_loop(self, function: Callable[[], T]) -> T: ...

    def _as_items(self, listed: Any, after: Any, page_size: int, *, grouped: bool) -> Any: ...


class JobBase(Named):
    definition: Definition
    _app: Owner
    _handler: Handler
