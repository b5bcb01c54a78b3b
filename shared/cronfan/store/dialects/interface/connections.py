"""What differs between databases in connecting, transactions, locks and errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any

from sqlalchemy import URL, Connection

from cronfan.store.dialects.interface.driver import Driver, Fault, Limits, Peer
from cronfan.store.dialects.interface.queries import PlainSql


class PoolUser(Enum):
    """Each has a pool of its own, so that nothing which an app does to a connection reaches cronfan's statements."""

    CRONFAN = auto()
    HANDLER = auto()
    SOURCE = auto()


class Connections(ABC):
    title: str
    extra: str | None = None
    """The extra of the cronfan package that installs the driver."""
    concurrent_writers = True
    """False if one write lock serves all, so that a handler's transaction can hold up even a heartbeat."""
    is_file = False
    notifies = False
    has_pulse = False
    """Whether it can tell cheaply that nothing has been committed: see `Driver.pulse`."""
    has_search_path = False
    scratch_title: str

    @abstractmethod
    def engine_arguments(self, url: URL, user: PoolUser, *, create: bool) -> dict[str, Any]:
        """For `create_engine`. `create` allows a database that is a file to be made."""

    @abstractmethod
    def connect(self, open_raw: Callable[..., Any], url: URL, user: PoolUser, limits: Limits) -> Driver:
        """`open_raw` calls the driver with the engine's arguments, and with any more that it is given."""

    @abstractmethod
    def fault(self, error: BaseException) -> Fault | None:
        """What the code of an error from any of this database's drivers means."""

    @abstractmethod
    def version_warning(self, sql: PlainSql) -> tuple[str, str] | None:
        """What is wrong with this version of the database, and the remedy."""

    def label_arguments(self, limits: Limits) -> dict[str, Any]:
        """For the driver, when an app's framework connects in a service. With `adopt`, they let `evict` find it."""
        return {}

    def adopt(self, raw: Any, limits: Limits) -> Peer:
        return Peer(raw)

    def place(self, url: URL) -> str:
        return f"{url.host or 'its socket'}{f':{url.port}' if url.port else ''}, database {url.database}"

    def find_schema(self, sql: PlainSql) -> str | None:
        """With a search path: the schema in which it finds cronfan's tables."""
        return None

    def on_callers_connection(self, statement: str, version: tuple[int, ...]) -> str:
        """The statement as it must be sent in an app's transaction, whose isolation level cronfan did not choose."""
        return statement

    def refuse_own_lock(self, connection: Connection | None) -> None:
        """Raise if writing through this connection would wait for a lock that the running handler holds."""
        return

    @contextmanager
    def migration_lock(self, sql: PlainSql, table_wait: float) -> Iterator[None]:
        """Wait for any other migration. Inside the block, wait at most `table_wait` seconds for a table's lock."""
        yield

    def evict(self, sql: PlainSql, owner: int) -> None:
        """End the open transactions of a process that was given up, so that its locks go."""
        return

    def wake(self, sql: PlainSql, jobs: Sequence[str]) -> None:
        """On commit, tell whoever listens that the jobs have outbox rows."""
        raise NotImplementedError

    def listen(self, connection: Connection, channel: str | None = None) -> Callable[[float], Iterator[str]]:
        """Subscribe, and return a function that yields the notifications of the next so many seconds."""
        raise NotImplementedError

    def create_scratch(self, sql: PlainSql, url: URL, name: str) -> URL:
        """Make a place for tables on the server, apart from everything else there. The name is a plain word."""
        raise NotImplementedError

    def drop_scratch(self, sql: PlainSql, name: str) -> None:
        raise NotImplementedError
