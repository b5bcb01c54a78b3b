"""Trying again, for ever, while a server is away."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy.exc import DBAPIError
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_when_event_set, wait_random_exponential

from cronfan.errors import CronfanError, NewerFormat
from cronfan.model.names import NameConflict
from cronfan.model.text import error_text

T = TypeVar("T")
_REPEAT_AFTER_SECONDS = 30


class ThrottledLog:
    """Logs a failure at once, and the same failure again only now and then."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._last: dict[str, tuple[str, float]] = {}

    def report(self, doing: str, error: BaseException) -> None:
        cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
        text = " ".join((str(error) if isinstance(error, CronfanError) else error_text(cause)).split())
        last_text, last_time = self._last.get(doing, ("", 0.0))
        if text == last_text and time.monotonic() - last_time < _REPEAT_AFTER_SECONDS:
            return
        self._last[doing] = text, time.monotonic()
        expected = isinstance(error, CronfanError | DBAPIError)
        self._logger.error("Cannot %s: %s", doing, text, exc_info=None if expected else error)


def may_pass(error: BaseException) -> bool:
    """For a service that starts."""
    return isinstance(error, Exception) and not isinstance(error, NewerFormat | NameConflict)


def keep_trying(
    action: Callable[[], T],
    doing: str,
    error_log: ThrottledLog,
    stop: threading.Event,
    *,
    longest_wait: float = 2,
    only_if: Callable[[BaseException], bool] = lambda error: isinstance(error, Exception),
) -> T:
    """Call `action` until it returns. Once `stop` is set, its last error is raised."""

    def complain(state: RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            error_log.report(doing, error)

    def sleep(seconds: float) -> None:
        stop.wait(seconds)

    return Retrying(
        retry=retry_if_exception(only_if),
        wait=wait_random_exponential(multiplier=0.1, max=longest_wait),
        stop=stop_when_event_set(stop),
        sleep=sleep,
        before_sleep=complain,
        reraise=True,
    )(action)
