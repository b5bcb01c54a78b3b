"""One connection at the level of its driver, below SQLAlchemy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from cronfan.store.dialects.interface.queries import PlainSql, Statement


class Begin(Enum):
    """How a connection is about to be used."""

    READ = auto()
    """For cronfan's queries, each of which is a transaction by itself."""
    SURVEY = auto()
    """For a report that counts items."""
    WRITE = auto()
    """For cronfan's own short transaction. The server ends it if the process freezes inside it."""
    WRITE_ONCE = auto()
    """`WRITE`, for store functions that are a single statement where the database allows it."""
    MIGRATE = auto()
    HANDLER = auto()
    """For the transaction of `ctx.session`, which lasts as long as the handler likes."""
    SCAN = auto()
    """For that of `scan.session`."""


class Fault(Enum):
    """What a database's error code means for cronfan."""

    DISCONNECTED = auto()
    UNAVAILABLE = auto()
    """The server is starting, read-only, or out of disk or connections."""
    READ_ONLY_TRANSACTION = auto()
    """The server has made it so, unless the app asked for it."""
    REFUSED = auto()
    """The server is up, and has turned down the user, the password or the database's name."""
    LOCK_TIMEOUT = auto()
    CONFLICT = auto()
    """A deadlock, or a failure to serialize. The same transaction can succeed when it is tried again."""
    MISSING_TABLE = auto()
    CLAIM_LOST = auto()
    """A completion that was sent with its COMMIT has found that the item is no longer this worker's."""
    OUTDATED_STATEMENT = auto()
    """cronfan has prepared the statement, and a table has changed since. It succeeds when it is tried again."""
    AFTERMATH = auto()
    """The statement failed only because an earlier error had aborted its transaction."""


@dataclass(frozen=True)
class Limits:
    """Times are in seconds."""

    owner: int | None
    """The id of the service's process that connects. None in a command, or in an app's own process."""
    answer: float
    """How long the client waits for the answer to a statement."""
    lock: float
    """How long the server lets a statement wait for a lock."""
    idle: int
    """How long the server lets a transaction of cronfan's stand idle."""

    @property
    def connect(self) -> float:
        return min(self.answer, 10)


class Pulse(NamedTuple):
    commits: object
    """If this is equal in two pulses, nothing has been committed between them."""
    now: datetime


class Peer:
    """The server's side of a DB-API connection, `raw`, as other threads and connections can reach it."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw

    def fileno(self) -> int | None:
        """The socket, if there is one."""
        return None

    def is_served(self, sql: PlainSql, limits: Limits) -> bool:
        """Ask, through another connection, whether the server is still working on this one's statement."""
        return True

    def end_on_server(self, sql: PlainSql, limits: Limits) -> None:
        """End, through another connection, the transaction that this broken one may have left on the server."""
        return


class Driver(Peer, ABC):
    """A connection whose transactions cronfan begins and ends."""

    writers_waited = 0.0
    """For how many seconds the transaction's start waited for a lock that kept all other writers waiting too."""

    def check_arrival(self) -> None:
        """Raise ConfigError if this new connection does not lead where its URL says."""
        return

    @abstractmethod
    def begin(self, mode: Begin | None, limits: Limits) -> None:
        """Without a mode, each statement commits by itself, under the server's own settings."""

    def take_over(self, limits: Limits) -> None:
        """Go on with a handler's transaction as cronfan's own, whatever the handler has set."""
        raise NotImplementedError

    def hand_back(self) -> None:
        """After `take_over`: any more statements come from the hooks of the app's session."""
        return

    def execute(self, send: Callable[..., None], cursor: Any, statement: str, parameters: Any) -> None:
        """`send` is SQLAlchemy's way to run the statement, and takes the other three arguments."""
        send(cursor, statement, parameters)

    def defer(self, sql: str, parameters: Mapping[str, Any]) -> None:
        """After `take_over`, for a dialect that asks for it: see `PlainSql.defer`."""
        raise NotImplementedError

    def attempt(self, statements: Sequence[Statement], otherwise: Callable[[], None]) -> None:
        """The same for `PlainSql.attempt`."""
        raise NotImplementedError

    def pulse(self) -> Pulse:
        """Outside a transaction, at a fraction of the cost of a query. For a dialect that `has_pulse`."""
        raise NotImplementedError

    def read_names(self, sql: str, limits: Limits) -> list[str]:
        """Outside a transaction: the first column of a query that has no parameters, by the driver's shortest way."""
        raise NotImplementedError

    def commit(self) -> None:
        self.raw.commit()

    def rollback(self) -> None:
        self.raw.rollback()

    @abstractmethod
    def transaction_ended(self) -> bool:
        """Whether something other than `commit` or `rollback` has ended the transaction that `begin` opened."""

    def is_clean(self) -> bool:
        """Whether the next user would find nothing that the last one has set."""
        return True

    def is_expired(self, idle_seconds: float) -> bool:
        """Whether the server may be about to drop the connection, after it has lain in the pool for this long."""
        return False

    def is_displaced(self) -> bool:
        """Whether the URL now leads to another database than this connection's."""
        return False

    def aborts_transaction(self, fault: Fault | None) -> bool:
        """After an error: whether the server has rolled the transaction back, yet would accept more statements."""
        return False
