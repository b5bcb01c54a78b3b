"""The servers that tests share. Each is started when a test first needs it, and ends with the run."""

from contextlib import ExitStack

import pytest

from tests import servers
from tests.servers.lending import Lender, borrow

# These never lose power, so nothing needs to reach the disk. A test of a crash starts a server that does flush.
_DATABASES = {
    "postgres": lambda: servers.Postgres(servers.Postgres.NO_FLUSH),
    "mysql": lambda: servers.MySQL(servers.MySQL.NO_FLUSH),
    "mariadb": lambda: servers.MariaDB(servers.MariaDB.NO_FLUSH),
}
_BROKERS = {
    "rabbitmq": lambda: servers.RabbitMQ(management=True),
    "rabbitmq-3.10": lambda: servers.RabbitMQ("3.10", management=True),
}


class SharedServers:
    """A pytest plugin. A broker takes seconds to start, so all of xdist's processes use the same one.

    A database server is quick to start, and its locks, statistics and backups span its databases, so each has its own.
    """

    def __init__(self, config):
        self._borrow_from = getattr(config, "workerinput", {}).get("lender")
        self._lender = None
        self._running = {}
        self._stack = ExitStack()

    def get(self, name):
        if name not in self._running:
            if name in _BROKERS and self._borrow_from:
                self._running[name] = borrow(self._borrow_from, name)
            else:
                self._running[name] = self._stack.enter_context((_DATABASES | _BROKERS)[name]())
        return self._running[name]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node):
        self._lender = self._lender or Lender(self.get)
        node.workerinput["lender"] = self._lender.address

    def pytest_unconfigure(self):
        self._stack.close()
