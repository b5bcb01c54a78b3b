"""A job is renamed in the middle of a run, while old and new processes overlap."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.setups import setups

CUSTOMERS, BEFORE_THE_DEPLOY = 40, 20
BILLING = """
@app.job({name!r}, was={was!r}, schedule="0 0 1 * *", covers="previous_month", catch_up="all", start={start!r})
def bill(ctx, customer: int):
    if customer >= {before} and not flag("deployed"):
        note("waiting", customer=customer, key=ctx.idempotency_key)
        raise Snooze(0.5)
    note("billed", job=ctx.job, customer=customer, key=ctx.idempotency_key)

bill.items(lambda scan: (Item(number, number) for number in range({customers})))
"""


@pytest.mark.ci
@setups("postgres+rabbitmq", also=["sqlite", "mysql+rabbitmq"])
@pytest.mark.parametrize("with_was", [True, False])
def test_a_rename_in_the_middle_of_a_run_bills_every_customer_once(new_system, setup, with_was):
    system = new_system(setup, lease_seconds=None, processes=1)
    start = (datetime.now(UTC).replace(day=1) - timedelta(days=2)).date().isoformat()

    def deploy(module, name, was=None):
        code = BILLING.format(name=name, was=was, start=start, customers=CUSTOMERS, before=BEFORE_THE_DEPLOY)
        system.deploy(code, module)
        return lambda service: system.start(service, app=f"{module}:app")

    def replace(old, start_new):
        """Workers first. Each new service starts before its old one stops."""
        worker = start_new("worker")
        system.wait_for_workers(2)
        scheduler = start_new("scheduler")
        system.wait_for(lambda: "started" in scheduler.log)
        assert [service.stop() for service in old] == [0, 0]
        return worker, scheduler

    start_first = deploy("first", "bill")
    services = start_first("worker"), start_first("scheduler")
    system.wait_for(lambda: len({note["customer"] for note in system.notes()}) == CUSTOMERS)
    if not with_was:
        services = replace(services, deploy("forgetful", "billing"))
        system.wait_for(lambda: "billing: needs_approval" in system.problems())
        (billing,) = (job for job in system.status().jobs if job.name == "billing")
        assert any('was="bill"' in problem.message for problem in billing.problems)
        assert len(system.notes("billed")) == BEFORE_THE_DEPLOY
    replace(services, deploy("renamed", "billing", "bill"))
    system.set_flag("deployed")

    system.wait_for(lambda: [run.state for run in system.runs("billing")] == ["succeeded"])
    billed = sorted((note["customer"], note["job"]) for note in system.notes("billed"))
    assert billed == [(number, "bill" if number < BEFORE_THE_DEPLOY else "billing") for number in range(CUSTOMERS)]
    assert len({note["key"] for note in system.notes()}) == CUSTOMERS
    assert [job.name for job in system.status().jobs] == ["billing"]
    system.wait_for_problems()
    assert [run["job"] for run in system.json("runs", "bill", app=None)] == ["billing"]
