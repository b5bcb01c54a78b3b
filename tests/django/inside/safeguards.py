"""Copied into the project, and run there by `manage.py test`."""

from billing.models import Customer, Invoice
from django.test import TestCase

from cronfan import Reject
from cronfan_tools.django import app
from cronfan_tools.testing import Harness


@app.job("vetted", atomic=True, canary=2, approve=True, stop_at=2, tolerate=2, result=True)
def vetted(ctx, customer: dict) -> int:
    Invoice.objects.create(customer_id=customer["id"], month="vetted")
    if not customer["active"]:
        raise Reject("has left")
    return 900


@vetted.items
def everyone(scan):
    return Customer.objects.values("id", "active")


@app.job("vetted_total", after=vetted, atomic=True, result=True)
def total(ctx) -> int:
    return sum(cents for _, cents in ctx.results(vetted))


class Safeguards(TestCase):
    def test_a_queryset_has_a_canary_and_a_budget(self):
        harness = self.enterContext(Harness(app))
        Customer.objects.bulk_create(Customer(active=number not in (3, 4)) for number in range(8))
        harness.run(vetted, "now")
        self.assertEqual(vetted.approve(dry_run=True).reviews[0].stages[0].totals[0].total, 1800)
        for invoices in (2, 3):
            self.assertEqual((Invoice.objects.count(), harness.items(total)), (invoices, []))
            vetted.approve()
            harness.drain()
        self.assertEqual((Invoice.objects.count(), harness.items(total)[0].result), (6, 5400))
