"""Real, private servers that a test may stop, kill and start again.

Each listens on loopback, keeps its data in a temporary folder, and ends with the process that made it.

    with Postgres() as postgres:
        url = postgres.create_database()
        postgres.kill()
        postgres.start()
"""

from .disk import SmallDisk
from .mysql import MariaDB, MySQL
from .network import Network, has_namespaces
from .pgbouncer import PgBouncer
from .ports import free_port
from .postgres import Postgres
from .programs import Unavailable, cache_folder, find_program
from .proxy import Proxy
from .rabbit_cluster import RabbitCluster
from .rabbitmq import RabbitMQ

__all__ = [
    "MariaDB",
    "MySQL",
    "Network",
    "PgBouncer",
    "Postgres",
    "Proxy",
    "RabbitCluster",
    "RabbitMQ",
    "SmallDisk",
    "Unavailable",
    "cache_folder",
    "find_program",
    "free_port",
    "has_namespaces",
]
