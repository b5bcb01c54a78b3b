"""Copied into the project: checkpoints, which commit Django's transaction and begin the next."""

import logging
from contextlib import suppress

from billing.models import Customer, Invoice
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase

from cronfan import Item
from cronfan_tools.django import app
from cronfan_tools.testing import Harness

logging.disable(logging.ERROR)
receipt = app.job("receipt", atomic=True, result=True)(lambda ctx, month: month)


def add_invoice(ctx, customer_id, month) -> int:
    invoice = Invoice.objects.create(customer_id=customer_id, month=month)
    receipt.enqueue(month)
    transaction.on_commit(lambda: 1 / 0)
    if month == "second" and ctx.attempt < 3:
        raise ValueError
    return invoice.id


@app.job("renewal", atomic=True, result=True)
def renewal(ctx, customer_id: int) -> list[str]:
    customer = Customer.objects.get(id=customer_id)
    for month in ("first", "second"):
        ctx.step(month, add_invoice, ctx, customer.id, month)
    paid = ctx.wait_for("wait", f"paid:{customer.id}", str, timeout=600)
    children = [result for _, result in ctx.gather("children", receipt, [Item(1, "child")])]
    Invoice.objects.create(customer=customer, month=paid.payload)
    return children


@app.job("mistaken", atomic=True)
def mistaken(ctx):
    if ctx.key == "outside a step":
        Customer.objects.create()
    if ctx.key == "wrote to the database":
        receipt.enqueue("outside")
    if ctx.key == "an atomic block":
        with transaction.atomic():
            ctx.step("add", lambda: Customer.objects.create().id)
    with suppress(BaseException):
        ctx.sleep("pause", 60)
    Customer.objects.create()


@app.job("async-renewal", result=True)
async def async_renewal(ctx) -> int:
    async def add() -> int:
        return (await Customer.objects.acreate()).id

    customer_id = await ctx.step_async("add", add)
    await ctx.sleep_async("pause", 60)
    return customer_id


class Steps:
    def test_each_steps_writes_commit_once_and_a_signal_follows_its_transaction(self):
        customer = Customer.objects.create()
        with Harness(app, twice=True) as harness:
            renewal.enqueue(customer.id, key="a")
            harness.drain()
            with suppress(KeyError), transaction.atomic():
                app.signal(f"paid:{customer.id}", "never")
                raise KeyError
            harness.drain()
            self.assertEqual(renewal.get("a").waiting_for, f"paid:{customer.id}")
            with transaction.atomic():
                self.assertTrue(app.signal(f"paid:{customer.id}", "paid", session=connection))
            harness.drain()
            self.assertEqual(renewal.get("a").result, ["child"])
            self.assertEqual(sorted(item.payload for item in harness.items(receipt)), ["child", "first", "second"])
        self.assertEqual(sorted(Invoice.objects.values_list("month", flat=True)), ["first", "paid", "second"])

    def test_a_mistake_leaves_nothing(self):
        with Harness(app) as harness:
            mistaken.enqueue_many(map(Item, ["outside a step", "wrote to the database", "an atomic block", "went on"]))
            harness.drain()
            for item in harness.items(mistaken):
                self.assertEqual((item.state, item.attempts), ("dead", 1))
                self.assertIn(item.key, item.last_error)
            self.assertEqual((Customer.objects.count(), harness.items(receipt)), (0, []))

    def test_an_async_handler_has_steps_too(self):
        with Harness(app) as harness:
            async_renewal.enqueue(key="a")
            harness.drain()
            self.assertEqual(async_renewal.get("a").result, Customer.objects.get().id)


class InsideATestsTransaction(Steps, TestCase):
    databases = "__all__"


class WithRealCommits(Steps, TransactionTestCase):
    databases = "__all__"

    def tearDown(self):
        """Django empties only its own tables."""
        with connection.cursor() as cursor:
            for table in ("items", "outbox", "checkpoints", "waits", "signals", "gathers"):
                cursor.execute(f"DELETE FROM cronfan_{table}")
