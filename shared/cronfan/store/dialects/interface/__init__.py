"""What cronfan needs from a database."""

from cronfan.store.dialects.interface.connections import Connections
from cronfan.store.dialects.interface.queries import Queries


class Dialect(Connections, Queries):
    name: str
