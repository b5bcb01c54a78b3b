"""The code changes under stored work, which is then finished as it was meant, or waits and says why."""

import shlex
from collections import Counter
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from cronfan import Item, Reject, Retry
from cronfan.admin.status import status
from cronfan.errors import UsageError
from cronfan.runtime.processes import new_id
from cronfan_worker.process.worker_store import WorkerStore
from tests.behaviour.month_end import FEBRUARY, MONTHLY

USUAL_SETUPS = ["sqlite"]
CUSTOMERS = range(1, 11)


class Shop:
    """Deploys pipelines such as `bill > pdf > mail` over ten customers, and counts the calls of all of them."""

    def __init__(self, new_app, stage):
        self._new_app, self._stage = new_app, stage
        self.calls, self.customers = Counter(), list(CUSTOMERS)
        self.failing, self.snoozing = set(), set()

    def code(self, pipeline, **others):
        app, names = self._new_app(), pipeline.split(" > ")
        for parent, name in zip([None, *names], names, strict=False):
            app.job(name, **({"each": parent} if parent else MONTHLY))(self.handler)
        app.jobs["bill"].items(self.source)
        for name, options in others.items():
            app.job(name, **options)(self.handler if "each" in options else lambda ctx: self.handler(ctx, None))
        return app

    def deploy(self, app, *, drain=True):
        self.app = self.code(app) if isinstance(app, str) else app
        self.harness = self._stage(self.app)
        if drain:
            self.harness.drain(wait=False)
        return self.app.jobs

    def source(self, scan):
        return [Item(customer, customer) for customer in self.customers]

    def handler(self, ctx, customer: int):
        if (ctx.job, customer) in self.failing:
            raise Reject("no address")
        self.calls[ctx.job, customer] += 1

    def half_done(self, pipeline, waiting=()):
        """Five customers are billed, and the others dead. The jobs named have left their items queued."""
        self.failing = {("bill", customer) for customer in CUSTOMERS[5:]}
        jobs = self.deploy(pipeline, drain=False)
        for name in waiting:
            jobs[name].pause()
        self.harness.drain()
        self.failing = set()

    def called(self, job):
        return sorted(customer for (name, customer) in self.calls.elements() if name == job)

    def problems(self):
        return [
            (job.name, each.kind) for job in status(self.app).jobs for each in job.problems if each.kind != "no_worker"
        ]

    def problem(self, kind):
        (found,) = [each for job in status(self.app).jobs for each in job.problems if each.kind == kind]
        return found


@pytest.fixture
def shop(new_app, stage):
    return Shop(new_app, stage)


def worker_on(app, harness, *jobs, isolated=False):
    """A worker process with other code than the harness's scheduler."""
    worker = WorkerStore(app, harness.database, new_id(), isolated=isolated)
    worker.register(jobs or list(app.jobs), 1, "table")
    return worker


def finish(worker, tasks):
    worker.record(tasks[0].origin.job.name, tasks)


@pytest.mark.parametrize("mail_waits", [False, True])
def test_an_inserted_stage_leaves_nobody_unmailed(shop, mail_waits):
    shop.half_done("bill > mail", ["mail"] * mail_waits)

    jobs = shop.deploy("bill > pdf > mail")
    jobs["mail"].resume()
    jobs["bill"].retry()
    shop.harness.drain()

    assert shop.called("mail") == list(CUSTOMERS)
    assert [run.state for name in jobs for run in shop.harness.runs(name)] == ["succeeded"] * 3
    if not mail_waits:
        # These five went through the earlier pipeline, which may have made their documents in another way.
        assert shop.called("pdf") == list(CUSTOMERS[5:])
        assert shop.problem("needs_approval").fix == f"cronfan approve pdf --period {FEBRUARY}"
        assert jobs["pdf"].approve(FEBRUARY).periods == [FEBRUARY]
        shop.harness.drain()
    assert shop.called("pdf") == shop.called("mail") == list(CUSTOMERS) and shop.problems() == []


@pytest.mark.parametrize("decline", ["dismiss", "cancel"])
def test_items_that_were_declined_are_not_asked_for_again(shop, decline):
    shop.deploy("bill")
    jobs = shop.deploy("bill > mail")
    for late in 11, 12:
        jobs["bill"].enqueue(late, key=late, period=FEBRUARY)
        shop.harness.drain()
        assert shop.problems() == [("mail", "needs_approval")] * (late == 11)
        getattr(jobs["mail"], decline)(FEBRUARY)

    assert shop.called("mail") == [11, 12]


@pytest.mark.parametrize("pipeline", ["bill > mail", "bill > mail > pdf"])
@pytest.mark.parametrize("enqueued", [False, True])
def test_a_removed_or_moved_stage_hands_over_what_was_on_its_way(shop, pipeline, enqueued):
    shop.customers = [] if enqueued else shop.customers
    jobs = shop.deploy("bill > pdf > mail", drain=False)
    jobs["pdf"].pause()
    jobs["bill"].enqueue_many(Item(customer, customer) for customer in CUSTOMERS if enqueued)
    shop.harness.drain()

    jobs = shop.deploy(pipeline)
    if "pdf" in jobs:
        jobs["pdf"].resume()
        shop.harness.drain()
        assert shop.called("pdf") == list(CUSTOMERS) and shop.problems() == []
    assert shop.called("bill") == shop.called("mail") == list(CUSTOMERS)


@pytest.mark.parametrize("then", ["retry", "remove"])
def test_an_enqueued_key_goes_on_past_a_moved_stage_that_has_done_it(shop, then):
    shop.customers, shop.failing = [], {("pdf", 1)}
    shop.deploy("bill > sign > pdf > mail")["bill"].enqueue(1, key=1)
    shop.harness.drain()
    shop.failing = set()

    jobs = shop.deploy("bill > pdf > sign > mail")
    assert shop.called("mail") == [], "not before the pdf"
    if then == "retry":
        jobs["pdf"].retry(refresh=True)
        shop.harness.drain()
    else:
        shop.deploy("bill > sign > mail")

    assert shop.called("sign") == shop.called("mail") == [1]


@pytest.mark.parametrize("mail_waits", [False, True])
def test_each_that_becomes_after_mails_everyone_once(shop, mail_waits):
    shop.half_done("bill > mail", ["mail"] * mail_waits)
    app = shop.code("bill")
    app.job("mail", after="bill")(shop.handler).items(shop.source)

    jobs = shop.deploy(app)
    jobs["mail"].resume()
    jobs["bill"].retry()
    shop.harness.drain()

    assert shop.called("mail") == list(CUSTOMERS) and shop.problems() == []


def test_items_that_were_fed_before_their_job_got_a_source_are_refreshed_from_it(shop):
    shop.deploy("bill > mail", drain=False)["mail"].pause()
    shop.harness.drain()
    app = shop.code("bill")
    app.job("mail", after="bill")(shop.handler).items(shop.source)
    mail = shop.deploy(app)["mail"]
    mail.resume()
    shop.harness.drain()

    assert shop.problem("mismatch").fix == f"cronfan retry mail --period {FEBRUARY} --refresh"
    mail.retry(FEBRUARY, refresh=True)
    shop.harness.drain()

    assert shop.called("mail") == list(CUSTOMERS) and shop.problems() == []


def mailing_from_a_source(shop):
    app = shop.code("bill")
    app.job("mail", after="bill")(shop.handler).items(shop.source)
    return shop.deploy(app)


def test_a_refresh_of_a_run_whose_parent_had_failed_leaves_no_key_out(shop):
    shop.half_done("bill > mail", ["mail"])
    jobs = mailing_from_a_source(shop)
    jobs["mail"].resume()
    shop.harness.drain(wait=False)

    jobs["mail"].retry(refresh=True)
    jobs["bill"].retry()
    shop.harness.drain()

    assert shop.called("mail") == list(CUSTOMERS)


def test_a_run_that_failed_with_a_stage_that_is_gone_can_be_retried(shop):
    shop.failing = {("pdf", CUSTOMERS[0])}
    shop.deploy("bill > pdf > mail")
    jobs = mailing_from_a_source(shop)
    assert shop.harness.runs("mail")[0].state == "failed"

    assert jobs["mail"].retry().periods == [shop.harness.runs("mail")[0].period]
    shop.harness.drain()

    assert (shop.called("mail"), shop.harness.runs("mail")[0].state) == (list(CUSTOMERS), "succeeded")


def test_a_stage_that_was_never_done_feeds_a_new_follower_when_its_parent_is_redone(shop):
    shop.failing = {("pdf", 99)}
    shop.deploy("bill > pdf")["bill"].enqueue(99, key="99")
    shop.harness.drain()
    shop.failing = set()

    shop.deploy("bill > pdf > mail")["bill"].redo(keys="99", followers="pdf")
    shop.harness.drain()

    assert shop.calls["pdf", 99] == shop.calls["mail", 99] == 1


def test_an_item_without_input_can_be_mended_after_a_stage_is_inserted_before_it(shop, new_app):
    def pipeline(*stages, result):
        app = new_app()
        app.job("bill", result=result)(lambda ctx, customer: customer)
        for parent, name in zip(("bill", *stages), stages, strict=False):
            app.job(name, each=parent)(shop.handler)
        return app

    jobs = shop.deploy(pipeline("mail", result=False), drain=False)
    jobs["mail"].pause()
    jobs["bill"].enqueue(7, key="7")
    shop.harness.drain()
    jobs = shop.deploy(pipeline("mail", result=True))
    jobs["mail"].resume()
    shop.harness.drain(wait=False)
    jobs["mail"].retry(refresh=True)
    assert jobs["mail"].get("7").state == "dead"

    jobs = shop.deploy(pipeline("pdf", "mail", result=True))
    assert jobs["pdf"].get("7").state == "dead"
    jobs["bill"].redo(keys="7", followers="pdf")
    shop.harness.drain()

    assert shop.called("pdf") == shop.called("mail") == [7]


def test_a_retry_reads_items_without_input_from_the_source_that_has_replaced_their_parent(shop, new_app):
    shop.deploy("bill > mail", drain=False)["mail"].pause()
    shop.harness.drain()
    by_result = new_app()
    by_result.job("bill", result=True, **MONTHLY)(lambda ctx, customer: customer).items(shop.source)
    by_result.job("mail", each="bill")(shop.handler)
    mail = shop.deploy(by_result)["mail"]
    mail.resume()
    shop.harness.drain(wait=False)
    mail.retry(refresh=True)
    shop.harness.drain()
    assert shop.harness.runs("mail")[0].counts.dead == len(CUSTOMERS)

    mail = mailing_from_a_source(shop)["mail"]
    assert mail.retry(FEBRUARY, dry_run=True).items == mail.retry(FEBRUARY).items == len(CUSTOMERS)
    shop.harness.drain()

    assert shop.called("mail") == list(CUSTOMERS) and shop.problems() == []


def test_an_item_that_runs_through_a_deploy_is_followed_as_the_new_pipeline_says(shop):
    shop.customers = []
    shop.deploy("bill > mail")["bill"].enqueue(7, key=7)
    old = worker_on(shop.app, shop.harness)
    _, tasks = old.claim(shop.app.jobs["bill"], 1, [shop.app.jobs["bill"].get(7).id])

    shop.deploy("bill > pdf > mail")
    old._database = shop.harness.database
    finish(old, tasks)
    shop.harness.drain()

    assert shop.called("pdf") == shop.called("mail") == [7]


@pytest.mark.parametrize("repair", ["redo", "late", "retry"])
def test_a_repair_of_an_earlier_period_reaches_the_end_of_the_new_pipeline(shop, repair):
    shop.failing = {("bill", 3)} if repair == "retry" else set()
    shop.deploy("bill > mail")
    shop.failing = set()
    shop.calls.clear()
    bill = shop.deploy("bill > pdf > mail")["bill"]

    if repair == "redo":
        bill.redo(FEBRUARY, keys=3, followers="all")
    elif repair == "late":
        bill.enqueue(3, key="late", period=FEBRUARY)
    else:
        bill.retry()
    shop.harness.drain()

    assert shop.calls == {("bill", 3): 1, ("pdf", 3): 1, ("mail", 3): 1}


def test_a_redo_that_names_no_follower_adds_none_that_may_have_run_by_hand(shop):
    shop.deploy("bill")
    shop.deploy("bill > mail")["bill"].redo(FEBRUARY, keys=3)
    shop.harness.drain()

    assert shop.called("mail") == [] and shop.problems() == [("mail", "needs_approval")]


def charging(new_app, charged, *, by_result):
    app = new_app()

    @app.job("bill", result=by_result)
    def bill(ctx, customer: int) -> int | None:
        return 900 if customer == 4711 else None

    @app.job("charge", each=bill)
    def charge(ctx, value: int):
        charged.append(value if by_result else f"by id {value}")

    return app


def test_workers_that_come_before_their_scheduler_never_take_an_id_for_an_amount(shop, new_app):
    charged = []
    jobs = shop.deploy(charging(new_app, charged, by_result=False))
    jobs["bill"].enqueue_many([Item(4711, 4711), Item(5, 5)])
    new = charging(new_app, charged, by_result=True)
    shop.harness._store.sign_off()
    worker = worker_on(new, shop.harness)

    claim, tasks = worker.claim(new.jobs["bill"], 10, None)

    assert claim.unfit and tasks == [] and shop.problem("mismatch").fix == "cronfan scheduler"
    worker.sign_off()
    shop.deploy(new)
    assert charged == [900] and shop.problems() == []


def test_an_isolated_process_with_the_new_code_hides_no_workers_that_lack_it(shop, new_app):
    old, new = (charging(new_app, [], by_result=by_result) for by_result in (False, True))
    shop.deploy(old)
    shop.deploy(new)["bill"].enqueue(4711, key=4711)
    shop.harness._store.sign_off()

    worker_on(old, shop.harness)
    worker_on(new, shop.harness, isolated=True)

    assert shop.problem("mismatch").fix == "cronfan worker"


def test_an_id_that_is_queued_for_code_that_takes_an_amount_waits_and_each_fix_works(shop, new_app):
    charged = []
    jobs = shop.deploy(charging(new_app, charged, by_result=False))
    jobs["charge"].pause()
    jobs["bill"].enqueue(4711, key=4711)
    shop.harness.drain()
    jobs = shop.deploy(charging(new_app, charged, by_result=True))
    jobs["charge"].resume()
    shop.harness.drain()

    problem = shop.problem("mismatch")
    assert "the payload of bill, where the code takes the result of bill" in problem.message
    assert charged == [] and jobs["charge"].get(4711).attempts == 0
    assert problem.fix == "cronfan retry charge --refresh" and jobs["charge"].retry(refresh=True).items == 1
    assert "cronfan redo bill" in jobs["charge"].get(4711).last_error
    assert shop.problem("mismatch").fix == "cronfan redo bill --key 4711 --followers charge --no-refresh"
    jobs["bill"].redo(keys=4711, followers="charge", refresh=False)
    shop.harness.drain()
    assert charged == [900] and shop.problems() == []


def test_an_enqueue_by_hand_that_becomes_each_charges_everyone_once(shop):
    old = shop._new_app()
    charge = old.job("charge")(shop.handler)

    @old.job("bill", **MONTHLY)
    def bill(ctx, customer: int):
        shop.handler(ctx, customer)
        charge.enqueue(customer, key=f"{ctx.period.key}:{customer}")

    bill.items(shop.source)
    shop.half_done(old, ["charge"])
    bill.retry()
    new = shop.code("bill > charge")
    worker = worker_on(new, shop.harness)
    assert worker.claim(new.jobs["bill"], 10, None)[1] == []

    shop.deploy(new)["charge"].resume()
    shop.harness.drain()

    assert shop.called("bill") == shop.called("charge") == list(CUSTOMERS)
    assert "followed by hand" in shop.problem("needs_approval").message


@pytest.mark.parametrize("after", [["bill"], ["bill", "mail", "audit"], ["bill", "mail", "usage"]])
def test_a_period_that_waits_is_decided_again_when_after_changes(shop, after):
    shop.failing = {("mail", 3)}
    shop.deploy(shop.code("bill > mail", summary={"after": ["bill", "mail"]}))
    assert shop.harness.runs("summary") == []
    shop.failing = set()
    new_jobs = {"audit": {"after": "bill"}, "usage": MONTHLY | {"start": None}}

    jobs = shop.deploy(shop.code("bill > mail", **new_jobs, summary={"after": after}))
    if "mail" in after:
        assert shop.harness.runs("summary") == []
        jobs["mail"].retry()
        shop.harness.drain()

    assert [(run.period, run.state) for run in shop.harness.runs("summary")] == [(FEBRUARY, "succeeded")]


def test_a_period_that_waits_with_after_gets_its_items_when_the_job_gains_each(shop):
    shop.failing = {("pdf", 3)}
    shop.deploy(shop.code("bill > pdf", mail={"after": "pdf"}))

    shop.deploy(shop.code("bill > pdf", mail={"each": "bill"}))["mail"].approve()
    shop.harness.drain()

    assert shop.called("mail") == list(CUSTOMERS)


class Order(BaseModel):
    cents: int


class DiscountedOrder(Order):
    discount: int = 0


def ordering(new_app, billed, model, **options):
    app = new_app()

    def bill(ctx, order):
        orders = order if options else [order]
        billed.extend(each.cents - getattr(each, "discount", 0) for each in orders)

    bill.__annotations__["order"] = list[model] if options else model
    app.job("bill", **options)(bill)
    return app


@pytest.mark.parametrize("remedy", ["deploy", "approve"])
@pytest.mark.parametrize("options", [{}, {"batch": 10}], ids=["single", "batch"])
def test_a_payload_with_a_new_field_waits_for_a_worker_that_reads_it(shop, new_app, remedy, options):
    billed = []
    old_bill = shop.deploy(ordering(new_app, billed, Order, **options))["bill"]
    new = ordering(new_app, billed, DiscountedOrder, **options)
    new.database = shop.harness.database
    new.jobs["bill"].enqueue(DiscountedOrder(cents=1000, discount=400), key="new")
    old_bill.enqueue(Order(cents=5))
    shop.harness.drain()

    assert billed == [5] and old_bill.get("new").attempts == 0
    assert "their field discount" in shop.problem("mismatch").message
    if remedy == "deploy":
        shop.deploy(ordering(new_app, billed, DiscountedOrder, **options))
    else:
        assert old_bill.approve().items == 1
        shop.harness.drain()
    assert billed == [5, 600 if remedy == "deploy" else 1000] and shop.problems() == []


def test_the_payload_of_a_run_time_schedule_waits_likewise(shop, new_app):
    billed = []
    shop.deploy(ordering(new_app, billed, Order))
    new = ordering(new_app, billed, DiscountedOrder)
    new.database = shop.harness.database
    new.jobs["bill"].set_schedule("acme", "0 * * * *", payload=DiscountedOrder(cents=1000, discount=400))

    shop.harness.advance(hours=1)

    assert billed == [] and shop.problems() == [("bill", "mismatch")]


def test_code_that_drops_a_field_runs_what_earlier_code_enqueued(shop, new_app):
    billed = []
    shop.deploy(ordering(new_app, billed, DiscountedOrder))["bill"].enqueue(DiscountedOrder(cents=7))

    shop.deploy(ordering(new_app, billed, Order))

    assert billed == [7]


def test_a_deploy_of_another_handler_body_or_an_unrelated_job_holds_up_no_old_worker(shop):
    shop.customers = []
    old = shop.code("bill > mail")
    shop.deploy(old)
    jobs = shop.deploy(shop.code("bill > mail", export={}, summary={"after": "mail"}))
    worker = worker_on(old, shop.harness)
    item_id = jobs["bill"].enqueue(1).id

    finish(worker, worker.claim(old.jobs["bill"], 1, [item_id])[1])

    assert shop.problems() == []
    (mail,) = shop.harness.items("mail")
    assert len(worker.claim(old.jobs["mail"], 1, [mail.id])[1]) == 1


def test_workers_go_on_when_a_follower_has_left_the_schedulers_code(shop):
    shop.customers = []
    old = shop.code("bill > mail")
    shop.deploy(old)
    item_id = shop.deploy("bill")["bill"].enqueue(1).id

    assert len(worker_on(old, shop.harness).claim(old.jobs["bill"], 1, [item_id])[1]) == 1


@dataclass
class Seats:
    seats: int


@dataclass
class PricedSeats(Seats):
    price: int


def licensing(new_app, rows, calls, model):
    app = new_app()

    def bill(ctx, row):
        calls.append((ctx.key, row.seats, ctx.idempotency_key))
        if row.seats < 0:
            raise Reject("negative")

    bill.__annotations__["row"] = model
    job = app.job("bill", **MONTHLY, retry=Retry(attempts=1))(bill)
    job.items(lambda scan: [Item(key, {"seats": seats, "price": 5}) for key, seats in rows.items()])
    return app


def test_retry_with_refresh_mends_items_that_lack_a_new_field(shop, new_app):
    rows, calls = {"a": 1, "b": 2, "gone": 3}, []
    shop.deploy(licensing(new_app, rows, calls, Seats), drain=False)
    shop.harness._run_items = lambda: 0
    shop.harness.drain()
    bill = shop.deploy(licensing(new_app, rows, calls, PricedSeats))["bill"]
    assert len(shop.harness.items(bill, state="dead")) == 3
    del rows["gone"]
    rows["late"] = 4

    assert bill.retry(refresh=True).items == 3
    shop.harness.drain()

    assert sorted(call[:2] for call in calls) == [("a", 1), ("b", 2)]
    assert [item.key for item in shop.harness.items(bill, state="dead")] == ["gone"]


def test_a_refreshed_retry_keeps_the_idempotency_key(shop, new_app):
    rows, calls = {"a": -1}, []
    bill = shop.deploy(licensing(new_app, rows, calls, Seats))["bill"]
    rows["a"] = 1

    bill.retry(FEBRUARY, refresh=True)
    shop.harness.drain()

    assert [seats for _, seats, _ in calls] == [-1, 1] and calls[0][2] == calls[1][2] and shop.problems() == []


@pytest.mark.parametrize(("refresh", "seats"), [(True, 3), (False, 30)])
def test_a_redo_must_say_whether_it_reads_a_corrected_source(shop, new_app, refresh, seats):
    rows, calls = {"acme": 30, "other": 1}, []
    bill = shop.deploy(licensing(new_app, rows, calls, Seats))["bill"]
    rows["acme"] = 3

    with pytest.raises(UsageError, match=r"--refresh .* --no-refresh"):
        bill.redo(FEBRUARY, keys="acme")
    assert bill.redo(FEBRUARY, keys="acme", refresh=refresh).items == 1
    shop.harness.drain()

    (first, _, redone) = sorted(calls[:2]) + calls[2:]
    assert redone[:2] == ("acme", seats) and redone[2] != first[2]


@pytest.mark.parametrize("named", [False, True])
def test_a_follower_whose_source_reads_results_is_redone_with_the_new_ones(shop, new_app, named):
    app, cents, reminded = new_app(), [100], []
    bill = app.job("bill", result=True, **MONTHLY)(lambda ctx: cents[0])
    remind = app.job("remind", after=bill)(lambda ctx, owed: reminded.append(owed))
    remind.items(lambda scan: (Item("acme", owed) for _, owed in scan.results(bill)))
    shop.deploy(app)
    cents[0] = 70

    bill.redo(FEBRUARY, followers=[remind] if named else "none")
    shop.harness.drain()
    if not named:
        assert shlex.split(shop.problem("stale").fix)[1:] == ["redo", "remind", "--period", FEBRUARY, "--refresh"]
        remind.redo(FEBRUARY, refresh=True)
        shop.harness.drain()

    assert reminded == [100, 70] and shop.problems() == []


@pytest.mark.parametrize("cancelled", ["before", "after"])
def test_a_cancelled_run_stays_stale_while_its_redo_waits_for_fresh_payloads(shop, new_app, cancelled):
    app = new_app()
    bill = app.job("bill", result=True, **MONTHLY)(lambda ctx: 100)
    remind = app.job("remind", after=bill)(lambda ctx, owed: None)
    remind.items(lambda scan: (Item("acme", owed) for _, owed in scan.results(bill)))
    shop.deploy(app)
    shop.harness.advance(minutes=1)

    if cancelled == "before":
        remind.rescan(FEBRUARY)
        remind.cancel(FEBRUARY)
        bill.redo(FEBRUARY, followers=[remind])
    else:
        bill.redo(FEBRUARY, followers="none")
        shop.harness.drain()
        remind.redo(FEBRUARY, refresh=True)
        remind.cancel(FEBRUARY)
    shop.harness.drain()

    assert remind.get("acme", FEBRUARY).generation == 0 and shop.problems() == [("remind", "stale")]


def test_refresh_needs_something_to_read_from(shop, new_app):
    bill = shop.deploy(ordering(new_app, [], Order))["bill"]

    with pytest.raises(UsageError, match="no source and no parent"):
        bill.retry(refresh=True)
