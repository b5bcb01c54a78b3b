"""One suite for every database and transport: the real passes, called in turn on a clock that the test moves."""

import threading
from contextlib import ExitStack
from functools import partial

import pytest
from sqlalchemy import text

from cronfan import App
from cronfan.store.items import outbox
from cronfan.store.runs import repairs
from cronfan_scheduler.delivery.relay import Relay
from cronfan_tools.testing import Harness
from cronfan_worker.transports.rabbitmq import RabbitMQTransport
from tests.support.setups import EVERY_SETUP, setups
from tests.support.waiting import wait_for

START = "2026-03-10T12:00:00Z"


class Stage(Harness):
    def sql(self, statement, parameters=None):
        with self.database.engine().begin() as connection:
            result = connection.execute(text(statement), parameters)
            return [tuple(row) for row in result] if result.returns_rows else None

    def periods(self, job):
        """Oldest first."""
        return [run.period for run in reversed(self.runs(job))]


class BrokerStage(Stage):
    """Items reach the handlers through the relay and RabbitMQ."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._relay = Relay(self.term, threading.Event())
        self._transport = RabbitMQTransport(self.database.settings, self._stored_app.jobs.values(), 500, lambda: None)
        self._cleanup.callback(self._relay.close)
        self._cleanup.callback(self._transport.close)

    def _run_items(self):
        moved = self._relay.relay()
        with self.database.read() as tx:
            # The items of a run that is being cancelled lose their messages before they lose their state.
            idle = [job for job in self._stored_app.jobs if not repairs.first_due(tx, job)]
            published = [job for job in idle if outbox.without_rows(tx, job, 1)]
        for job in published:
            wait_for(lambda job=job: job in self._transport.waiting(()), every=0.002)
            claim = self._transport.take(
                job, self._stored_app.jobs[job].definition.batch or 100, partial(self._run_batch, job)
            )
            self._transport.finished(job, [item.id for item in claim.items], 500)
            moved += claim.used
        return moved


def pytest_generate_tests(metafunc):
    if "setup" in metafunc.fixturenames:
        usual = getattr(metafunc.module, "USUAL_SETUPS", ["sqlite", "postgres"])
        mark = setups(*usual, also=getattr(metafunc.module, "LONG_SETUPS", EVERY_SETUP))
        metafunc.parametrize(*mark.args)


@pytest.fixture
def new_app(setup, new_database, new_vhost):
    """Gives apps that share one database and broker, like successive deploys."""
    database, _, broker = setup.partition("+")
    return partial(App, database_url=new_database(database, migrated=True), broker_url=broker and new_vhost(broker))


@pytest.fixture
def app(new_app):
    return new_app()


@pytest.fixture
def stage(new_app):
    """Starts cronfan on an app, after stopping the one that was running."""
    with ExitStack() as stack:

        def start(app, now=START, **options):
            stack.close()
            kind = BrokerStage if app.settings.broker_url else Stage
            return stack.enter_context(kind(app, app.settings.database_url, now, **options))

        yield start
