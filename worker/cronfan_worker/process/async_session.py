"""`ctx.async_session`: SQLAlchemy's async interface to the call's one session.

An async driver would need a connection of its own, and so a second transaction. Here, whatever may wait for the
database runs on the item's thread, which leaves the loop free. Only this module needs greenlet.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn, Self

from sqlalchemy import Result, event
from sqlalchemy.engine.result import IteratorResult, SimpleResultMetaData
from sqlalchemy.ext.asyncio import AsyncResult, AsyncSession, AsyncSessionTransaction
from sqlalchemy.orm import ORMExecuteState, Session
from sqlalchemy.util.concurrency import await_only, in_greenlet

from cronfan.context import on_event_loop
from cronfan.errors import UsageError

_WAITING_METHODS = (
    *("scalar", "get", "get_one", "refresh", "delete", "delete_all", "merge", "merge_all"),
    *("flush", "commit", "rollback", "close", "reset", "invalidate"),
)
# The ORM makes its objects while rows are fetched, and eager loaders then send more statements.
_FETCH_AT_ONCE = {"prebuffer_rows": True}
_STREAMED_ROWS = 1000

WithSession = Callable[[Callable[[Session], Any]], Awaitable[Any]]


class HandlerAsyncSession(AsyncSession):
    """`current` gives the call's session without waiting, and `with_session` runs a function on the item's thread."""

    def __init__(self, current: Callable[[], Session], with_session: WithSession) -> None:
        # The base class would make a session of its own.
        self._current, self._with_session = current, with_session
        self._watched: Session | None = None
        self._async_bind, self._async_binds = None, {}

    @property
    def sync_session(self) -> Session:  # type: ignore[override]
        if (session := self._current()) is not self._watched:
            self._watched = self._assign_proxied(session)
            # Or a checkpoint's commit would make each attribute of a loaded object need an await.
            session.expire_on_commit = False
            event.listen(session, "do_orm_execute", self._keep_off_loop)
        return session

    _proxied = sync_session

    async def run_sync(self, fn: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        context = copy_context()
        return await self._with_session(lambda _: context.run(fn, self.sync_session, *arguments, **options))

    async def execute(self, statement: Any, params: Any = None, **options: Any) -> Any:
        options["execution_options"] = {**(options.get("execution_options") or {}), **_FETCH_AT_ONCE}
        return await self.run_sync(lambda session: _buffered(session.execute(statement, params, **options)))

    async def stream(self, statement: Any, params: Any = None, **options: Any) -> Any:
        options["execution_options"] = {"yield_per": _STREAMED_ROWS, **(options.get("execution_options") or {})}
        result = await self.run_sync(lambda session: session.execute(statement, params, **options))
        return AsyncResult(_Stream(result, self))

    def begin(self) -> AsyncSessionTransaction:
        return _Transaction(self)

    def begin_nested(self) -> AsyncSessionTransaction:
        return _Transaction(self, nested=True)

    async def connection(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "ctx.async_session has no AsyncConnection: use its execute, or "
            "`await ctx.async_session.run_sync(lambda session: session.connection(...))`"
        )

    def _keep_off_loop(self, state: ORMExecuteState) -> Any:
        """Lazy loads reach the session past this class."""
        if not on_event_loop():
            return None
        if not in_greenlet():
            raise UsageError(
                "Loading this attribute would block the event loop: use selectinload, "
                "`await session.refresh(row, [name])` or `await row.awaitable_attrs.name`"
            )
        return await_only(self.run_sync(lambda _: state.invoke_statement(execution_options=_FETCH_AT_ONCE)))


def _on_thread(name: str) -> Callable[..., Awaitable[Any]]:
    async def method(self: AsyncSession, *arguments: Any, **options: Any) -> Any:
        return await self.run_sync(lambda session: getattr(session, name)(*arguments, **options))

    method.__name__ = name
    return method


for _name in _WAITING_METHODS:
    if hasattr(AsyncSession, _name):
        setattr(HandlerAsyncSession, _name, _on_thread(_name))


def _buffered(result: Result[Any]) -> Result[Any]:
    if getattr(getattr(getattr(result, "raw", result), "context", None), "_is_server_side", False):
        result.close()
        raise UsageError("With yield_per or stream_results, use `await ctx.async_session.stream(...)`")
    return result


class _Stream(IteratorResult[Any]):
    """AsyncResult reads this in a greenlet, from which each page can be awaited."""

    def __init__(self, result: Result[Any], session: AsyncSession) -> None:
        self._source, self._session = result, session
        super().__init__(SimpleResultMetaData(list(result.keys())), self._rows())

    def close(self) -> None:
        super().close()
        self._wait_for(self._source.close)

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        while page := self._wait_for(partial(self._source.fetchmany, _STREAMED_ROWS)):
            yield from map(tuple, page)

    def _wait_for(self, function: Callable[[], Any]) -> Any:
        return await_only(self._session.run_sync(lambda _: function()))


class _Transaction(AsyncSessionTransaction):
    async def start(self, is_ctxmanager: bool = False) -> Self:
        begun = await self.session.run_sync(lambda session: session.begin(nested=self.nested))
        self.sync_transaction = self._assign_proxied(begun)
        if is_ctxmanager:
            begun.__enter__()
        return self

    async def commit(self) -> None:
        await self.session.run_sync(lambda _: self._sync_transaction().commit())

    async def rollback(self) -> None:
        await self.session.run_sync(lambda _: self._sync_transaction().rollback())

    async def __aexit__(self, *raised: Any) -> None:
        await self.session.run_sync(lambda _: self._sync_transaction().__exit__(*raised))
