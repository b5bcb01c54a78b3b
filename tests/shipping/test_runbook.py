"""The procedures of docs/runbook.md, carried out with its commands on real servers."""

from collections import Counter

import pytest

from tests.servers import Postgres, RabbitMQ, find_program
from tests.shipping.programs import run

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

CUSTOMERS = 30
JOBS = f"""
@app.job("invoices", retry=Retry(attempts=1))
def invoice(ctx):
    if flag("gateway-down") and ctx.key == "7":
        raise ConnectionError("the gateway is down")
    note("charged", key=ctx.idempotency_key)
    ctx.session.execute(text("INSERT INTO invoices VALUES (:key)"), {{"key": ctx.key}})

@invoice.items
def customers(scan):
    return map(Item, range({CUSTOMERS}))
"""


def prepare(system):
    """Leave a run whose items are all queued, with their messages in the broker. Returns the scheduler."""
    system.deploy(JOBS)
    system.sql("CREATE TABLE invoices (customer text)")
    scheduler = system.start("scheduler")
    system.json("run", "invoices", "--period", "2026-08")
    system.wait_for_count("invoices", "queued", CUSTOMERS, 120)
    system.wait_for(lambda: system.sql("SELECT count(*) FROM cronfan_outbox") == [(0,)], 120)
    return scheduler


def assert_billed_once(system):
    system.wait_for(lambda: system.runs("invoices")[0].state == "succeeded", 180, 0.2)
    assert system.sql("SELECT count(*), count(DISTINCT customer) FROM invoices") == [(CUSTOMERS, CUSTOMERS)]


def test_an_outage_fails_the_probe_but_needs_no_restart(new_system, shared_server):
    with Postgres() as postgres:
        system = new_system(
            database_url=postgres.create_database(), broker_url=shared_server("rabbitmq").create_vhost()
        )
        scheduler = prepare(system)
        system.wait_for(lambda: system.command("health").returncode == 0, 120)
        postgres.kill()
        worker = system.start("worker")
        system.wait_for(lambda: "Cannot reach the database" in worker.log, 120)
        system.wait_for(lambda: system.command("health").returncode == 1, 120)
        postgres.start()
        assert_billed_once(system)
        system.wait_for(lambda: system.command("health").returncode == 0, 120)
        assert (worker.stop(), scheduler.stop()) == (0, 0)


def test_dead_items_are_found_and_retried_by_their_error(new_system):
    system = new_system("postgres+rabbitmq")
    prepare(system)
    system.set_flag("gateway-down")
    system.start("worker")
    assert system.command("run", "invoices", "--period", "2026-08", "--wait").returncode == 1
    assert [item["key"] for item in system.json("items", "invoices", "--state", "dead")] == ["7"]
    assert "Traceback" in system.command("items", "invoices", "--period", "2026-08", "--key", "7").stdout
    (system.folder / "gateway-down").unlink()
    assert system.json("retry", "invoices", "--error", "gateway", "--dry-run")["items"] == 1
    assert system.json("retry", "invoices", "--error", "gateway")["items"] == 1
    assert_billed_once(system)


def test_work_goes_on_without_a_broker_that_is_gone_for_good(new_system):
    with RabbitMQ() as broker:
        system = new_system("postgres", broker_url=broker.create_vhost())
        scheduler = prepare(system)
    scheduler.stop()
    system.start("scheduler", broker_url=None)
    system.start("worker", broker_url=None)
    assert_billed_once(system)


def test_a_restored_database_repeats_outside_effects_under_the_same_keys(new_system, tmp_path):
    system, dump = new_system("postgres+rabbitmq"), tmp_path / "backup.dump"
    url, scheduler = system.settings["database_url"], prepare(system)
    run(find_program("pg_dump"), "--format=custom", "--file", dump, url)
    worker = system.start("worker")
    assert_billed_once(system)
    assert (worker.stop(), scheduler.stop()) == (0, 0)

    run(find_program("pg_restore"), "--clean", "--single-transaction", "--dbname", url, dump)
    assert system.command("migrate").returncode == 0
    assert system.json("status")["jobs"][0]["queued"] == CUSTOMERS
    system.json("pause", "invoices")
    system.start("scheduler")
    system.start("worker")
    system.json("resume", "invoices")

    assert_billed_once(system)
    calls = Counter(note["key"] for note in system.notes("charged"))
    assert len(calls) == CUSTOMERS
    assert min(calls.values()) >= 2
