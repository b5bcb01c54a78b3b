"""Errors that cronfan raises, and those that handlers raise to steer an item."""

from collections.abc import Iterable
from difflib import get_close_matches

from cronfan.durations import Duration, to_seconds


class CronfanError(Exception):
    """A problem whose message says all that the user needs, without a traceback."""


class ConfigError(CronfanError, ValueError):
    """A wrong setting, job option or schedule."""


class UsageError(CronfanError, ValueError):
    """A request that names no such job or period, or that contradicts itself."""


class NotFound(UsageError):
    """There is no such job, run or item."""


class InvalidItem(CronfanError, ValueError):
    """A key or payload that cannot be stored."""


class KeyConflict(InvalidItem):
    """The key is known, with another payload. Nothing was stored, and the caller's transaction can go on."""


class SetupError(CronfanError):
    """The database is not ready for cronfan: a driver, the file or a migration is missing."""


class NewerFormat(SetupError):
    """A later release has migrated the database, so this one must leave it alone."""


class BrokerError(CronfanError):
    """RabbitMQ could not be reached, or refused an operation."""


class ConnectionLost(CronfanError):
    """A database connection that cronfan looks after for the app, such as Django's, broke during a call."""


class NotLeader(CronfanError):
    """Another scheduler has taken over, so this one's write was rolled back."""


class Reject(Exception):
    """Raised by a handler: the item is dead now, whatever attempts it has left."""


class Snooze(Exception):
    """Raised by a handler: run the item again after `delay`, using no attempt."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        self.seconds = to_seconds(delay, "the delay of Snooze", allow_zero=True)


class ResultsNotReady(Snooze):
    """The run whose results are read has not succeeded. That run is judged for the wait, and not this snooze."""

    def __init__(self, delay: Duration, run_id: int, question: str | None = None) -> None:
        """With a `question`, it waits for an operator to approve the reader's run."""
        super().__init__(delay)
        self.run_id, self.question = run_id, question


class Unavailable(Exception):
    """Raised by a handler: its provider is down. The job is held until a probe succeeds, and no attempt is used."""

    def __init__(self, reason: object, retry_after: Duration | None = None) -> None:
        super().__init__(reason)
        self.retry_after = None if retry_after is None else to_seconds(retry_after, "retry_after", allow_zero=True)


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing."""
    matches = get_close_matches(str(word), list(choices), n=1)
    return f" (did you mean {matches[0]!r}?)" if matches else ""
