"""Work that each released format has left half done is finished once, and its processes are shut out."""

import signal

import pytest

from cronfan.store.schema import formats, tables
from tests.faults.vhost import Vhost
from tests.upgrading.releases import effects, once_each, wait_for_run

CUSTOMERS = 30
SHOP = f"""
@app.job("bill")
def bill(ctx):
    if ctx.key == "7" and not flag("mended"):
        raise Reject("no address")
    work(ctx, until="go on" if int(ctx.key) >= 20 else None)

@app.job("export", concurrency=3, rate="200/s")
def export(ctx):
    work(ctx)

for job in bill, export:
    job.items(lambda scan: [Item(key) for key in range({CUSTOMERS})])

app.job("statements", after="bill")(lambda ctx: work(ctx))
app.job("audit")(lambda ctx: work(ctx))
"""
# Format 2 stored each of these as paused, and fenced.
WITH_FORMAT_2_OPTIONS = """
app.job("mail", each=bill)(lambda ctx: work(ctx))
app.job("summary", after=["bill", "mail"])(lambda ctx: work(ctx))
app.job("sync", per_group=1)(lambda ctx: work(ctx))
"""
_USUAL = [(1, "sqlite"), (2, "postgres+rabbitmq")]
UPGRADES = [
    pytest.param(number, setup, marks=pytest.mark.ci if (number, setup) in _USUAL else pytest.mark.long)
    for number in (1, 2)
    for setup in ("sqlite", "postgres+rabbitmq", "mysql+rabbitmq", "mariadb")
]


def everything_stored(system):
    names = [*tables.metadata.tables, formats.VERSION_TABLE, "effects"]
    return {name: sorted(map(repr, system.sql(f"SELECT * FROM {name}"))) for name in names}


@pytest.mark.parametrize(("format_number", "setup"), UPGRADES)
def test_an_upgrade_shuts_out_the_old_release_and_finishes_its_work(releases, shared_server, format_number, setup):
    system, old, new = releases(setup, SHOP + WITH_FORMAT_2_OPTIONS * (format_number == 2), format_number)
    leader = old.start_scheduler()
    system.wait_for(lambda: "Elected leader" in leader.log)
    standby, worker = old.start_scheduler(), old.start("worker", "--threads", "2", "--jobs", "bill")
    old.run("pause", "audit")
    old.run_python("app.jobs['audit'].enqueue(key=0)")
    if format_number == 2:
        old.run_python("app.jobs['sync'].enqueue_many([Item(key, group='acme') for key in range(3)])")
    for job in "bill", "export":
        old.run("run", job, "--period", "january")
    system.wait_for(lambda: system.count("bill", "dead") == 1 and system.count("export", "queued") == CUSTOMERS)
    system.wait_for(lambda: sum(int(key) >= 20 for key in old.started("bill", "january")) == 2)
    if url := system.settings["broker_url"]:
        Vhost(shared_server("rabbitmq"), url).wait_for_depth("cronfan.job.export", CUSTOMERS)

    refused = system.command("migrate", app=None)
    assert refused.returncode == 1 and f":{leader.pid}, the worker " in refused.stderr
    assert formats.stored(system.app.database) == format_number

    # On SQLite, a process that froze while it wrote would keep everyone else from writing.
    with system.app.database.write():
        for service in standby, worker:
            service.signal_group(signal.SIGSTOP)
    assert leader.stop() == 0
    system.wait_for(lambda: system.command("migrate", app=None).stdout == "Migrated to format 3.\n", every=1)
    assert system.count("bill", "running") >= 2

    migrated = everything_stored(system)
    system.set_flag("go on")
    for service in standby, worker:
        service.signal_group(signal.SIGCONT)
    for late in [old.start(command) for command in ("worker", "scheduler", "migrate")]:
        assert late.process.wait(60) != 0 and "#3" in late.log
    system.wait_for(lambda: "cronfan_leader" in standby.log and "cronfan_workers" in worker.log)
    assert everything_stored(system) == migrated

    old.run_python("export.enqueue(key='late')")
    system.set_flag("mended")
    new.start_scheduler()
    new.start("worker", "--threads", "2")
    new.run("retry", "bill")
    expected = once_each("statements", "january", ["january"]) + once_each("export", "", ["late"])
    expected += once_each("bill", "january", range(CUSTOMERS)) + once_each("export", "january", range(CUSTOMERS))
    if format_number == 2:
        expected += once_each("mail", "january", range(CUSTOMERS)) + once_each("sync", "", range(3))
        expected += once_each("summary", "january", ["january"])
    for job in {job for job, period, _ in expected if period}:
        wait_for_run(system, job, "january", "succeeded")
    system.wait_for(lambda: len(effects(system)) >= len(expected))
    assert effects(system) == sorted(expected)
    assert [job.name for job in system.status().jobs if job.paused] == ["audit"]
    assert system.count("audit", "queued") == 1


@pytest.mark.ci
def test_services_stop_at_their_next_heartbeat_once_a_later_release_has_migrated(new_system):
    system = new_system("sqlite")
    system.deploy("app.job('export')(lambda ctx: None)")
    services = [system.start(command) for command in ("scheduler", "scheduler", "worker")]
    system.wait_for_workers(1)
    system.wait_for(lambda: all("started (" in service.log for service in services))

    system.sql(f"UPDATE cronfan_version SET version_num = '#{formats.FORMAT + 1}'")

    for service in [*services, system.start("migrate"), system.start("worker")]:
        assert service.process.wait(60) == 1 and "upgrade cronfan" in service.log
