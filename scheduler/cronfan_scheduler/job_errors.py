"""Keeping one job's trouble from the others."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from cronfan.errors import NotLeader
from cronfan.runtime.reconnect import ThrottledLog


@contextmanager
def log_and_continue(error_log: ThrottledLog, doing: str) -> Iterator[None]:
    """Log an error and go on, unless it would hit every other job as well."""
    try:
        yield
    except Exception as error:
        if hits_every_job(error):
            raise
        error_log.report(doing, error)


def hits_every_job(error: Exception) -> bool:
    return isinstance(error, NotLeader) or (isinstance(error, DBAPIError) and error.connection_invalidated)
