"""Items that wait for a signal: how soon one starts, and what a million cost while nothing happens."""

import time

from ..deployment import Deployment
from ..tally import Failed
from ..usage import wait_until_quiet
from .idle import count_statements, statements
from .latency import Probes
from .throughput import scaled

_TABLES_OF_AN_ITEM = ("cronfan_outbox", "cronfan_waits", "cronfan_checkpoints")
_COLUMNS = "SELECT column_name FROM information_schema.columns WHERE table_name = %s"
_ROWS_READ = """
    SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_user_tables
    WHERE relname = 'cronfan_items' OR relname = ANY (%s)
"""
# A server process reports what it has read at most this long afterwards.
_REPORTED_SECONDS = 11


def signal_latency(deployment, scale):
    """Signals and enqueues take turns."""
    deployment.warm_up("append")
    numbers = _start_waiting(deployment, scaled(60, scale, at_least=20))
    signals, enqueues = Probes(deployment, 0.04, "paid", request="signal"), Probes(deployment, 0.04)
    for number in numbers:
        signals.send(number)
        enqueues.send()
    return {"signal p50 ms": signals.figures()["p50 ms"], "enqueue p50 ms": enqueues.figures()["p50 ms"]}


def idle_with_waiting_items(system, servers, scale):
    count, seconds = scaled(1_000_000, scale), max(30 * scale, 5)
    deployment = Deployment(system, servers, app="real_work_app", count_statements=True)
    with deployment, deployment.connect() as connection:
        count_statements(connection)
        deployment.warm_up("append")
        _start_waiting(deployment, 1)
        one = _watch(connection, seconds)
        _copy_the_waiting_item(connection, count - 1)
        many = _watch(connection, seconds)
        deployment.check_processes()
    figures = {f"{size} {name}": value for size, each in [("one", one), ("all", many)] for name, value in each.items()}
    return figures | {"waiting": count}


def _start_waiting(deployment, count):
    deployment.enqueue("paid", numbers := deployment.numbers(count))
    deadline = time.monotonic() + 60
    query = "SELECT count(*) FROM cronfan_items WHERE job = 'paid' AND state = 'queued' AND due_at > now()"
    with deployment.connect() as connection:
        while connection.execute(query).fetchone()[0] < count:
            if time.monotonic() > deadline:
                raise Failed("The items did not reach their wait.")
            time.sleep(0.1)
    wait_until_quiet()
    return numbers


def _copy_the_waiting_item(connection, copies):
    """In SQL, which takes a fraction of the time that calling a handler for each would."""
    (original,) = connection.execute("SELECT max(id) FROM cronfan_items").fetchone()
    with connection.transaction():
        for table in ("cronfan_items", *_TABLES_OF_AN_ITEM):
            own = "id" if table == "cronfan_items" else "item_id"
            names = [name for (name,) in connection.execute(_COLUMNS, [table]) if name not in ("id", own)]
            values = ["'copy ' || n" if name == "key" else name for name in names]
            connection.execute(
                f"INSERT INTO {table} ({own}, {', '.join(names)}) SELECT {own} + n, {', '.join(values)}"
                f" FROM {table}, generate_series(1, {copies}) AS n WHERE {own} = {original}"
            )
    connection.execute("VACUUM ANALYZE")


def _watch(connection, seconds):
    def counters():
        (rows,) = connection.execute(_ROWS_READ, [list(_TABLES_OF_AN_ITEM)]).fetchone()
        return {"statements/s": statements(connection), "rows read/s": rows}

    time.sleep(_REPORTED_SECONDS)
    before = counters()
    time.sleep(seconds)
    return {name: (value - before[name]) / seconds for name, value in counters().items()}
