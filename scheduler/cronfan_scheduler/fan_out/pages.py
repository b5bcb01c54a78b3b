"""Calling a source, and cutting what it gives into pages."""

import contextvars
import inspect
import signal
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator
from typing import Any

from cronfan import Item, Job, Scan
from cronfan.errors import InvalidItem
from cronfan.model.exception_groups import decisive
from cronfan.runtime import event_loop
from cronfan.store.intake import keyset
from cronfan_scheduler.fan_out.page_buffer import Page, PageBuffer

PAGE_ITEMS = 1000
# A slow source's items should not wait long for their page to fill.
_PAGE_SECONDS = 1


def read_pages(
    job: Job[Any], scan: Scan, after: str | None, store: Callable[[Page], bool] | None, *, enforce_timeout: bool
) -> Generator[Page, None, None]:
    """The source's items in pages. An error ends the last page instead of being raised, so that its items are kept.

    While the source keeps this thread waiting, another thread passes the items given so far to `store`, which
    returns whether to go on. With `enforce_timeout`, the job's `source_timeout` ends the process with SIGALRM.
    """
    timeout = job.definition.source_timeout if enforce_timeout else None
    # What the source gave must be stored before its time-out can end the process.
    buffer = PageBuffer(after, PAGE_ITEMS, min(_PAGE_SECONDS, timeout / 4) if timeout else _PAGE_SECONDS)
    in_this_trace = contextvars.copy_context().run
    if store:
        threading.Thread(target=in_this_trace, args=(buffer.store_when_due, store), daemon=True).start()
    error = None
    try:
        for item in _within(timeout, _items(job, scan)) if timeout else _items(job, scan):
            if not isinstance(item, Item):
                raise InvalidItem(f"a source yields Item(key, payload), not {type(item).__name__}")
            row = job._encode(item.key, item.payload)
            group = None if item.group is None else job._group(item.group)
            with buffer.lock:
                if buffer.closed.is_set():
                    return
                if buffer.add(item, row, group):
                    yield buffer.page()
                    buffer.clear()
    except GeneratorExit:
        raise
    except BaseException as raised:
        error = decisive(raised)
    finally:
        with buffer.lock:
            buffer.closed.set()
    page = buffer.page()
    page.last, page.error = error is None, error
    yield page


def _within(seconds: float, items: Iterator[Any]) -> Iterator[Any]:
    """The kernel's timer runs only while the source does, and also stops one that holds the GIL."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        for item in items:
            signal.setitimer(signal.ITIMER_REAL, 0)
            yield item
            signal.setitimer(signal.ITIMER_REAL, seconds)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _items(job: Job[Any], scan: Scan) -> Iterator[Any]:
    assert job._source is not None
    listed = job._source(scan)
    if inspect.isawaitable(listed):
        listed = event_loop.run(listed)
    grouped = bool(job.definition.per_group)
    listed = job._app._as_items(listed, scan.after, PAGE_ITEMS, grouped=grouped)
    if keyset.is_query(listed):
        listed = keyset.page_through(scan.session, listed, scan.after, PAGE_ITEMS, grouped=grouped)
    elif isinstance(listed, AsyncIterator):
        listed = event_loop.iterate(listed)
    elif not isinstance(listed, Iterable):
        raise InvalidItem(f"a source returns a select() or yields items, but this one returned {type(listed).__name__}")
    yield from listed
