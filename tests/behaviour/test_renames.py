"""A renamed job is the same job with `was`, and repeats nothing unasked without it."""

import inspect
import pkgutil
from datetime import timedelta
from importlib import import_module

import pytest
from sqlalchemy import event
from sqlalchemy.orm import Session
from starlette.testclient import TestClient

from cronfan import App, ConfigError, Item, Reject, admin
from cronfan.admin import amendments, controls, repairs, reports
from cronfan.admin.reports import Selection
from cronfan.admin.status import status
from cronfan_tools import cli
from cronfan_tools.cli import app_option
from cronfan_tools.web import create_app
from cronfan_worker.process.worker_store import WorkerStore

MONTHLY = {"schedule": "0 2 1 * *", "covers": "previous_month", "catch_up": "all"}
SINCE_DECEMBER = MONTHLY | {"start": "2025-12-02"}
THREE_MONTHS = ["2025-12", "2026-01", "2026-02"]
APRIL = "2026-04-01T02:05"


class Shop:
    """Successive versions of one app's code, which write to one ledger."""

    def __init__(self, new_app):
        self._new_app, self.calls, self.keys, self.failing = new_app, [], {}, set()

    def code(self, name, options=SINCE_DECEMBER, **more):
        app = self._new_app()
        self.job(app, name, **options, **more).items(lambda scan: (Item(key, key) for key in "ab"))
        return app

    def job(self, app, name, **options):
        @app.job(name, **options)
        def handle(ctx, customer: str) -> str:
            period = ctx.period and ctx.period.key
            self.keys.setdefault((period, ctx.key), []).append(ctx.idempotency_key)
            if ctx.key in self.failing:
                raise ConnectionError
            self.calls.append((ctx.job, period, ctx.key))
            return customer.upper()

        return handle

    def periods(self, job):
        return sorted(period for name, period, key in self.calls if name == job and key == "a")


@pytest.fixture
def shop(new_app):
    return Shop(new_app)


def listed(app):
    return [job.name for job in status(app).jobs]


def problems(app, kind):
    return [(job.name, each) for job in status(app).jobs for each in job.problems if each.kind == kind]


def test_with_was_no_month_is_billed_again_and_the_next_one_is(shop, stage):
    stage(shop.code("bill")).drain()

    harness = stage(shop.code("billing", was="bill"), "2026-03-11")
    harness.advance(APRIL)

    assert (shop.periods("bill"), shop.periods("billing")) == (THREE_MONTHS, ["2026-03"])
    assert harness.periods("billing") == harness.periods("bill") == [*THREE_MONTHS, "2026-03"]
    assert listed(harness.app) == ["billing"]


def test_a_run_goes_on_under_the_new_name_with_the_same_idempotency_keys(shop, stage):
    shop.failing = {"b"}
    stage(shop.code("bill", start="2026-02-02", options=MONTHLY)).drain(wait=False)
    shop.failing = set()

    stage(shop.code("billing", start="2026-02-02", options=MONTHLY, was="bill"), "2026-03-11").drain()

    assert shop.calls == [("bill", "2026-02", "a"), ("billing", "2026-02", "b")]
    first, second = shop.keys["2026-02", "b"]
    assert first == second


def test_the_alias_outlasts_a_rollback_a_second_rename_and_the_removal_of_was(shop, stage, new_app):
    versions = [("bill", None), ("billing", "bill"), ("bill", None), ("invoices", "billing"), ("invoices", None)]
    versions += [("billing", None), ("bill", "invoices")]

    for month, (name, was) in enumerate(versions, 3):
        stage(shop.code(name, was=was), f"2026-{month:02}-10").drain()
        assert listed(new_app()) == [name]

    assert sorted(period for _, period, key in shop.calls if key == "a") == [
        "2025-12",
        *(f"2026-{month:02}" for month in range(1, 9)),
    ]


def test_with_was_a_month_that_fell_due_during_the_deploy_runs(shop, stage):
    stage(shop.code("bill", MONTHLY)).advance("2026-04-01T01:55")

    stage(shop.code("billing", MONTHLY, was="bill"), APRIL).drain()

    assert shop.periods("billing") == ["2026-03"]


@pytest.mark.parametrize("was", ["export", None])
def test_old_and_new_apps_enqueue_into_one_job(shop, stage, new_app, was):
    old, new, workers = new_app(), new_app(), new_app()
    export, exports = shop.job(old, "export"), shop.job(new, "exports", was=was)
    shop.job(workers, "exports", was="export")
    first = export.enqueue("a", key="a")
    harness = stage(workers, harness_time(old))

    with Session(new.database.engine()) as session, session.begin():
        assert exports.enqueue("a", key="a", session=session) == (first.id, False)
    exports.enqueue_many([Item("b", "b")])
    exports.enqueue("c", key="c", again=True)
    harness.sql("INSERT INTO cronfan_inbox (job, item_key, payload) VALUES ('exports', 'd', '\"d\"')")
    harness.sql("INSERT INTO cronfan_inbox (job, item_key, payload) VALUES ('export', 'e', '\"e\"')")
    harness.advance(minutes=5)

    assert sorted(shop.calls) == [("exports", None, key) for key in "abcde"]
    assert export.get("b").state == exports.get("a").state == "done"


def harness_time(app):
    with app.database.read() as tx:
        return tx.now


def test_an_app_that_is_deployed_before_any_service_enqueues_into_the_old_job(shop, stage, new_app):
    old, new = new_app(), new_app()
    shop.job(old, "export")
    harness = stage(old, harness_time(new))

    shop.job(new, "exports", was="export").enqueue("a", key="a")
    harness.advance(minutes=5)

    assert shop.calls == [("export", None, "a")]


def test_rows_of_the_inbox_wait_for_the_new_name_and_obey_cancel_and_order_under_it(shop, stage, new_app):
    old, new = new_app(), new_app()
    shop.job(old, "export", ordered=True)
    exports = shop.job(new, "exports", ordered=True, was="export")
    insert = "INSERT INTO cronfan_inbox (job, item_key, item_group, payload) VALUES ('exports', :key, 'g', '\"\"')"
    harness = stage(old)
    harness.sql(insert, {"key": "early"})
    harness.drain()

    harness = stage(new)
    harness.sql(insert, [{"key": "cancelled"}, {"key": "first"}])
    exports.cancel(keys="cancelled")
    exports.enqueue("", key="second", group="g")
    harness.drain()

    assert [key for _, _, key in shop.calls] == ["early", "first", "second"]


def test_only_the_first_enqueue_looks_for_an_alias(shop, app):
    export, statements = shop.job(app, "export"), []
    event.listen(app.database.engine(), "before_cursor_execute", lambda *call: statements.append(call[2]))

    for key in "abc":
        export.enqueue(key)
        export.get(key)

    assert sum("cronfan_aliases" in each for each in statements) == 1


def test_a_handler_enqueues_into_a_renamed_job(shop, stage, app):
    exports = shop.job(app, "exports", was="export")
    order = app.job("order")(lambda ctx: exports.enqueue("a", key="a") and None)
    harness = stage(app)

    order.enqueue()
    harness.drain()

    assert shop.calls == [("exports", None, "a")]
    assert harness.sql("SELECT job FROM cronfan_items ORDER BY id") == [("order",), ("export",)]


def test_commands_take_the_old_name(shop, stage, monkeypatch, capsys):
    stage(shop.code("bill")).drain()
    app = stage(shop.code("billing", was="bill"), "2026-03-11").app
    monkeypatch.setattr(app_option, "load_app", lambda reference: app)

    def cronfan(*arguments):
        with pytest.raises(SystemExit, match="0"):
            cli.main([*arguments, "--app", "jobs:app"])
        return capsys.readouterr().out

    assert "of billing, in the run for 2026-02" in cronfan("enqueue", "bill", '"c"', "--key=c", "--period=Feb 2026")
    assert '"job": "billing"' in cronfan("runs", "bill", "--json")
    assert "covers" in cronfan("next", "bill")


def test_run_time_schedules_stay_with_the_job(shop, stage, new_app):
    old, new = new_app(), new_app()
    export, exports = shop.job(old, "export"), shop.job(new, "exports", was="export")
    stage(old)
    for tenant in ("t1", "t2"):
        export.set_schedule(tenant, timedelta(days=1), payload=tenant)

    harness = stage(new)
    assert exports.remove_schedule("t2")
    exports.set_schedule("t3", timedelta(days=1), payload="t3")
    harness.advance(days=1)

    assert [each.name for each in exports.schedules()] == ["t1", "t3"]
    assert sorted(key[:2] for _, _, key in shop.calls) == ["t1", "t3"]


def pipeline(shop, names, was=(None, None, None), after=None):
    bill, mail, total = names
    app = shop.code(bill, MONTHLY, start="2026-02-02", result=True, was=was[0])
    shop.job(app, mail, each=bill, was=was[1])

    @app.job(total, after=after or bill, was=was[2])
    def add_up(ctx):
        shop.calls.append((ctx.job, ctx.period.key, "".join(result for _, result in ctx.results(app.jobs[bill]))))

    return app


def test_a_whole_pipeline_is_renamed_in_the_middle_of_a_run(shop, stage):
    shop.failing = {"b"}
    old = ("bill", "mail", "total")
    stage(pipeline(shop, old)).drain(wait=False)
    shop.failing = set()

    harness = stage(pipeline(shop, ("billing", "email", "sum"), was=old, after="bill"), "2026-03-11")
    harness.drain()

    done = [("bill", "a"), ("mail", "a"), ("billing", "b"), ("email", "b"), ("sum", "AB")]
    assert sorted((job, key) for job, _, key in shop.calls) == sorted(done)
    schedules = {job.name: job.schedule for job in status(harness.app).jobs}
    assert (schedules["email"], schedules["sum"]) == ("For each item of billing", "After billing")
    redone = harness.app.jobs["billing"].redo("2026-02", keys="a", followers=[harness.app.jobs["email"]], dry_run=True)
    assert {each.job: each.effect for each in redone.followers} == {"email": "redone", "sum": "stale"}


def test_hooks_that_were_waiting_run_and_see_the_new_name(new_app, stage):
    seen, keys, failing = [], [], [True]

    def code(name, **options):
        app = new_app()

        @app.job(name, **options)
        def bill(ctx):
            raise Reject("no")

        def report(ctx, subject):
            keys.append(ctx.idempotency_key)
            assert not failing
            seen.append((ctx.job, subject.job))

        bill.on_finish(report), app.on_dead(report)
        return app

    harness = stage(code("bill"))
    controls.run(harness.app, "bill", "now")
    harness.drain(wait=False)
    failing.clear()
    stage(code("billing", was="bill"), "2026-03-11").drain()

    assert seen == [("billing", "billing")] * 2
    assert len(keys) == 4 and set(keys[:2]) == set(keys[2:])


def test_operators_without_the_code_use_either_name_and_see_the_new_one(shop, stage, new_app):
    stage(shop.code("bill")).drain()
    stage(shop.code("billing", was="bill"), "2026-03-11")
    without_code = new_app()

    controls.pause(without_code, "bill")

    ((job, paused),) = problems(without_code, "paused")
    assert (job, paused.fix) == ("billing", "cronfan resume billing")
    assert [entry.job for entry in reports.audit(without_code, "billing")] == ["billing"]
    assert {item.job for item in reports.search(without_code, "a")} == {"billing"}
    site = create_app(without_code, token="t")
    with TestClient(site, "http://127.0.0.1", headers={"Authorization": "Bearer t"}) as client:
        for name in ("bill", "billing"):
            for path in ("", "/run?period=2026-02", "/items", "/resume"):
                page = client.get(f"/jobs/{name}{path}")
                assert page.status_code == 200 and 'href="/jobs/billing' in page.text
            assert "billing" in client.get(f"/api/v1/jobs/{name}/runs").text
        assert 'cronfan_handler_duration_seconds_count{job_name="billing"} 6' in client.get("/metrics").text


def test_every_operation_takes_any_name():
    """One that is called within a transaction is a part of another."""
    lacking = [
        f"{module.__name__}.{name}"
        for module in (import_module(f"cronfan.admin.{each.name}") for each in pkgutil.iter_modules(admin.__path__))
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_") and not hasattr(function, "__wrapped__")
        if "catalog" in (names := inspect.signature(function).parameters.keys()) and "tx" not in names
        if names & {"job", "selection"} and name != "name_in_use"
    ]
    assert lacking == []


def test_two_jobs_with_a_history_cannot_become_one(shop, stage):
    both = shop.code("bill")
    shop.job(both, "billing")
    harness = stage(both)
    both.jobs["billing"].enqueue("x")
    harness.drain()

    merged = shop.code("billing", was="bill")

    with pytest.raises(ConfigError, match="was='bill' cannot make them one job, because both have a history"):
        stage(merged)
    with pytest.raises(ConfigError, match="both have a history"):
        merged.jobs["billing"].enqueue("y")


def test_was_changes_nothing_where_the_old_name_was_never_used(shop, stage):
    stage(shop.code("billing")).drain()

    stage(shop.code("billing", was="bill"), "2026-03-11").drain()
    stage(shop.code("bill"), "2026-03-12").drain()

    assert (shop.periods("billing"), shop.periods("bill")) == (THREE_MONTHS, [])


def test_an_old_name_is_not_free_for_a_new_job(shop, stage):
    stage(shop.code("billing", was="bill"))
    shop.job(later := shop.code("billing"), "bill")

    with pytest.raises(ConfigError, match="'bill' and 'billing' are names of one job"):
        stage(later)


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ({"billing": "billing"}, "was must be the job's earlier name"),
        ({"billing": ["bill"]}, "was must be the job's earlier name"),
        ({"billing": "bill", "bill": None}, "was='bill' names a job that is still in the code"),
        ({"billing": "bill", "invoices": "bill"}, "'billing' and 'invoices' both have was='bill'"),
    ],
)
def test_a_wrong_was_is_an_error_at_import(jobs, message):
    app = App()
    with pytest.raises(ConfigError, match=message):
        for name, was in jobs.items():
            app.job(name, was=was)(lambda ctx: None)
        app.definitions()


def waiting(app):
    return [(job, each.period) for job, each in problems(app, "needs_approval")]


def test_without_was_the_months_that_were_billed_wait_for_approval_and_later_ones_run(shop, stage):
    stage(shop.code("bill")).drain()

    harness = stage(shop.code("billing"), "2026-03-11")
    harness.advance(APRIL)

    assert shop.periods("billing") == ["2026-03"]
    assert waiting(harness.app) == [("billing", month) for month in THREE_MONTHS]
    assert all('give billing was="bill"' in each.message for _, each in problems(harness.app, "needs_approval"))
    harness.app.jobs["billing"].approve("2026-01")
    harness.drain()
    assert shop.periods("billing") == ["2026-01", "2026-03"]


@pytest.mark.parametrize("decline", [False, True])
def test_adding_was_as_the_message_says_finishes_the_run_and_repeats_nothing(shop, stage, decline):
    shop.failing = {"b"}
    old = ("bill", "mail", "total")
    stage(pipeline(shop, old)).drain(wait=False)
    shop.failing = set()
    harness = stage(pipeline(shop, ("billing", "mail", "total")), "2026-03-11")
    harness.drain(wait=False)
    assert waiting(harness.app) == [("billing", "2026-02")]
    if decline:
        harness.app.jobs["billing"].cancel("2026-02")
        harness.drain(wait=False)

    harness = stage(pipeline(shop, ("billing", "mail", "total"), was=("bill", None, None)), "2026-03-12")
    harness.drain()

    done = [("bill", "a"), ("mail", "a"), ("billing", "b"), ("mail", "b"), ("total", "AB")]
    assert sorted((job, key) for job, _, key in shop.calls) == sorted(done)
    assert {job.name: job.problems for job in status(harness.app).jobs} == {"billing": [], "mail": [], "total": []}


def test_workers_that_are_deployed_first_do_not_hide_a_rename(shop, stage):
    harness = stage(shop.code("bill"))
    harness.drain()
    new = shop.code("billing")
    WorkerStore(new, harness.database, 1, isolated=False).register(["billing"], 1, "table")

    stage(new, "2026-03-11").drain()

    assert shop.periods("billing") == [] and len(waiting(new)) == 3


def test_neither_a_second_rename_nor_a_rollback_without_was_bills_a_month_again(shop, stage):
    stage(shop.code("bill")).drain()
    stage(shop.code("billing", MONTHLY), "2026-03-11").advance(APRIL)

    stage(third := shop.code("invoices"), "2026-04-02").drain()
    assert [period for _, period in waiting(third)] == [*THREE_MONTHS, "2026-03"]
    stage(first := shop.code("bill"), "2026-04-03").drain()

    assert ("bill", "2026-03") in waiting(first)
    assert sorted(period for _, period, key in shop.calls if key == "a") == [*THREE_MONTHS, "2026-03"]


def test_a_run_by_hand_of_a_month_that_the_old_name_billed_waits_too(shop, stage):
    stage(shop.code("bill")).drain()
    harness = stage(shop.code("billing", MONTHLY), "2026-03-11")

    harness.app.jobs["billing"].run()
    harness.app.jobs["billing"].backfill("2026-02-01", "2026-02-02")
    harness.drain()

    assert waiting(harness.app) == [("billing", "2026-01"), ("billing", "2026-02")]


def test_a_job_that_is_added_while_none_is_removed_asks_nothing(shop, stage, new_app):
    stage(shop.code("bill")).drain()
    stage(new_app())

    stage(shop.code("report"), "2026-03-11").drain()

    assert shop.periods("report") == THREE_MONTHS


def test_approving_all_runs_settles_that_the_job_is_another(shop, stage):
    stage(shop.code("bill", SINCE_DECEMBER | {"covers": "current_month"})).drain()
    harness = stage(shop.code("poll", {"schedule": "@hourly", "catch_up": "all"}), "2026-03-11T00:30")
    harness.advance(hours=1)
    assert len(waiting(harness.app)) == 1

    harness.app.jobs["poll"].approve()
    harness.advance(hours=2)

    assert len(shop.periods("poll")) == 3


@pytest.mark.parametrize("remedy", ["was", "rollback", "approve"])
def test_a_follower_that_is_renamed_without_was_gets_no_item_of_the_old_one_unasked(shop, stage, remedy):
    shop.failing = {"b"}
    old, new = ("bill", "mail", "total"), ("bill", "email", "total")
    stage(pipeline(shop, old)).drain(wait=False)
    shop.failing = set()
    harness = stage(pipeline(shop, new), "2026-03-11")
    harness.drain()

    ((job, problem),) = problems(harness.app, "needs_approval")
    assert job == "email" and 'give email was="mail"' in problem.message
    if remedy == "approve":
        harness.app.jobs["email"].approve()
    else:
        code = pipeline(shop, new, was=(None, "mail", None)) if remedy == "was" else pipeline(shop, old)
        harness = stage(code, "2026-03-12")
    harness.drain()

    mailed = {"was": ["email b"], "rollback": ["mail b"], "approve": ["email a", "email b"]}[remedy]
    assert [f"{job} {key}" for job, _, key in shop.calls if "mail" in job] == ["mail a", *mailed]


def test_a_follower_of_whole_runs_that_is_renamed_without_was_asks_when_its_parent_is_redone(shop, stage):
    stage(pipeline(shop, ("bill", "mail", "total"))).drain()
    harness = stage(pipeline(shop, ("bill", "mail", "sum")), "2026-03-11")

    harness.app.jobs["bill"].redo("2026-02", keys="a", followers="none")
    harness.advance(APRIL)

    assert waiting(harness.app) == [("sum", "2026-02")]
    assert [(job, period) for job, period, key in shop.calls if key == "AB"] == [
        ("total", "2026-02"),
        ("sum", "2026-03"),
    ]


@pytest.mark.parametrize("remedy", ["was", "dismiss", "cancel"])
def test_without_was_a_month_that_neither_name_has_is_a_problem(shop, stage, new_app, remedy):
    stage(shop.code("bill", MONTHLY)).advance("2026-04-01T01:55")
    harness = stage(shop.code("billing", MONTHLY), APRIL)
    harness.drain()

    ((job, problem),) = problems(harness.app, "orphaned")
    assert (job, problem.fix) == ("bill", "cronfan dismiss bill") and 'was="bill"' in problem.message
    if remedy == "was":
        harness = stage(shop.code("billing", MONTHLY, was="bill"), "2026-04-02")
    elif remedy == "dismiss":
        assert amendments.dismiss(harness.app, "bill", None) == ["orphaned"]
    else:
        repairs.cancel(harness.app, Selection("bill"))
    harness.advance("2026-05-02")

    assert problems(harness.app, "orphaned") == []
    assert shop.periods("billing") == ["2026-03", "2026-04"][remedy != "was" :]


@pytest.mark.parametrize(("catch_up", "orphaned"), [("all", 1), ("latest", 0)])
def test_a_removed_job_is_a_problem_only_once_it_misses_a_period_that_it_owes(shop, stage, new_app, catch_up, orphaned):
    stage(shop.code("bill", MONTHLY | {"catch_up": catch_up}))
    harness = stage(new_app())

    harness.advance("2026-04-01T01:55")
    assert problems(harness.app, "orphaned") == []
    harness.advance(APRIL)
    assert len(problems(harness.app, "orphaned")) == orphaned
