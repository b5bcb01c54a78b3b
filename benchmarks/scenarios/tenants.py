"""One huge group beside many small ones, and many run-time schedules that fall due together."""

import statistics
import time

from cronfan import App
from cronfan.runtime.processes import new_id
from cronfan_worker.process.worker_store import WorkerStore

from ..deployment import Deployment
from ..tally import Failed
from ..usage import wait_until_quiet
from .idle import count_statements, statements
from .throughput import scaled

_APP = "tenants_app"
_ZONES, _PROBES, _CLAIMS = 50, 20, 40
_COPIES = """
    INSERT INTO cronfan_schedules
        (job, name, timetable, catch_up, payload, plan_cursor, next_at)
    SELECT job, n::text, timetable, catch_up, n::text, plan_cursor, next_at
    FROM generate_series(%(zones)s::int, %(count)s::int - 1) AS n
    JOIN cronfan_schedules ON name = (n %% %(zones)s)::text
"""


def groups(system, servers, scale):
    count = scaled(100_000, scale)
    with Deployment(system, servers, app=_APP) as deployment:
        deployment.warm_up("append")
        figures = {
            "many groups items/s": _rate(deployment, "singles", "grouped", count),
            "ungrouped items/s": _rate(deployment, "append", "append", count),
        }
        deployment.stop_workers()
        deployment.enqueue("ten", deployment.numbers(_CLAIMS * 40))
        figures["ten groups claim ms"] = _claim_ms(deployment)
        deployment.enqueue("one large", deployment.numbers(10 * count))
        deployment.enqueue("singles", singles := deployment.numbers(count))
        figures["many groups claim ms"] = _claim_ms(deployment)
        deployment.start_workers()
        deployment.tally("grouped").wait_for(singles[-count // 2 :])
        waits = [_wait_of_a_small_group(deployment) for _ in range(_PROBES)]
    return figures | {"small group p50 ms": statistics.median(waits), "small group longest ms": max(waits)}


def schedules(system, servers, scale):
    count = scaled(100_000, scale)
    deployment = Deployment(system, servers, app=_APP, count_statements=True)
    with deployment, deployment.connect() as connection:
        count_statements(connection)
        deployment.warm_up("append")
        due_at = (time.time() + 100) // 60 * 60
        deployment.produce("set_schedules", 10, due_at)
        figures = {"10 schedules statements/s": _idle_statements(connection)}
        deployment.produce("set_schedules", _ZONES, due_at)
        connection.execute(_COPIES, {"zones": _ZONES, "count": count})
        figures["all schedules statements/s"] = _idle_statements(connection)
        time.sleep(max(0, due_at - time.time()))
        query = "SELECT count(*), count(DISTINCT item_group), max(created_at) FROM cronfan_items WHERE job = 'report'"
        while (before_death := connection.execute(query).fetchone()[0]) < count // 10:
            time.sleep(0.1)
        deployment.kill_and_restart("scheduler")
        deployment.tally("report").wait_for(range(count))
        items, names, last_at = connection.execute(query).fetchone()
    if not items == names == count:
        raise Failed(f"{count:,} schedules gave {items:,} items, for {names:,} of them.")
    return figures | {"last item s": last_at.timestamp() - due_at, "items before the leader died": before_death}


def _rate(deployment, how, job, count):
    wait_until_quiet()
    began = deployment.enqueue(how, numbers := deployment.numbers(count))
    return count / (deployment.tally(job).wait_for(numbers)[-1].time - began)


def _claim_ms(deployment):
    """A claim of 40 by their ids, which works with and without a broker. The items are completed with no handler."""
    wait_until_quiet(at_most=60)
    app, times = App(database_url=deployment.database_url, broker_url=""), []
    job = app.job("grouped", per_group=4)(lambda ctx: None)
    store = WorkerStore(app, app.database, new_id(), isolated=False)
    store.register([job.name], 1, "table")
    admitted = "SELECT item_id FROM cronfan_group_items WHERE admitted ORDER BY item_id LIMIT 40"
    with deployment.connect() as connection:
        while len(times) < _CLAIMS:
            if ids := [item_id for (item_id,) in connection.execute(admitted)]:
                began = time.perf_counter()
                _, tasks = store.claim(job, 40, ids if deployment.system.broker else None)
                times.append((time.perf_counter() - began) * 1000)
                store.record(job.name, tasks)
    store.sign_off()
    app.database.close()
    return statistics.median(times)


def _wait_of_a_small_group(deployment):
    (number,) = numbers = deployment.numbers(1)
    began = deployment.produce("enqueue_small", number)
    return (deployment.tally("grouped").wait_for(numbers)[0].time - began) * 1000


def _idle_statements(connection, seconds=8):
    wait_until_quiet()
    before = statements(connection)
    time.sleep(seconds)
    return (statements(connection) - before) / seconds
