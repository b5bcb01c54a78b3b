"""`status`, `runs` and a claim with 5,000,000 finished items kept, against 50,000. All are called in this process."""

import contextlib
import statistics
import time
from collections import defaultdict

import psycopg

from cronfan import App, Context, Item
from cronfan.admin import reports
from cronfan.admin.status import status
from cronfan.engine import defining, outcomes
from cronfan.store.cluster import workers
from cronfan.store.items import claims
from cronfan.store.schema import formats

from ..tally import Failed
from .throughput import scaled

_JOB = "kept"
_WORKER = 1
_REPEATS, _WARM_UPS, _BATCH = 40, 10, 100
# The finished items are in this many equal shares: one for each finished run, and one of enqueued items.
_SHARES = 20

_RUNS = """
    INSERT INTO cronfan_runs (job, period, kind, timezone, period_start, period_end, scheduled_at, state, phase,
                              fanned_out, counts, created_at, started_at, finished_at)
    SELECT %(job)s, 'day-' || n, 'label', 'UTC', day, day, day, 'succeeded', 'closed',
           true, json_build_object('done', %(share)s::bigint)::text, day, day, day
    FROM generate_series(%(runs)s::int, 1, -1) AS n, LATERAL (SELECT now() - n * interval '1 day' AS day) AS days
    RETURNING id
"""
_ITEMS = """
    INSERT INTO cronfan_items (job, run_id, key, payload, state, attempts, worker_id,
                               created_at, due_at, first_attempt_at, started_at, finished_at)
    SELECT %(job)s, %(run)s, n::text, n::text, 'done', 1, %(worker)s, now(), now(), now(), now(), now()
    FROM generate_series(1, %(share)s::int) AS n
"""
_PLAIN_INDEXES = """
    SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
    WHERE indrelid = 'cronfan_items'::regclass AND NOT indisprimary
"""


def history(system, servers, scale):
    share = scaled(50_000, scale) // _SHARES
    shares = {"short": share, "long": share * 100}
    timings = defaultdict(list)
    with contextlib.ExitStack() as stack:
        apps = {length: stack.enter_context(_app_with_history(servers.postgres, n)) for length, n in shares.items()}
        # In turns, so that both meet the same noise.
        for repeat in range(_REPEATS):
            for length, app in apps.items():
                for action, seconds in _time_each(app, token=repeat + 1).items():
                    timings[f"{length} {action} ms"].append(seconds * 1000)
    figures = {name: statistics.median(times[_WARM_UPS:]) for name, times in timings.items()}
    return figures | {f"{length} items kept": n * _SHARES for length, n in shares.items()}


def _time_each(app, token):
    began = time.perf_counter()
    status(app)
    after_status = time.perf_counter()
    reports.runs(app, _JOB)
    after_runs = time.perf_counter()
    with app.database.write_once() as tx:
        claimed = claims.claim(tx, claims.Request(_JOB, _WORKER, token, _BATCH)).items
    after_claim = time.perf_counter()
    if len(claimed) != _BATCH:
        raise Failed(f"A claim got {len(claimed)} items, not {_BATCH}.")
    with app.database.write_once() as tx:
        outcomes.complete(tx, _JOB, [outcomes.Completion(item.id, token) for item in claimed])
    return {"status": after_status - began, "runs": after_runs - after_status, "claim": after_claim - after_runs}


def _never_called(ctx: Context, number: int) -> None:
    pass


@contextlib.contextmanager
def _app_with_history(postgres, share):
    """One job with finished items, a run that is under way, and a worker to claim for."""
    url = postgres.create_database()
    app = App(database_url=url)
    job = app.job(_JOB)(_never_called)
    try:
        formats.migrate(app.database)
        with psycopg.connect(url, autocommit=True) as connection:
            _load_finished(connection, share)
            with app.database.write() as tx:
                defining.define(tx, app.definitions(), app.revisions)
                workers.register(tx, workers.Worker(_WORKER, "bench", [_JOB], 1, False, "outbox", 15, tx.now, tx.now))
            # After ANALYZE: when a new run arrives, the planner's statistics show nothing queued.
            job.enqueue_many([Item(f"new-{number}", number) for number in range(_REPEATS * _BATCH)])
            run = job.run(period="today").id
            connection.execute("UPDATE cronfan_runs SET state = 'running', fanned_out = true WHERE id = %s", [run])
            connection.execute("UPDATE cronfan_items SET run_id = %s WHERE job = %s AND state = 'queued'", [run, _JOB])
        yield app
    finally:
        app.database.close()
        postgres.drop_database(url)


def _load_finished(connection, share):
    # Building an index afterwards is several times quicker than growing it.
    indexes = connection.execute(_PLAIN_INDEXES).fetchall()
    for name, _ in indexes:
        connection.execute(f"DROP INDEX {name}")
    values = {"job": _JOB, "share": share, "runs": _SHARES - 1, "worker": _WORKER}
    for run in [0, *(run for (run,) in connection.execute(_RUNS, values))]:
        connection.execute(_ITEMS, values | {"run": run})
    connection.execute("SET maintenance_work_mem = '512MB'")
    for _, definition in indexes:
        connection.execute(definition)
    connection.execute("VACUUM ANALYZE")
    connection.execute("CHECKPOINT")
