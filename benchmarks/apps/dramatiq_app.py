"""Dramatiq, with or without publisher confirms."""

import os

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from . import handler

broker = RabbitmqBroker(url=os.environ["BENCH_BROKER_URL"], confirm_delivery="BENCH_CONFIRMS" in os.environ)
dramatiq.set_broker(broker)


@dramatiq.actor
def append(number):
    handler.append("append", number)


def connect():
    broker.declare_queue(append.queue_name, ensure=True)


def enqueue_page(job, numbers):
    # Dramatiq has no batch publish; `group` does this same loop.
    actor = broker.get_actor(job)
    for number in numbers:
        actor.send(number)


def enqueue_one(job, number):
    broker.get_actor(job).send(number)
