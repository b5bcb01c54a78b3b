"""After `erase`, the database holds nothing of a customer but keys and outcomes, and nothing runs twice."""

import pytest
from pydantic import BaseModel
from sqlalchemy import inspect

from cronfan import Erasure, Item, Reject, UsageError
from cronfan.engine import repairing
from cronfan.store.schema.tables import inbox
from tests.behaviour.test_waits import seen

NAME = "Planted Name"


class Customer(BaseModel):
    id: int
    name: str


def dump(cronfan):
    return "\n".join(
        f"{table} {row}"
        for table in inspect(cronfan.engine).get_table_names()
        for row in cronfan.sql(f"SELECT * FROM {table}")
    )


def problems(cronfan):
    return [problem for job in seen(cronfan).values() for problem in job.problems]


def traces(cronfan):
    return [line for line in dump(cronfan).splitlines() if NAME in line]


@pytest.fixture
def shop(app):
    """Customer 1 is billed, and their mail dies. Returns the two jobs, and who was billed."""
    billed = []

    @app.job("bill", schedule="0 2 1 * *", covers="previous_month", catch_up="all", result=True)
    def bill(ctx, customer: Customer) -> Customer:
        billed.append((ctx.period and ctx.period.key, customer.id))
        return customer

    @bill.items
    def customers(scan):
        yield Item(1, Customer(id=1, name=NAME), group="acme")
        yield Item(2, Customer(id=2, name="Other"), group="globex")

    @app.job("mail", each=bill)
    def mail(ctx, customer: Customer):
        if customer.id == 1:
            raise Reject(f"{customer.name} has no address")

    @app.on_dead
    def report(ctx, item):
        raise Reject(f"cannot report {item.payload}")

    return bill, mail, billed


@pytest.mark.parametrize("whom", [{"keys": [1]}, {"group": "acme"}], ids=["key", "group"])
def test_every_copy_goes_and_nothing_runs_twice(app, stage, shop, whom):
    bill, mail, billed = shop
    cronfan = stage(app)
    cronfan.advance("2026-05-02T00:00:00Z")
    bill.redo("2026-03", keys=1, refresh=False, followers="none")
    cronfan.drain()
    before = list(billed)
    assert {line.split()[0] for line in traces(cronfan)} >= {"cronfan_items", "cronfan_attempts", "cronfan_new_inputs"}

    assert bill.erase(**whom, dry_run=True) == Erasure(2, 0, {"mail": 2})
    assert bill.erase(**whom, by="dpo") == Erasure(2, 0, {"mail": 2})

    assert traces(cronfan) == []
    cronfan.drain()
    assert [(item.state, item.erased, item.payload) for item in bill.list_items(group="acme")] == [
        ("done", True, None)
    ] * 2
    assert [item.state for item in mail.list_items(group="acme")] == ["cancelled"] * 2
    assert [(each.job, each.actor, each.items) for each in cronfan.audit()[:2]] == [
        ("mail", "dpo", 2),
        ("bill", "dpo", 2),
    ]
    assert bill.get(2, "2026-03").result.name == "Other"
    for repair in (
        lambda: bill.redo("2026-04", keys=1, refresh=True, followers="all"),
        lambda: mail.retry(keys=1, state="cancelled"),
    ):
        with pytest.raises(UsageError, match="erased"):
            repair()
    bill.rescan("2026-04")
    assert mail.retry(state="cancelled").items == 0
    assert bill.redo("2026-03", refresh=True, followers="all").items == 1
    cronfan.drain()
    assert billed == [*before, ("2026-03", 2)]
    assert traces(cronfan) == []
    assert [run.state for run in mail.runs()] == ["succeeded"] * 2


def test_unfinished_work_is_cancelled_wherever_it_waits_and_its_key_is_a_quiet_repeat(app, stage):
    ran = []

    @app.job("sync")
    def sync(ctx, customer: Customer):
        ran.append(customer.name)

    cronfan = stage(app)
    customer = Customer(id=1, name=NAME)
    sync.enqueue(customer, key="queued", delay=60)
    sync.enqueue(customer, key="changed", again=True)
    for key, payload in ("rejected", f'{{"name": "{NAME}'), ("inbox", customer.model_dump_json()):
        statement = "INSERT INTO cronfan_inbox (job, item_key, payload, rejected) VALUES ('sync', :key, :it, :bad)"
        cronfan.sql(statement, {"key": key, "it": payload, "bad": key == "rejected"})

    done = sync.erase(keys=["queued", "changed", "rejected", "inbox", "unknown"])

    assert (done.items, done.cancelled, done.unmatched) == (4, 4, ["unknown"])
    assert not any(sync.enqueue(customer, key=key).created for key in ("queued", "changed", "inbox"))
    cronfan.advance(120)
    assert (ran, traces(cronfan)) == ([], [])
    sync.enqueue(Customer(id=1, name="Came back"), key="queued", again=True)
    cronfan.drain()
    assert ran == ["Came back"]


def test_a_groups_run_time_schedule_goes_with_it_and_stays_if_only_a_key_is_erased(app, stage):
    @app.job("report")
    def report(ctx, customer: Customer): ...

    cronfan = stage(app)
    cronfan.advance("2026-05-01T12:00:00Z")
    report.set_schedule("acme", "0 8 * * *", payload=Customer(id=1, name=NAME))
    report.set_schedule("globex", "0 8 * * *", payload=Customer(id=2, name="Other"))
    cronfan.advance("2026-05-02T12:00:00Z")
    cronfan.advance("2026-05-03T12:00:00Z")

    assert report.erase(keys="acme@2026-05-02T08:00:00Z", group="acme") == Erasure(1, 0, {})
    assert report.erase(group="acme", dry_run=True) == Erasure(1, 0, {}, schedule="acme")
    assert len(report.schedules()) == 2
    assert report.erase(group="acme") == Erasure(1, 0, {}, schedule="acme")

    cronfan.advance("2026-05-04T12:00:00Z")
    assert traces(cronfan) == []
    assert sorted(item.group for item in report.list_items()) == ["acme"] * 2 + ["globex"] * 3


def test_a_running_item_stores_nothing_more(app, stage):
    @app.job("export", result=True)
    def export(ctx, customer: Customer) -> str:
        export.erase(keys=ctx.key)
        if ctx.key == "fails":
            raise RuntimeError(customer.name)
        return customer.name

    cronfan = stage(app)
    for key in "fails", "returns":
        export.enqueue(Customer(id=1, name=NAME), key=key)
    cronfan.drain()

    assert [item.state for item in export.list_items()] == ["cancelled"] * 2
    assert traces(cronfan) == []


def test_the_leader_finishes_an_erasure_whose_command_died(app, stage, shop, monkeypatch):
    bill, _, _ = shop
    cronfan = stage(app)
    cronfan.advance("2026-04-02T00:00:00Z")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(repairing, "step", lambda *_: 1 / 0)
        bill.erase(keys=1)
    bill.cancel(all=True)
    cronfan.drain()
    assert traces(cronfan) == []


def test_erase_needs_to_be_told_whose_data(app, stage, shop):
    stage(app)
    with pytest.raises(UsageError, match="keys or a group"):
        shop[0].erase()


def test_a_reader_of_erased_results_waits_for_approval_each_time_that_more_are_missing(app, stage):
    totals = []

    @app.job("bill", result=True)
    def bill(ctx, cents: int) -> int:
        return cents

    bill.items(lambda scan: [Item(cents, cents) for cents in (1, 20, 300)])

    @app.job("summary", after=bill)
    def summary(ctx):
        totals.append(sum(cents for _, cents in ctx.results(bill)))

    cronfan = stage(app)
    cronfan.run(bill, "march")
    for key, total in (1, 320), (20, 300):
        bill.erase(keys=key)
        assert problems(cronfan) == []
        summary.redo("march")
        cronfan.advance(minutes=2)
        (problem,) = problems(cronfan)
        assert (problem.kind, problem.fix) == ("needs_approval", "cronfan approve summary --period march")
        assert "erased" in problem.message and total not in totals
        summary.approve()
        cronfan.advance(minutes=1)
    assert totals == [321, 320, 300]


def test_steps_signals_and_children_go_with_their_item_and_other_parents_keep_theirs(app, stage):
    @app.job("user", result=True)
    def user(ctx, customer: Customer) -> str:
        if customer.id == 2:
            raise Reject(f"{customer.name} is unknown")
        return customer.name

    app.job("greet", each=user)(lambda ctx, name: None)
    app.on_dead(lambda ctx, item: None)

    @app.job("tenant")
    def tenant(ctx, name: str):
        ctx.step("look up", lambda: name)
        ctx.wait_for("pay", f"paid:{ctx.key}", timeout=60)
        list(ctx.gather("users", user, [Customer(id=number, name=name) for number in (1, 2)]))

    cronfan = stage(app)
    for key, name in ("a", NAME), ("b", "Other"):
        tenant.enqueue(name, key=key)
        app.signal(f"paid:{key}", {"by": name})
    with cronfan.engine.begin() as connection:
        connection.execute(inbox.insert().values(signal="paid:a", payload=f'"{NAME}"'))
    cronfan.drain()
    others = dump(cronfan).count("Other")
    assert {line.split()[0] for line in traces(cronfan)} >= {"cronfan_checkpoints", "cronfan_signals", "cronfan_inbox"}

    tenant.erase(keys="a")

    assert not app.signal("paid:a", {"by": NAME})
    cronfan.drain()
    assert (traces(cronfan), dump(cronfan).count("Other")) == ([], others)
    assert sorted(item.state for item in user.list_items()) == ["cancelled", "dead", "done", "done"]
