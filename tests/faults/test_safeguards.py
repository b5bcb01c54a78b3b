"""A canary and a failure budget with real processes, while leaders are killed."""

import pytest

from tests.support.setups import setups

PERIOD = "2026-01"
SIZES = pytest.mark.parametrize("customers", [3_000, 100_000])
SETUPS = setups("postgres+rabbitmq", also=["sqlite", "postgres", "mysql+rabbitmq"])

CANARY = """
@app.job("bill", canary=100, approve=True, result=True)
def bill(ctx, customer: int) -> int:
    note("bill", key=customer)
    if customer in (100, {customers}):
        wait_for_flag(f"bill {{customer}}")
    return 1

@bill.items
def everyone(scan):
    for customer in range((scan.after or 0) + 1, {customers} + 1):
        if customer in (51, {customers} // 2):
            wait_for_flag(f"list {{customer}}")
        yield Item(customer, customer)

@app.job("mail", each=bill, batch=500)
def mail(ctx, cents: list[int]) -> None:
    note("mail", count=len(cents))

@app.job("summary", after=mail)
def summary(ctx) -> None:
    note("summary", total=sum(cents for _, cents in ctx.results(bill)))
"""

BUDGET = """
@app.job("bill", stop_at="2%")
def bill(ctx, customer: int) -> None:
    if not flag("mended"):
        note("call")
        if customer % 5 == 0:
            raise TimeoutError("no answer")

@bill.items
def everyone(scan):
    return (Item(customer, customer) for customer in range((scan.after or 0) + 1, {customers} + 1))
"""


def replace_leader(system):
    killed = system.wait_for(system.leader, 90, every=0.3)
    killed.kill()
    system.start("scheduler")
    system.wait_for(lambda: system.leader() not in (None, killed), 90, every=0.3)


def start(system, code):
    bill = system.deploy(code)["bill"]
    system.start("scheduler")
    for _ in range(2):
        system.start("worker", "--processes", "1")
    system.wait_for_workers(2)
    system.wait_for(system.leader, 90, every=0.3)
    bill.run(PERIOD)
    return bill


def wait_until_asked(system):
    system.wait_for(lambda: "bill: needs_approval" in system.problems(), 120, every=0.5)


@pytest.mark.long
@pytest.mark.timeout(900)
@SIZES
@SETUPS
def test_exactly_the_canary_runs_before_approval_whenever_the_leader_dies(new_system, setup, customers):
    system = new_system(setup)
    bill = start(system, CANARY.format(customers=customers))

    system.wait_for_count("mail", "done", 50, 120)
    replace_leader(system)  # while the canary is being listed
    system.set_flag("list 51")
    system.wait_for_count("mail", "done", 99, 120)
    replace_leader(system)  # while it runs
    assert bill.approve().periods == []
    system.set_flag("bill 100")
    wait_until_asked(system)
    replace_leader(system)  # while the rest waits
    assert sorted(note["key"] for note in system.notes("bill")) == list(range(1, 101))
    assert system.sql("SELECT count(*) FROM cronfan_items") == [(200,)]

    assert bill.approve().periods == [PERIOD]
    system.wait_for(lambda: system.runs("bill")[0].counts.total == customers // 2 - 1, 300, every=0.5)
    replace_leader(system)  # while the rest is being listed
    system.set_flag(f"list {customers // 2}")
    system.wait_for(lambda: system.count("mail", "done") == customers - 1, 600, every=1)
    replace_leader(system)  # before the last item
    assert system.runs("summary") == []
    system.set_flag(f"bill {customers}")

    system.wait_for_count("summary", "done", 1, 120)
    assert [note["total"] for note in system.notes("summary")] == [customers]


@pytest.mark.long
@pytest.mark.timeout(900)
@SIZES
@SETUPS
def test_a_fifth_failing_stops_the_run_within_500_calls(new_system, setup, customers):
    system = new_system(setup)
    bill = start(system, BUDGET.format(customers=customers))

    wait_until_asked(system)
    system.wait_for(lambda: system.runs("bill")[0].state == "running", 300, every=0.5)
    replace_leader(system)  # while the run is stopped
    calls = len(system.notes("call"))
    print(f"Measured: {calls} calls of {customers:,} items before the stop")
    assert 20 <= calls <= 500 and system.problems() == {"bill: needs_approval"}

    system.set_flag("mended")
    assert bill.approve().periods == [PERIOD]
    replace_leader(system)  # while its items are sent again
    system.wait_for(lambda: system.runs("bill")[0].state == "succeeded", 600, every=1)
    assert system.count("bill", "done") == customers
    assert "whose messages are gone" not in system.logs()
