"""DBOS, which also writes exactly once. As a program, this is the worker with the number that it is given."""

import functools
import sys
import threading

from dbos import DBOS, DBOSClient, SQLAlchemyDatasource
from sqlalchemy import Engine

from . import billing, handler

_QUEUE = "bench"
_CONFIG = {
    "name": "bench",
    "system_database_url": billing.sqlalchemy_url(),
    "application_version": "1",
    "log_level": "WARNING",
}
_datasource = SQLAlchemyDatasource.create(billing.sqlalchemy_url())


@_datasource.transaction(isolation_level="READ COMMITTED")
def _bill(number):
    billing.bill(_datasource.sql_session(), number)


@DBOS.workflow(name="invoice")
def invoice(number):
    _bill(number)


@DBOS.step()
def _step(number):
    return number


@DBOS.workflow(name="steps")
def steps(number):
    for _ in range(handler.STEPS):
        _step(number)
    handler.append("steps", number)


def connect():
    # A launch makes the tables.
    DBOS(config=_CONFIG)
    DBOS.launch()
    DBOS.destroy()


def enqueue_page(job, numbers):
    client, engine = _producer()
    options = {"queue_name": _QUEUE, "workflow_name": job, "app_version": _CONFIG["application_version"]}
    with engine.begin() as connection:
        for number in numbers:
            client.enqueue_in_transaction(connection, options, number)


@functools.cache
def _producer() -> tuple[DBOSClient, Engine]:
    return DBOSClient(system_database_url=billing.sqlalchemy_url()), billing.engine_for()


if __name__ == "__main__":
    DBOS(config=_CONFIG | {"executor_id": f"worker-{sys.argv[1]}"})
    DBOS.launch()
    DBOS.register_queue(_QUEUE, worker_concurrency=int(sys.argv[2]), polling_interval_sec=0.05)
    threading.Event().wait()
