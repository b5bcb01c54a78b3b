import textwrap

import pytest

from tests import servers
from tests.faults.ledger import HANDLER_KIT
from tests.faults.vhost import Vhost


@pytest.fixture
def deploy(new_system):
    """Gives a System that runs this code, and its jobs. Only a test that waits for a lease to end shortens it."""

    def create(setup, code, *, lease_seconds=None, **settings):
        system = new_system(setup, migrated=True, lease_seconds=lease_seconds, **settings)
        jobs = system.deploy(HANDLER_KIT + textwrap.dedent(code))
        system.sql("CREATE TABLE effects (job varchar(40), period varchar(40), item varchar(40), pid integer)")
        return system, jobs

    return create


@pytest.fixture
def vhost_of(shared_server):
    """Gives the virtual host of a system whose setup names a shared broker."""
    return lambda system, setup: Vhost(shared_server(setup.partition("+")[2]), system.settings["broker_url"])


@pytest.fixture(scope="session")
def spare_broker():
    """A node that tests may wipe. It also speaks TLS, and times a delivery out after three seconds."""
    with servers.RabbitMQ(management=True, tls=True, config="consumer_timeout = 3000") as broker:
        yield broker


@pytest.fixture
def own_broker(request):
    """A node that no other test uses. Its version is the fixture's parameter, if it has one."""
    with servers.RabbitMQ(getattr(request, "param", "4")) as broker:
        yield broker
