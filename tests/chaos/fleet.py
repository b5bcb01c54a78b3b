"""The services of a chaos run. Each reaches the servers through proxies of its own, so it can be cut off alone."""

import contextlib

import psutil

from tests.servers import Network, Proxy, has_namespaces

LEASE_SECONDS = 4


class Member:
    def __init__(self, system, stack, servers, *arguments):
        self._system, self._arguments = system, arguments
        self.network = stack.enter_context(Network()) if servers and has_namespaces() else None
        self.proxies = {
            setting: stack.enter_context(Proxy(server.port, self.network)) for setting, server in servers.items()
        }
        self.service = None
        self.start()

    def start(self):
        if self.service is None:
            urls = {setting: proxy.rewrite(self._system.settings[setting]) for setting, proxy in self.proxies.items()}
            prefix = self.network.prefix if self.network else ()
            self.service = self._system.start(*self._arguments, prefix=prefix, **urls)

    def kill(self):
        """SIGKILL the service alone. Its children have to end by themselves."""
        if self.service is not None:
            self.service.process.kill()
            self.service.process.wait()
            self.service = None

    def processes(self):
        """The service, and then its children."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.service is not None:
                return [psutil.Process(self.service.pid), *self.service.children()]
        return []


class Fleet:
    """`front` is the proxy through which the test and its commands reach the database, whichever server has it."""

    def __init__(self, system, stack, database, front, broker, jobs_by_worker):
        self.system, self.database, self.broker = system, database, broker
        self._stack, self._front = stack, front
        self.standby = None
        servers = {name: server for name, server in (("database_url", database), ("broker_url", broker)) if server}
        self.schedulers = [Member(system, stack, servers, "scheduler") for _ in range(2)]
        self.workers = [
            Member(system, stack, servers, "worker", "--processes", processes, "--threads", "4", "--jobs", jobs)
            for processes, jobs in zip("21", jobs_by_worker, strict=True)
        ]
        self.members = self.schedulers + self.workers

    def add_standby(self):
        self.standby = self._stack.enter_context(self.database.standby())

    def switch_to_standby(self):
        """Send new connections to the standby, as a load balancer does, and discard the old primary."""
        old, self.database, self.standby = self.database, self.standby, None
        for proxy in [self._front, *(member.proxies["database_url"] for member in self.members)]:
            proxy.target = self.database.port
        old.close()

    def leader(self):
        """The scheduler that holds the lease, or else the first."""
        service = self.system.leader()
        return next((member for member in self.schedulers if member.service is service), self.schedulers[0])

    def worker_with(self, pid):
        """The worker that has this process, and the process, or None if it has ended."""
        for member in self.workers:
            for process in member.processes():
                if process.pid == pid:
                    return member, process
        return None

    def lease_holders(self):
        """The ids of the processes that the database takes for the leader or for live workers."""
        names = self.system.sql("SELECT name FROM cronfan_heartbeats UNION ALL SELECT name FROM cronfan_lease")
        return {int(name.rpartition(":")[2]) for (name,) in names if name}

    def crashed(self):
        """The services that ended although no fault killed them."""
        return [member.service for member in self.members if member.service.process.poll() is not None]
