"""Celery, set up not to lose a task."""

import functools
import os

from celery import Celery
from kombu import Exchange, Queue
from sqlalchemy.orm import Session

from . import billing, handler

app = Celery(broker=os.environ["BENCH_BROKER_URL"])
app.conf.update(
    task_queues=[Queue("bench", Exchange("bench", "topic"), "bench", queue_arguments={"x-queue-type": "quorum"})],
    task_default_queue="bench",
    broker_transport_options={"confirm_publish": True},
    task_acks_late=True,
    task_ignore_result=True,
    worker_enable_remote_control=False,
)


@app.task(name="append")
def append(number):
    handler.append("append", number)


@app.task(name="invoice")
def invoice(number):
    with Session(_engine()) as session, session.begin():
        billing.bill(session, number)


@app.task(name="invoice-batch")
def invoice_batch(numbers):
    with Session(_engine()) as session, session.begin():
        billing.bill_all(session, numbers)


_engine = functools.cache(billing.engine_for)


def connect():
    with app.connection_for_write() as connection:
        app.amqp.queues["bench"](connection.default_channel).declare()


def enqueue_page(job, numbers):
    # Celery has no batch publish; `group` does this same loop.
    if job == "invoice-batch":
        numbers = [list(numbers[first : first + handler.BATCH]) for first in range(0, len(numbers), handler.BATCH)]
    with app.producer_or_acquire() as producer:
        for argument in numbers:
            app.tasks[job].apply_async([argument], producer=producer)


def preload_page(job, numbers):
    # Loading is not timed. With confirms, a backlog that lasts the workers seconds would take much longer to load.
    with app.connection_for_write(transport_options={"confirm_publish": False}) as connection:
        producer = app.amqp.Producer(connection)
        for number in numbers:
            app.tasks[job].apply_async([number], producer=producer)


def enqueue_one(job, number):
    app.tasks[job].delay(number)
