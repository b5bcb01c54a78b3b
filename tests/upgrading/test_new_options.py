"""Processes of the previous release would drop results and followers, so they never get a job that has either."""

from cronfan import App
from cronfan.admin import controls
from cronfan.store import jobs
from cronfan_tools.testing import Harness
from tests.support.setups import setups
from tests.upgrading.releases import effects, wait_for_run, wait_until_leading

CUSTOMERS = 20
OLD_SHOP = f"""
@app.job("bill")
def bill(ctx) -> int:
    work(ctx)
    return 100 + int(ctx.key)

@bill.items
def customers(scan):
    yield from (Item(key) for key in range({CUSTOMERS}))

app.job("export")(lambda ctx: work(ctx))
"""
WITH_RESULT = OLD_SHOP.replace('"bill")', '"bill", result=True)')
WITH_FOLLOWER = f"""{WITH_RESULT}
@app.job("mail", each=bill)
def mail(ctx, cents: int):
    assert cents == 100 + int(ctx.key)
    work(ctx)
"""


def waits(system, job):
    with system.app.database.read() as tx:
        stored = jobs.get(tx, job)
    assert not stored.paused
    return stored.awaits_upgrade


def let_other_work_pass(system, release, key):
    """Shows that items are being sent and claimed, so that those which are still queued have been held back."""
    release.run("enqueue", "export", "--key", key)
    system.wait_for(lambda: ("export", "", key) in effects(system))


def assert_billed_and_mailed(system, *months):
    for month in months:
        wait_for_run(system, "mail", month, "succeeded")
    expected = [(job, month, str(key)) for job in ("bill", "mail") for month in months for key in range(CUSTOMERS)]
    assert [effect for effect in effects(system) if effect[0] != "export"] == sorted(expected)


@setups("sqlite")
def test_a_job_with_new_options_waits_for_the_old_worker_and_the_old_leader(releases, setup):
    system, old, new = releases(setup, OLD_SHOP, WITH_FOLLOWER)
    old_scheduler, old_worker = old.start_scheduler(), old.start_worker()
    new.run("migrate")
    new_scheduler = new.start_scheduler()
    new.start_worker()

    new.run("run", "bill", "--period", "january")
    let_other_work_pass(system, new, "beside both")
    assert waits(system, "bill") and waits(system, "mail")
    assert old_worker.stop() == 0
    let_other_work_pass(system, new, "beside the leader")
    assert waits(system, "bill") and {job for job, _, _ in effects(system)} == {"export"}

    assert old_scheduler.stop() == 0
    wait_until_leading(system, new_scheduler)
    assert_billed_and_mailed(system, "january")
    assert not waits(system, "bill")


@setups(also=["sqlite", "postgres+rabbitmq", "mysql"])
def test_a_new_worker_s_options_count_before_any_new_scheduler_has_started(releases, setup):
    system, old, new = releases(setup, OLD_SHOP, WITH_RESULT)
    old_scheduler, old_worker = old.start_scheduler(), old.start_worker()
    new.run("migrate")
    new.start_worker()

    old.run("run", "bill", "--period", "january")
    let_other_work_pass(system, old, "beside both")
    assert waits(system, "bill")

    new_scheduler = new.start_scheduler()
    assert (old_scheduler.stop(), old_worker.stop()) == (0, 0)
    wait_until_leading(system, new_scheduler)
    wait_for_run(system, "bill", "january", "succeeded")
    results = system.sql("SELECT result FROM cronfan_items WHERE job = 'bill' ORDER BY id")
    assert results == [(str(100 + key),) for key in range(CUSTOMERS)]


@setups()
def test_old_processes_that_come_back_get_no_item_before_they_are_noticed(releases, setup):
    system, old, new = releases(setup, OLD_SHOP, WITH_FOLLOWER)
    new.run("migrate")
    new_scheduler = new.start_scheduler()
    new.run("run", "bill", "--period", "january")
    system.wait_for(lambda: system.count("bill", "queued") == CUSTOMERS)
    new.run("run", "bill", "--period", "february")
    assert new_scheduler.stop() == 0

    # No process of this release is there to react.
    old_scheduler, old_worker = old.start_scheduler(), old.start_worker()
    let_other_work_pass(system, old, "alone")
    assert waits(system, "bill") and old.started("bill", "january") == []

    assert (old_scheduler.stop(), old_worker.stop()) == (0, 0)
    new.start_scheduler()
    new.start_worker()
    assert_billed_and_mailed(system, "january", "february")


def test_an_operator_s_pause_is_kept_apart_from_the_one_that_keeps_old_processes_away(tmp_path):
    def deploy(*, result):
        app = App()
        app.job("bill", result=result)(lambda ctx: 7)
        return Harness(app, f"sqlite:///{tmp_path}/shop.db")

    def seen(harness):
        """Whether the job is paused for the previous release and for this one, and whether an item gets done."""
        item = harness.app.jobs["bill"].enqueue()
        harness.drain()
        with harness.database.read() as tx:
            paused = bool(tx.rows("SELECT paused FROM cronfan_jobs")[0][0]), jobs.get(tx, "bill").paused
        return *paused, harness.app.jobs["bill"].get(id=item.id).state == "done"

    with deploy(result=True) as harness:
        assert seen(harness) == (True, False, True)
        controls.pause(harness.app, "bill")
    with deploy(result=False) as harness:
        assert seen(harness) == (True, True, False)
    with deploy(result=True) as harness:
        assert seen(harness) == (True, True, False)
        controls.resume(harness.app, "bill")
        assert seen(harness) == (True, False, True)
    with deploy(result=False) as harness:
        assert seen(harness) == (False, False, True)
