"""Shared limits, outages, groups and changes, with three real workers on each transport."""

import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
from sqlalchemy.orm import Session

from cronfan import Item
from tests.faults.ledger import enqueue
from tests.support.setups import setups

BOTH_TRANSPORTS = ["postgres", "postgres+rabbitmq"]
CALL = """
from urllib.request import urlopen

def call(ctx):
    urlopen(f"{url}/{{ctx.job}}/{{ctx.key}}").close()
"""


class Provider(ThreadingHTTPServer):
    """A stand-in for another company's API, which notes when each call arrives."""

    request_queue_size = 128

    def __init__(self):
        self.calls, self.down = [], False
        super().__init__(("127.0.0.1", 0), _Answer)
        self.code = CALL.format(url=f"http://127.0.0.1:{self.server_port}")


class _Answer(BaseHTTPRequestHandler):
    def do_GET(self):
        down = self.server.down
        self.server.calls.append((time.monotonic(), *self.path.split("/")[1:], down))
        self.send_response(503 if down else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def provider():
    with Provider() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def start(system):
    system.start("scheduler")
    workers = [system.start("worker") for _ in range(3)]
    system.wait_for_workers(3)
    return workers


def replace_one(system, workers):
    workers.pop(0).kill()
    workers.append(system.start("worker"))


@pytest.mark.long
@pytest.mark.parametrize("setup", BOTH_TRANSPORTS)
@pytest.mark.timed
def test_two_jobs_share_a_rate_without_a_burst_and_an_urgent_item_goes_next(deploy, provider, setup):
    code = """
psp = app.limit("psp", rate="20/s")
for name, priority in [("charge", 0), ("payout", 0), ("refund", 10)]:
    app.job(name, limit=psp, priority=priority)(call)
"""
    system, jobs = deploy(setup, provider.code + code)
    for name in ("charge", "payout"):
        jobs[name].pause()
        enqueue(jobs[name], range(25_000))
    start(system)
    jobs["refund"].wait(id=jobs["refund"].enqueue().id, timeout=60)
    jobs["charge"].resume(), jobs["payout"].resume()
    system.wait_for(lambda: len(provider.calls) > 200, every=0.5)

    overtaken = []
    for key in range(10):
        jobs["refund"].enqueue(key=key)
        before = len(provider.calls)
        jobs["refund"].wait(key, timeout=10)
        overtaken.append([call[1] for call in provider.calls[before:]].index("refund"))
    system.wait_for(lambda: len(provider.calls) > 500, every=0.5)

    calls = sorted(provider.calls[100:500])
    times, shares = [call[0] for call in calls], Counter(call[1] for call in calls)
    busiest = max(bisect_left(times, moment + 1) - place for place, moment in enumerate(times))
    reached = (len(times) - 1) / (times[-1] - times[0])
    print(f"Measured: {reached:.1f} calls/s, {busiest} in the busiest second, {shares}, {overtaken} before a refund")
    assert reached >= 18 and busiest <= 21 and max(overtaken) <= 2
    assert abs(shares["charge"] - shares["payout"]) <= 40


@pytest.mark.parametrize(
    ("setup", "count", "seconds"),
    [
        ("postgres+rabbitmq", 300, 4),
        *(pytest.param(each, 10_000, 30, marks=pytest.mark.long) for each in BOTH_TRANSPORTS),
    ],
)
def test_an_outage_kills_no_item_and_only_probes_call(deploy, provider, setup, count, seconds):
    code = 'app.job("charge", outage=OSError, retry=Retry(attempts=1))(call)'
    system, jobs = deploy(setup, provider.code + code)
    start(system)
    enqueue(jobs["charge"], range(count // 10))
    system.wait_for(lambda: len(provider.calls) > count // 20, every=0.005)
    provider.down = True
    enqueue(jobs["charge"], range(count))

    system.wait_for_problems("charge: held")
    held_at = time.monotonic()
    (problem,) = system.json("status")["jobs"][0]["problems"]
    assert "503" in problem["message"] and problem["fix"] == "cronfan resume charge"
    system.wait_for(lambda: time.monotonic() > held_at + seconds)
    provider.down, back_at = False, time.monotonic()
    system.wait_for_count("charge", "done", count, 200)

    # Calls that were under way when the hold began have ended within half a second, and probes double their pauses.
    probes = [call for call in provider.calls if call[3] and call[0] > held_at + 0.5]
    resumed = min(call[0] for call in provider.calls if call[0] > back_at and not call[3]) - back_at
    print(
        f"Measured: {sum(call[3] for call in provider.calls)} failed, {len(probes)} probes, {resumed:.1f} s to resume"
    )
    assert 0 < len(probes) == len({call[2] for call in probes}) <= 5 and resumed < 60
    assert system.sql("SELECT max(attempts) FROM cronfan_items") == [(1,)]
    system.wait_for_problems()


@setups("postgres", also=BOTH_TRANSPORTS)
def test_one_tenants_dead_host_holds_nobody_and_its_items_die(deploy, setup):
    code = """
@app.job("hook", outage=ConnectionError, per_group=2, retry=Retry(attempts=1))
def hook(ctx):
    if ctx.group == "gone":
        raise ConnectionError("no route to host")
"""
    system, jobs = deploy(setup, code)
    start(system)
    hook = jobs["hook"]
    hook.enqueue_many([Item(f"gone-{number}", group="gone") for number in range(10)])

    def others_go_on_until_these_are_dead():
        assert hook.wait(id=hook.enqueue(group="fine").id, timeout=20).state == "done"
        assert system.sql("SELECT count(*) FROM cronfan_holds WHERE held") == [(0,)]
        return system.count("hook", "dead") == 10

    system.wait_for(others_go_on_until_these_are_dead)


GROUPED = """
def work(ctx, number):
    note("start", job=ctx.job, group=ctx.group, number=number)
    time.sleep(0.01)
    if number % 7 == 3 and ctx.attempt == 1:
        raise ValueError("once")
    if (ctx.job, ctx.group, number) == ("ordered", "0", 5) and not flag("mended"):
        raise Reject("bad")
    row = {"job": ctx.job, "group": ctx.group, "number": number}
    ctx.session.execute(text("INSERT INTO applied (job, tenant, number) VALUES (:job, :group, :number)"), row)

quickly = Retry(attempts=5, delay=0.05)
app.job("ordered", ordered=True, retry=quickly)(work)
app.job("paired", per_group=2, retry=quickly)(work)
"""


@pytest.mark.long
@setups("postgres+rabbitmq", also=BOTH_TRANSPORTS)
def test_order_and_per_group_hold_through_kills_a_purge_a_dead_item_and_a_bulk_retry(deploy, vhost_of, setup):
    system, jobs = deploy(setup, GROUPED, lease_seconds=4)
    system.sql("CREATE TABLE applied (id serial, job text, tenant text, number integer)")
    workers, tenants, length = start(system), range(6), 40
    for job in jobs.values():
        job.enqueue_many([Item(f"{tenant}-{n}", n, group=tenant) for n in range(length) for tenant in tenants])
    most = Counter()

    def has_done(count):
        query = "SELECT job, count(*) FROM cronfan_items WHERE state = 'running' GROUP BY job, item_group"
        for job, running in system.sql(query):
            most[job] = max(most[job], running)
        return system.sql("SELECT count(*) FROM applied")[0][0] >= count

    for count in (60, 150):
        system.wait_for(lambda count=count: has_done(count), every=0.01)
        replace_one(system, workers)
    if "+" in setup:
        system.wait_for(lambda: has_done(250), every=0.01)
        for worker in workers:
            worker.kill()
        vhost_of(system, setup).purge("cronfan.job.ordered")
        for _ in range(3):
            system.start("worker")
    system.wait_for(lambda: has_done(2 * 6 * length - 35), 120, every=0.01)
    system.wait_for_problems("ordered: blocked_group", "ordered: dead_items")

    assert system.json("cancel", "ordered", "--group", "0")["items"] == 35
    system.set_flag("mended")
    assert system.json("retry", "ordered", "--group", "0", "--state", "cancelled")["items"] == 35
    system.wait_for(lambda: has_done(2 * 6 * length), every=0.01)

    applied = defaultdict(list)
    for job, tenant, number in system.sql("SELECT job, tenant, number FROM applied ORDER BY id"):
        applied[job].append((tenant, number))
    expected = [(str(tenant), number) for tenant in tenants for number in range(length)]
    assert sorted(applied["ordered"], key=lambda row: row[0]) == sorted(applied["paired"]) == expected
    assert most == {"ordered": 1, "paired": 2}
    system.wait_for(lambda: system.sql("SELECT count(*) FROM cronfan_group_items") == [(0,)])


@pytest.mark.long
@pytest.mark.parametrize("setup", BOTH_TRANSPORTS)
def test_a_transaction_that_stays_open_for_a_minute_delays_no_worker(deploy, setup):
    code = 'app.job("sync", ordered=True)(lambda ctx: None)\napp.job("export", per_group=1)(lambda ctx: None)'
    system, jobs = deploy(setup, code)
    start(system)
    sync, export, slowest = jobs["sync"], jobs["export"], 0
    export.wait(id=export.enqueue(key="order", group="acme").id, timeout=60)

    with Session(system.app_engine()) as session:
        late = sync.enqueue(group="acme", session=session)
        export.enqueue(key="order", again=True, session=session)
        until = time.monotonic() + 60
        while (began := time.monotonic()) < until:
            sync.wait(id=sync.enqueue(group="acme").id, timeout=5)
            export.enqueue(key="order", again=True)
            export.wait("order", timeout=5)
            slowest = max(slowest, time.monotonic() - began)
        session.commit()

    print(f"Measured: the slowest two items took {slowest:.2f} s")
    assert sync.wait(id=late.id, timeout=5).state == "done"


@setups("postgres", also=BOTH_TRANSPORTS)
def test_under_racing_changes_and_kills_the_last_payload_is_handled_last_and_alone(deploy, setup):
    code = """
@app.job("export")
def export(ctx, version):
    note("start", key=ctx.key, version=version, idempotency_key=ctx.idempotency_key)
    time.sleep(0.02)
    note("end", key=ctx.key)
"""
    system, jobs = deploy(setup, code, lease_seconds=4)
    system.sql("CREATE TABLE orders AS SELECT generate_series(0, 7) AS id, 0 AS version")
    workers, export, engine, stop = start(system), jobs["export"], system.app_engine(), threading.Event()

    def edit(first):
        for step in range(first, 10**6):
            with engine.begin() as connection:
                update = f"UPDATE orders SET version = version + 1 WHERE id = {step % 8} RETURNING version"
                export.enqueue(
                    connection.exec_driver_sql(update).scalar(), key=step % 8, again=True, session=connection
                )
            if stop.wait(0.02):
                return

    killed_at = {}
    with ThreadPoolExecutor(4) as pool:
        editors = [pool.submit(edit, first) for first in range(4)]
        try:
            for calls in (40, 100):
                system.wait_for(lambda calls=calls: len(system.notes("start")) >= calls)
                pids = [child.pid for child in workers[0].children()]
                replace_one(system, workers)
                killed_at |= dict.fromkeys(pids, time.monotonic())
            system.wait_for(lambda: len(system.notes("start")) >= 150)
        finally:
            stop.set()
    assert [editor.exception() for editor in editors] == [None] * 4

    for key, version in system.sql("SELECT id, version FROM orders"):
        assert export.wait(key, timeout=60).payload == version
        notes = sorted((note for note in system.notes() if note["key"] == str(key)), key=lambda note: note["time"])
        versions = [note["version"] for note in notes if note["event"] == "start"]
        assert versions == sorted(versions) and versions[-1] == version
        for note, following in pairwise(notes):
            if note["event"] == following["event"] == "start":
                assert killed_at[note["pid"]] < following["time"]
    payloads = {(note["idempotency_key"], note["key"], note["version"]) for note in system.notes("start")}
    assert len(payloads) == len({each[0] for each in payloads})
