"""An exception group, such as `asyncio.TaskGroup` raises, counts as what it holds."""

from cronfan.errors import Reject, Snooze, Unavailable


def decisive(error: BaseException) -> BaseException:
    """The error itself, or the one in a group that says most about the item.

    That is a Reject, since a retry would meet it again; then a failure, which must not go on for free; then an
    outage; and last the longest snooze.
    """
    if not isinstance(error, BaseExceptionGroup):
        return error
    held = [decisive(each) for each in error.exceptions]
    if all(isinstance(each, Snooze) for each in held):
        return max(held, key=_delay)
    return min(held, key=_rank)


def _delay(snooze: BaseException) -> float:
    """A subclass can set the attribute to anything."""
    seconds = getattr(snooze, "seconds", 0)
    return seconds if isinstance(seconds, int | float) else 0


def _rank(error: BaseException) -> int:
    if isinstance(error, Reject):
        return 0
    if isinstance(error, Unavailable):
        return 2
    return 3 if isinstance(error, Snooze) else 1
