"""Copied into the project: what handlers enqueue, with and without Django's transactions."""

import logging
from contextlib import suppress

from django.db import transaction
from django.test import TestCase, TransactionTestCase

from cronfan import Item, Reject, Retry
from cronfan_tools.django import app
from cronfan_tools.testing import Harness

logging.disable(logging.ERROR)
THRICE = Retry(attempts=3)
charge = app.job("charge", atomic=False)(lambda ctx, note: None)


def work(ctx):
    assert (charge.enqueue(f"{ctx.key} {ctx.attempt}").id == 0) == (ctx.job == "plain-work")
    with suppress(KeyError), transaction.atomic():
        charge.enqueue("rolled back")
        raise KeyError
    if ctx.attempt < 3:
        raise ValueError
    if ctx.key == "rejects":
        raise Reject("no")


atomic_work = app.job("atomic-work", atomic=True, retry=THRICE)(work)
plain_work = app.job("plain-work", atomic=False, retry=THRICE)(work)


@app.job("async-work", retry=THRICE)
async def async_work(ctx):
    await charge.enqueue_async(f"{ctx.key} {ctx.attempt}")
    if ctx.attempt < 3:
        raise ValueError
    if ctx.key == "rejects":
        raise Reject("no")


@app.job("guarded", atomic=False, retry=Retry(attempts=1))
def guarded(ctx):
    with transaction.atomic():
        charge.enqueue("committed with its guard")
    raise ValueError


@app.job("afterwards", atomic=True)
def afterwards(ctx):
    transaction.on_commit(lambda: charge.enqueue("after the commit"))


class Chaining(TestCase):
    databases = "__all__"

    def charges_of(self, job, *keys):
        with Harness(app) as harness:
            job.enqueue_many(Item(key) for key in keys)
            harness.drain()
            return sorted(item.payload for item in harness.items(charge))

    def test_an_atomic_handler_enqueues_with_its_writes(self):
        self.assertEqual(self.charges_of(atomic_work, "rejects", "returns"), ["returns 3"])

    def test_a_plain_handler_enqueues_with_its_outcome(self):
        self.assertEqual(self.charges_of(plain_work, "rejects", "returns"), ["rejects 3", "returns 3"])

    def test_an_async_handler_does(self):
        self.assertEqual(self.charges_of(async_work, "rejects", "returns"), ["rejects 3", "returns 3"])

    def test_a_transaction_that_the_handler_opens_takes_the_item_with_it(self):
        self.assertEqual(self.charges_of(guarded, "k"), ["committed with its guard"])


class AfterTheCommit(TransactionTestCase):
    def test_an_on_commit_callback_enqueues_at_once(self):
        with Harness(app) as harness:
            afterwards.enqueue()
            harness.drain()
            self.assertEqual([item.payload for item in harness.items(charge)], ["after the commit"])
