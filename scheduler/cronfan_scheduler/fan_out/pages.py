"""Calling a source, and cutting what it gives into pages."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cronfan import Item, Job, Scan
from cronfan.errors import InvalidItem
from cronfan.store import keyset
from cronfan_scheduler.fan_out.cursors import dump_cursor

PAGE_ITEMS = 1000
_PAGE_CHARS = 4_000_000
# A slow source's items should not wait long for their page to fill.
_PAGE_SECONDS = 1


@dataclass
class Page:
    rows: list[tuple[str, str]] = field(default_factory=list)
    cursor: str | None = None
    last: bool = False
    error: BaseException | None = None


def read_pages(job: Job[Any], scan: Scan) -> Any:
    """The source's items in pages. An error ends the last page instead of being raised, so that its items are kept."""
    page, chars, full_at, newest = Page(), 0, time.monotonic() + _PAGE_SECONDS, None
    try:
        for item in _items(job, scan):
            if not isinstance(item, Item):
                raise InvalidItem(f"a source yields Item(key, payload), not {type(item).__name__}")
            row = job._encode(item.key, item.payload)
            # Dumped at once if it is the source's own, which may change it in place for the next item.
            newest = (item.key, None) if item.cursor is None else (None, dump_cursor(item.cursor))
            page.rows.append(row)
            chars += len(row[1])
            if len(page.rows) >= PAGE_ITEMS or chars >= _PAGE_CHARS or time.monotonic() >= full_at:
                page.cursor = newest[1] or dump_cursor(newest[0])
                yield page
                page, chars, full_at = Page(), 0, time.monotonic() + _PAGE_SECONDS
        page.last = True
    except GeneratorExit:
        raise
    except BaseException as error:
        page.error = error
    page.cursor = newest and (newest[1] or dump_cursor(newest[0]))
    yield page


def _items(job: Job[Any], scan: Scan) -> Iterable[Any]:
    assert job._source is not None
    listed = job._source(scan)
    if inspect.iscoroutine(listed):
        listed = asyncio.run(listed)
    if keyset.is_query(listed):
        return keyset.page_through(scan.session, listed, scan.after, PAGE_ITEMS)
    if isinstance(listed, AsyncIterator):
        return _from_async(listed)
    if not isinstance(listed, Iterable):
        raise InvalidItem(f"a source returns a select() or yields items, but this one returned {type(listed).__name__}")
    return listed


def _from_async(items: AsyncIterator[Any]) -> Iterator[Any]:
    async def following() -> Any:
        return await anext(items, runner)

    with asyncio.Runner() as runner:
        while (item := runner.run(following())) is not runner:
            yield item
