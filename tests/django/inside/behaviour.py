"""Copied into the project, and run there by `manage.py test`."""

import logging
from contextlib import suppress

from billing.jobs import bill, welcome
from billing.models import Customer, Invoice
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.test import TestCase, TransactionTestCase

from cronfan import Item, KeyConflict, Reject, Retry
from cronfan_tools.django import app
from cronfan_tools.testing import Harness

logging.disable(logging.ERROR)
ONCE = Retry(attempts=1)


@app.job("faulty", atomic=True, retry=ONCE, result=True)
def faulty(ctx, how: str) -> int:
    customer = Customer.objects.create()
    welcome.enqueue(customer.id)
    if how == "raises":
        raise ValueError("no")
    if how == "swallows":
        with suppress(IntegrityError):
            Customer.objects.create(id=customer.id)
    if how == "session":
        ctx.session.flush()
    if how == "callback":
        transaction.on_commit(lambda: 1 / 0)
    return "no number" if how == "result" else customer.id


@app.job("follower", each=faulty, atomic=True)
def follower(ctx, customer_id: int):
    Invoice.objects.create(customer_id=customer_id, month="follows")


@app.job("fees", batch=10, atomic=True, retry=ONCE)
def fees(ctx, numbers: list[int]):
    for item, number in zip(ctx.items, numbers, strict=True):
        Customer.objects.create()
        if number == 3:
            item.fail(Reject("no"))
        if number == 7:
            raise ValueError("no")


@app.job("greet")
async def greet(ctx, customer_id: int):
    await Customer.objects.filter(id=customer_id).aupdate(welcomed=True)


class InATransaction(TestCase):
    def setUp(self):
        self.harness = self.enterContext(Harness(app, now="2026-09-02", twice=True))

    def test_a_queryset_is_paged_and_each_write_happens_once(self):
        Customer.objects.bulk_create(Customer(active=number > 0) for number in range(6))
        self.assertEqual(self.harness.run(bill).counts.done, 5)
        self.assertEqual(list(Invoice.objects.values_list("month", flat=True)), ["2026-08"] * 5)

    def test_a_call_that_fails_in_any_way_writes_nothing(self):
        faulty.enqueue_many(Item(how, how) for how in ("raises", "swallows", "session", "result", "works"))
        self.harness.drain()
        self.assertEqual([item.key for item in self.harness.items(faulty, state="done")], ["works"])
        self.assertEqual(len(self.harness.items(faulty, state="dead")), 4)
        self.assertEqual(Invoice.objects.get().customer, Customer.objects.get(welcomed=True))
        self.assertEqual((Customer.objects.count(), len(self.harness.items(welcome))), (1, 1))

    def test_bad_items_of_a_batch_die_alone(self):
        fees.enqueue_many(range(10))
        self.harness.drain()
        self.assertEqual((Customer.objects.count(), len(self.harness.items(fees, state="dead"))), (8, 2))

    def test_an_item_follows_the_transaction(self):
        self.harness.run(bill)
        with suppress(ValueError), transaction.atomic():
            welcome.enqueue(1, key="a")
            bill.enqueue(1, key="b", period="2026-08")
            raise ValueError
        self.assertEqual((welcome.get("a"), bill.get("b", "2026-08")), (None, None))

    def test_a_conflict_leaves_the_transaction_usable(self):
        for session in (None, connection):
            with transaction.atomic():
                welcome.enqueue(1, key="a", session=session)
                with self.assertRaises(KeyConflict):
                    welcome.enqueue_many([Item("b", 2), Item("a", 2)], session=session)
                self.assertEqual((welcome.get("a").payload, welcome.get("b")), (1, None))

    async def test_async_code_joins_it_too(self):
        await welcome.enqueue_async(1, key="a")
        self.assertEqual((await welcome.get_async("a")).state, "queued")

    def test_a_command_leaves_the_app_as_it_was(self):
        call_command("cronfan", "pause", "welcome")
        self.assertEqual([entry.action for entry in self.harness.audit(welcome)], ["pause"])

    def test_an_async_handler_shares_the_tests_transaction(self):
        greet.enqueue(Customer.objects.create().id)
        self.harness.drain()
        self.assertTrue(Customer.objects.get().welcomed)


class WithCommits(TransactionTestCase):
    def setUp(self):
        self.harness = self.enterContext(Harness(app))
        self.assertEqual(self.harness.items(greet) + self.harness.items(faulty), [])

    def test_an_async_handler(self):
        greet.enqueue(Customer.objects.create().id)
        self.harness.drain()
        self.assertTrue(Customer.objects.get().welcomed)

    def test_a_callback_that_fails_repeats_nothing(self):
        faulty.enqueue("callback", key="k")
        self.assertEqual((faulty.wait("k").state, Customer.objects.count()), ("done", 1))


class WithSerializedRollback(TransactionTestCase):
    serialized_rollback = True

    def test_no_item_is_left_from_another_test(self):
        self.assertTrue(welcome.enqueue(1, key="a").created)

    test_nor_from_that_one = test_no_item_is_left_from_another_test


class WithFewApps(WithSerializedRollback):
    serialized_rollback, available_apps = False, ("billing",)
