"""Copied into a project that has a second database, which no transaction of cronfan's can cover."""

import logging
from unittest import mock

from billing.jobs import welcome
from billing.models import Customer
from django.db import connection, connections, transaction
from django.test import TestCase, TransactionTestCase, override_settings

from cronfan import Item, Retry, UsageError
from cronfan_tools.django import app
from cronfan_tools.testing import Harness

logging.disable(logging.ERROR)
others = Customer.objects.using("other")
INSERT = "INSERT INTO billing_customer (active, welcomed) VALUES (true, true)"
WRITES = {
    "routed": lambda: Customer.objects.create(),
    "using": lambda: others.bulk_create([Customer()]),
    "update": lambda: others.update(welcomed=True),
    "delete": lambda: others.delete(),
    "raw": lambda: connections["other"].cursor().execute(f"/* note */ {INSERT.lower()}"),
    "with": lambda: connections["other"].cursor().execute(f"WITH one AS (SELECT 1) {INSERT}"),
}
READS = {
    "count": lambda: others.count(),
    "locking": lambda: transaction.atomic(using="other")(lambda: list(others.select_for_update()))(),
    "words": lambda: connections["other"].cursor().execute("WITH one AS (SELECT '; delete ') SELECT * FROM one"),
}


class Router:
    def db_for_write(self, model, **hints):
        return "other"


@app.job("elsewhere", atomic=True, retry=Retry(attempts=2))
def elsewhere(ctx):
    (WRITES | READS)[ctx.key]()


class AtomicHandlers(TestCase):
    databases = "__all__"

    def test_they_read_another_database_but_cannot_write_to_it(self):
        others.create()
        with Harness(app) as harness, override_settings(DATABASE_ROUTERS=[Router()]):
            elsewhere.enqueue_many(Item(key) for key in WRITES | READS)
            harness.drain()
            self.assertEqual({item.key for item in harness.items(elsewhere, state="done")}, {*READS})
        for key in WRITES:
            self.assertRegex(elsewhere.get(key).last_error, "write to 'other'.*atomic=False")
        self.assertEqual(list(others.values_list("welcomed", flat=True)), [False])


class Enqueueing(TransactionTestCase):
    databases = "__all__"

    def test_it_is_refused_inside_a_transaction_that_it_could_not_follow(self):
        calls = [lambda: welcome.enqueue(1, key="a"), lambda: welcome.set_schedule("a", "@daily", payload=1)]
        for call in calls:
            with transaction.atomic(using="other"):
                self.assertRaisesRegex(UsageError, "on_commit", call)
                self.assertRaisesRegex(UsageError, "on_commit", transaction.atomic(call))
        transaction.set_autocommit(False, using="other")
        self.assertRaisesRegex(UsageError, "on_commit", calls[0])
        transaction.set_autocommit(True, using="other")
        self.assertEqual((welcome.get("a"), welcome.schedules()), (None, []))

    def test_both_remedies_work(self):
        with transaction.atomic(using="other"):
            transaction.on_commit(lambda: welcome.enqueue(1, key="a"), using="other")
            welcome.enqueue(1, key="b", session=connection)
        self.assertTrue(welcome.get("a") and welcome.get("b"))

    def test_a_view_whose_request_is_atomic_on_both_may_enqueue(self):
        for each in connections.all():
            self.enterContext(mock.patch.dict(each.settings_dict, ATOMIC_REQUESTS=True))
        with transaction.atomic(using="other"), transaction.atomic():
            self.assertTrue(welcome.enqueue(1).created)
            self.assertRaises(UsageError, transaction.atomic(using="other")(welcome.enqueue), 1)
