"""Turning a mistake or an outage into one message and an exit code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from cronfan.errors import CronfanError, InvalidItem, UsageError
from cronfan.model.masking import redact
from cronfan.model.text import printable
from cronfan.store.db.faults import is_missing_table, is_refusal


@contextmanager
def explained() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python flushes once more on exit, which must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (CronfanError, DBAPIError, OSError) as error:
        print(f"Error: {describe(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError | InvalidItem) else 1)


def describe(error: Exception) -> str:
    message = _of_database(error) if isinstance(error, DBAPIError) else str(error)
    return printable(redact(message.strip()), keep="\n\t")


def _of_database(error: DBAPIError) -> str:
    said = str(error.orig).strip().partition("\n")[0].rstrip(".")
    if is_missing_table(error):
        return f"The database lacks a table ({said}): run `cronfan migrate`"
    if error.statement is not None:
        return f"The database says: {said}"
    problem = "The database refused the connection" if is_refusal(error) else "Cannot reach the database"
    return f"{problem}: {said}. Check CRONFAN_DATABASE_URL, or run `cronfan doctor`."
