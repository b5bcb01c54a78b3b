"""Real processes are replaced one kind at a time, while the links between their jobs change."""

import pytest

from tests.faults.ledger import HANDLER_KIT
from tests.support.setups import setups

pytestmark = pytest.mark.ci

MAILING = """
@app.job("bill")
def bill(ctx, customer: int):
    if customer > 5 and not flag("deployed"):
        raise Snooze(0.5)

bill.items(lambda scan: [Item(customer, customer) for customer in range(1, 11)])
{stage}
@app.job("mail", each="{parent}")
def mail(ctx, customer: int):
    note("mailed", customer=customer)
"""
CHARGING = """
@app.job("bill", result={by_result})
def bill(ctx, customer: int) -> int | None:
    return 900 if customer == 4711 else None

@app.job("charge", each=bill)
def charge(ctx, value: int):
    note("charged", **{{"cents" if {by_result} else "customer": value}})
"""


def start(system, command):
    service = system.start(command)
    system.wait_for(lambda: "started (" in service.log)
    return service


@setups("postgres+rabbitmq", also=["mysql+rabbitmq", "sqlite"])
def test_a_stage_that_is_inserted_in_a_rolling_deploy_leaves_nobody_unmailed(new_system, setup):
    system = new_system(setup)
    bill = system.deploy(HANDLER_KIT + MAILING.format(stage="", parent="bill"))["bill"]
    old = [start(system, "scheduler"), start(system, "worker")]
    bill.run("january")
    system.wait_for_count("mail", "done", 5)

    stage = 'app.job("pdf", each=bill)(lambda ctx, customer: None)'
    system.deploy(HANDLER_KIT + MAILING.format(stage=stage, parent="pdf"))
    for service, command in zip(old, ("scheduler", "worker"), strict=True):
        start(system, command)
        assert service.stop() == 0
    system.set_flag("deployed")

    system.wait_for(lambda: [run.state for run in system.runs("mail")] == ["succeeded"], every=0.2)
    assert sorted(note["customer"] for note in system.notes("mailed")) == list(range(1, 11))
    system.wait_for_problems("pdf: needs_approval")
    assert system.json("approve", "pdf")["periods"] == ["january"]
    system.wait_for_count("pdf", "done", 10)
    system.wait_for_problems()
    assert len(system.notes("mailed")) == 10


@setups("postgres+rabbitmq", also=["mysql+rabbitmq", "sqlite"])
def test_workers_that_are_replaced_first_charge_no_id_as_an_amount(new_system, setup):
    system = new_system(setup)
    system.deploy(CHARGING.format(by_result=False))
    old_scheduler = start(system, "scheduler")
    bill = system.deploy(CHARGING.format(by_result=True))["bill"]
    start(system, "worker")
    for customer in 4711, 5:
        bill.enqueue(customer, key=customer)

    system.wait_for_problems("bill: mismatch")
    assert system.count("bill", "queued") == 2
    start(system, "scheduler")
    assert old_scheduler.stop() == 0

    system.wait_for_count("bill", "done", 2)
    system.wait_for_count("charge", "done", 1)
    assert [note.get("cents") for note in system.notes("charged")] == [900] and system.count("charge", "queued") == 0
    system.wait_for_problems()
