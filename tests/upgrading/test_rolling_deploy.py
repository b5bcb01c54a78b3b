"""A database, a backlog and a jobs module of the previous release carry on under this one, beside its processes."""

from cronfan.store import schema
from tests.faults.vhost import Vhost
from tests.support.setups import setups
from tests.upgrading.releases import effects, once_each, wait_for_run, wait_until_leading

CUSTOMERS = 60
SHOP = f"""
@app.job("bill")
def bill(ctx):
    if ctx.key == "7" and not flag("mended"):
        raise Reject("no address")
    work(ctx, until=ctx.period.key if int(ctx.key) >= 20 else None)

@bill.items
def customers(scan):
    yield from (Item(key) for key in range({CUSTOMERS}))

@bill.on_finish
def report(ctx, run):
    note("finished", period=run.period, state=run.state)

@app.job("statements", after="bill")
def statements(ctx):
    work(ctx)

@app.job("export", concurrency=3, rate="200/s")
def export(ctx, order: dict[str, int]):
    assert order == {{"order": int(ctx.key)}}
    work(ctx)

@export.items
def orders(scan):
    yield from (Item(key, {{"order": key}}) for key in range({CUSTOMERS}))
"""


@setups("sqlite")
def test_work_of_the_previous_release_is_done_once_through_a_rolling_deploy(releases, setup, shared_server):
    system, old, new = releases(setup, SHOP)

    # Before the deploy, a run is half done with a dead item and two running ones, and another has found no worker.
    old_scheduler, old_worker = old.start_scheduler(), old.start_worker("--jobs", "bill,bill:on_finish,statements")
    old.run("run", "bill", "--period", "january")
    old.run("run", "export", "--period", "january")
    system.wait_for(lambda: system.count("bill", "dead") == 1 and system.count("export", "queued") == CUSTOMERS)
    system.wait_for(lambda: sum(int(key) >= 20 for key in old.started("bill", "january")) == 2)
    if url := system.settings["broker_url"]:
        Vhost(shared_server("rabbitmq"), url).wait_for_depth("cronfan.job.export", CUSTOMERS)

    assert new.run("migrate") == f"Migrated to revision {schema.REVISION}.\n"
    new.start_worker()
    system.set_flag("january")
    wait_for_run(system, "bill", "january", "failed")
    wait_for_run(system, "export", "january", "succeeded")

    # The previous release's commands work on the new tables, and its scheduler still leads.
    system.set_flag("mended")
    assert old.json("retry", "bill")["items"] == 1
    assert old.json("enqueue", "export", '{"order": 100}', "--key", "100")["created"]
    wait_for_run(system, "statements", "january", "succeeded")
    status = old.json("status")
    assert status["leader"]["name"].endswith(f":{old_scheduler.pid}") and len(status["workers"]) == 2

    # The old worker shares a run with the new one, under the new scheduler.
    new_scheduler = new.start_scheduler()
    assert old_scheduler.stop() == 0
    wait_until_leading(system, new_scheduler)
    new.run("run", "bill", "--period", "february")
    system.wait_for(lambda: old.started("bill", "february") and new.started("bill", "february"))
    system.set_flag("february")
    wait_for_run(system, "statements", "february", "succeeded")
    system.wait_for(lambda: len(system.notes("finished")) == 3 and system.count("export", "done") == CUSTOMERS + 1)
    assert old_worker.stop() == 0

    expected = once_each("export", "january", range(CUSTOMERS)) + once_each("export", "", [100])
    for month in ("january", "february"):
        expected += once_each("bill", month, range(CUSTOMERS)) + once_each("statements", month, [month])
    assert effects(system) == sorted(expected)
    assert len(system.notes("start")) == len(expected)
    finished = sorted((note["period"], note["state"]) for note in system.notes("finished"))
    assert finished == [("february", "succeeded"), ("january", "failed"), ("january", "succeeded")]


@setups()
def test_the_previous_release_starts_again_on_the_new_tables_and_can_take_over(releases, setup):
    system, old, new = releases(setup, SHOP)
    system.set_flag("mended")
    system.set_flag("january")
    new.run("migrate")
    new_scheduler = new.start_scheduler()
    new.run("run", "bill", "--period", "january")
    new.run("run", "export", "--period", "january")
    system.wait_for(lambda: system.count("bill", "queued") == system.count("export", "queued") == CUSTOMERS)

    assert "up to date" in old.run("migrate")
    assert old.json("cancel", "bill", "--key", "5")["items"] == 1
    assert old.json("cancel", "export", "--period", "january")["items"] == CUSTOMERS
    wait_for_run(system, "export", "january", "cancelled")
    assert old.json("retry", "export", "--period", "january", "--state", "cancelled")["items"] == CUSTOMERS
    old_scheduler = old.start_scheduler()
    assert new_scheduler.stop() == 0
    wait_until_leading(system, old_scheduler)
    old.start_worker()
    wait_for_run(system, "statements", "january", "succeeded")
    wait_for_run(system, "export", "january", "succeeded")

    billed = once_each("bill", "january", set(range(CUSTOMERS)) - {5})
    assert effects(system) == sorted(
        [*billed, *once_each("export", "january", range(CUSTOMERS)), ("statements", "january", "january")]
    )
