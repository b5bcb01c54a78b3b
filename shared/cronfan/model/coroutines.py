"""What the app's functions return may be work that has yet to start. It is run or refused, and never dropped."""

import inspect
from collections.abc import Awaitable
from typing import Any

from cronfan.errors import UsageError


async def awaited(awaitable: Awaitable[Any]) -> Any:
    """Also the coroutine that it returns, as an async decorator does that forgets its `await`."""
    result = await awaitable
    while inspect.iscoroutine(result):
        result = await result
    return result


def refuse_unstarted(value: object, message: str, *, generators: bool = False) -> None:
    """Raise UsageError if the value is a coroutine or an async generator, or a list with one in it."""
    parts = value if isinstance(value, list | tuple) else [value]
    for coroutine in (coroutines := [part for part in parts if inspect.iscoroutine(part)]):
        coroutine.close()
    if coroutines or inspect.isasyncgen(value) or (generators and inspect.isgenerator(value)):
        raise UsageError(message)
