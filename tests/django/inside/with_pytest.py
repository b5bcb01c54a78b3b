"""Copied into a project without time zones, and run there by pytest-django."""

from datetime import UTC, datetime, timedelta

import pytest
from billing.jobs import welcome
from billing.models import Customer
from billing.views import sign_up

from cronfan_tools.django import app


@pytest.mark.parametrize("turn", range(2))
def test_a_view_enqueues_and_the_harness_runs_it(db, rf, cronfan_harness, turn):
    sign_up(rf.post("/"))
    harness = cronfan_harness(app)
    harness.drain()
    (item,) = harness.items(welcome)
    assert Customer.objects.get().welcomed and abs(item.created_at - datetime.now(UTC)) < timedelta(minutes=5)
