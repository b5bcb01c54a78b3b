"""Each cronfan service of compose.yaml, run from the built image, against a PostgreSQL and a RabbitMQ of the test's."""

import json
from contextlib import ExitStack
from graphlib import TopologicalSorter
from urllib.parse import urlsplit

import pytest

from tests.servers import Network, Postgres, Proxy, RabbitMQ
from tests.shipping.containers import Container
from tests.shipping.programs import assert_demo_billed_everyone
from tests.shipping.test_compose import SERVERS, configure, make_secrets
from tests.support.system import System

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]


class Stack:
    """After `docker compose up`. `system` looks at it from outside."""

    def __init__(self, image, folder, cleanup):
        self._image, self._folder, self._cleanup, self.lasting = image, folder, cleanup, []
        self.services, self._network = configure(make_secrets(folder)), cleanup.enter_context(Network())
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{self._network.host} {' '.join(SERVERS)}\n")
        self.system = cleanup.enter_context(System(folder, self._start_servers()))
        order = TopologicalSorter({name: service.get("depends_on", {}) for name, service in self.services.items()})
        for name in (name for name in order.static_order() if name not in SERVERS):
            for replica in range(self.services[name].get("deploy", {}).get("replicas", 1)):
                container = self._start(name, replica)
                if "restart" in container.service:
                    self.lasting.append(container)
                else:
                    assert container.process.wait(120) == 0, container.log_file.read_text()

    def _start_servers(self):
        """With the passwords and ports that the services' variables name. Returns the database's URL from outside."""
        variables = self.services["worker"]["environment"]
        postgres, rabbitmq = Postgres(), RabbitMQ()
        for server, name in (postgres, "CRONFAN_DATABASE_URL"), (rabbitmq, "CRONFAN_BROKER_URL"):
            url = urlsplit(variables[name])
            server.user, server.password = url.username, url.password
            self._cleanup.enter_context(server)
            self._cleanup.enter_context(Proxy(server.port, self._network, at=url.port))
        postgres._execute("CREATE DATABASE cronfan")
        return postgres._url("cronfan")

    def _start(self, service, replica):
        name = f"{service}-{replica}"
        place = self._network.add_host(), self._folder / "hosts", self._folder / f"{name}.log"
        container = Container(name, self._image, self.services[service], *place)
        self._cleanup.callback(lambda: print(name, container.log_file.read_text()[-3000:], sep="\n"))
        self._cleanup.callback(container.kill)
        return container

    def named(self, name):
        return next(each for each in self.lasting if each.name == name)


def test_the_months_are_billed_once_although_the_leaders_container_is_killed(image, tmp_path):
    with ExitStack() as cleanup:
        stack = Stack(image, tmp_path, cleanup)
        system, worker, web = stack.system, stack.named("worker-0"), stack.named("web-0")
        assert len(stack.lasting) == 5

        def approved(condition):
            worker.execute("cronfan", "approve", "bill")
            return condition()

        system.wait_for(lambda: approved(lambda: system.count("charge", "done")), 180)
        leader = stack.named(system.status().leader.name.partition(":")[0])
        leader.kill()
        stack.lasting.remove(leader)
        months = len(system.runs("bill"))
        assert system.count("summary", "done") < months
        for container in stack.lasting:
            system.wait_for(container.is_healthy, 120, 1)
        system.wait_for(lambda: approved(lambda: system.count("summary", "done") == months >= 3), 400, 3)

        invoices = months * system.sql("SELECT count(*) FROM customers")[0][0]
        assert system.count("charge", "done") == system.count("mail", "done") == invoices
        assert system.sql("SELECT count(*), count(DISTINCT (customer_id, month)) FROM invoices") == [(invoices,) * 2]
        assert not system.status().leader.name.startswith(leader.name)
        assert worker.execute("id", "--user", "--name").stdout == "cronfan\n"
        assert "Read-only" in worker.execute("touch", "/var/tmp/file").stderr
        assert json.loads(worker.execute("cronfan", "status", "--json").stdout)["problems"] == []

        fetch = (
            "import sys; from urllib.request import *; "
            "print(urlopen(Request('http://localhost:8000/metrics', headers={'Authorization': sys.argv[1]})).read())"
        )
        token = web.service["environment"]["CRONFAN_WEB_TOKEN"]
        assert 'job_name="bill"' in web.execute("python", "-c", fetch, f"Bearer {token}").stdout
        assert "401" in web.execute("python", "-c", fetch, "none").stderr
        without_servers = ["env", "--unset=CRONFAN_DATABASE_URL", "--unset=CRONFAN_BROKER_URL"]
        assert_demo_billed_everyone(web.execute(*without_servers, "cronfan", "demo").stdout)
        assert [container.stop() for container in stack.lasting] == [0] * 4
