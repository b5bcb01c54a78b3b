"""Copied into the project: each shape of QuerySet gives its own rows, or is refused."""

import logging
from unittest import mock

from billing.models import Customer, Usage
from django.db.models import Count, F, Sum, Window
from django.db.models.functions import Rank, Upper
from django.test import TestCase

from cronfan import Retry
from cronfan_tools.django import app, querysets
from cronfan_tools.testing import Harness

logging.disable(logging.ERROR)
usage, customers = Usage.objects.all(), Customer.objects.all()
totals = usage.values("customer").annotate(total=Sum("cents"))
ranked = usage.annotate(rank=Window(Rank(), partition_by="customer", order_by="-cents"))
EVERYONE, USAGE = {number: number for number in range(1, 6)}, range(1, 16)
TOTALS = {number: {"customer": number, "total": 6 * number} for number in EVERYONE}
GIVEN = {
    "models": (customers.order_by("-active", "-id"), EVERYONE),
    "manager": (Customer.objects, EVERYONE),
    "reversed": (customers.order_by("id").reverse(), EVERYONE),
    "none": (customers.none(), {}),
    "joined": (customers.filter(usage__cents__gt=0), EVERYONE),
    "joined and distinct": (customers.filter(usage__cents__gt=0).distinct(), EVERYONE),
    "joined values": (
        customers.filter(usage__cents__gt=0).values("active"),
        {key: {"active": True} for key in EVERYONE},
    ),
    "prefetched": (customers.prefetch_related("usage_set").only("active"), EVERYONE),
    "annotated": (customers.annotate(n=Count("usage")).values("n"), {key: {"n": 3} for key in EVERYONE}),
    "flat": (usage.values_list("kind", flat=True), dict.fromkeys(USAGE, "call")),
    "flat expression": (usage.values_list(Upper("kind"), flat=True), dict.fromkeys(USAGE, "CALL")),
    "distinct with the id": (
        customers.values("active", "id").distinct(),
        {n: {"active": True, "id": n} for n in EVERYONE},
    ),
    "grouped": (totals, TOTALS),
    "grouped and ordered": (totals.order_by("-total", F("customer").desc()), TOTALS),
    "having": (totals.filter(total__gt=20), {4: TOTALS[4], 5: TOTALS[5]}),
    "grouped and empty": (totals.none(), {}),
    "distinct": (usage.values_list("customer", flat=True).distinct(), EVERYONE),
    "by an expression": (usage.values(k=Upper("kind")).annotate(n=Count("id")), {"CALL": {"k": "CALL", "n": 15}}),
    "by a to-many relation": (
        customers.values("usage__kind").annotate(total=Sum("usage__cents")),
        {"call": {"usage__kind": "call", "total": 90}},
    ),
    "a window, as advised": (usage.filter(pk__in=ranked.filter(rank=1).values("pk")), {3 * n: 3 * n for n in EVERYONE}),
}
REFUSED = {
    "tuples": (customers.values_list("active"), "not tuples"),
    "sliced": (customers[:5], "sliced"),
    "union": (customers.union(customers), "pk__in"),
    "raw": (Customer.objects.raw("SELECT id FROM billing_customer"), "yield Item"),
    "distinct on": (usage.order_by("customer", "-cents").distinct("customer"), "pk__in"),
    "filtered window": (ranked.filter(rank=1), "Window"),
    "selected window": (ranked.values("rank"), "Window"),
    "to-many values": (customers.values("id", "usage__cents"), "several rows whose primary key is 1"),
    "two columns": (usage.values("customer", "cents").distinct(), "several rows whose first column is 1"),
    "split groups": (totals.order_by("cents"), "splits its groups"),
    "only the sum": (totals.values_list("total", flat=True), "cannot be an aggregate"),
    "null": (customers.values("invoice__month").distinct(), "NULL"),
}


@app.job("listed", retry=Retry(attempts=1), atomic=False)
def listed(ctx, payload):
    pass


@listed.items
def by_label(scan):
    return (GIVEN | REFUSED)[scan.period.key][0]


class QuerySets(TestCase):
    def setUp(self):
        self.harness = self.enterContext(Harness(app))
        Customer.objects.bulk_create(Customer(id=number) for number in EVERYONE)
        rows = [(number, number * times) for number in EVERYONE for times in (1, 2, 3)]
        Usage.objects.bulk_create(Usage(id=n, customer_id=row[0], cents=row[1]) for n, row in enumerate(rows, 1))

    def test_the_items_are_its_own_rows_whatever_the_page_and_wherever_a_scan_resumes(self):
        for label, (queryset, rows) in GIVEN.items():
            for size in (1, 2, 100):
                with self.subTest(label, size=size):
                    self.assertEqual(read(queryset, None, size), [*rows.items()])
                    self.assertEqual(read(queryset, min(rows, default=None), size), [*rows.items()][1:])

    def test_a_run_has_one_item_for_each_group(self):
        self.assertEqual(self.harness.run(listed, "grouped").counts.done, 5)
        self.assertEqual(listed.get(2, "grouped").payload, {"customer": 2, "total": 12})

    def test_what_cannot_be_paged_fails_the_run_and_says_why(self):
        for label, (_, words) in REFUSED.items():
            with self.subTest(label), mock.patch("cronfan_scheduler.fan_out.pages.PAGE_ITEMS", 1):
                run = self.harness.run(listed, label)
                self.assertEqual((run.state, run.counts.total), ("failed", 0))
                self.assertIn(words, run.error)

    def test_keys_that_a_collation_may_call_equal_all_stay(self):
        Usage.objects.filter(id=1).update(kind="CALL", cents=0)
        rows = usage.filter(id__lt=3).values("kind", "cents").distinct()
        self.assertEqual({key for key, _ in read(rows, None, 1)}, {"call", "CALL"})


def read(queryset, after, size):
    return [(item.key, item.payload) for item in querysets.page_through(queryset, after, size, grouped=False)]
