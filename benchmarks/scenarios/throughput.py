"""Items a second."""

import time
from dataclasses import replace

from ..apps import billing
from ..apps.handler import SLEEP_SECONDS, WAIT_SECONDS
from ..deployment import Deployment
from ..systems import PROCESSES
from ..tally import Failed
from ..usage import wait_until_quiet

SLEEP_THREADS = 32
TASKS = 1000


def scaled(count, scale, at_least=100):
    return max(round(count * scale), at_least)


def end_to_end(deployment, scale):
    return _first_enqueue_to_last_item(deployment, "append", scaled(deployment.system.items, scale))


def drain(deployment, scale):
    deployment.stop_workers()
    numbers = deployment.numbers(scaled(deployment.system.backlog, scale))
    deployment.produce("preload", "append", numbers.start, numbers.stop)
    wait_until_quiet()
    deployment.start_workers()
    lines = deployment.tally("append").wait_for(numbers)
    # Start-up is left out: the first tenth, or more if the second process joined later, but never over half.
    joined = next((index for index, line in enumerate(lines) if line.pid != lines[0].pid), len(lines))
    warm = min(max(joined, len(lines) // 10), len(lines) // 2)
    return _rate(len(lines) - warm - 1, lines[-1].time - lines[warm].time) | {"preloaded": len(lines)}


def invoice(deployment, scale):
    return _bill(deployment, "invoice", scaled(deployment.system.invoices, scale))


def invoice_in_batches(deployment, scale):
    return _bill(deployment, "invoice-batch", scaled(100_000, scale))


def steps(deployment, scale):
    return _first_enqueue_to_last_item(deployment, "steps", scaled(deployment.system.invoices // 2, scale))


def create_billing_tables(deployment):
    engine = billing.engine_for(deployment.database_url)
    billing.Base.metadata.create_all(engine)
    engine.dispose()
    with deployment.connect() as connection:
        rows = "SELECT n, 'Customer ' || n, 100 + mod(n, 900) FROM generate_series(0, %s - 1) AS n"
        connection.execute(f"INSERT INTO bench_customers {rows} ON CONFLICT DO NOTHING", [billing.CUSTOMERS])
        connection.execute("ANALYZE bench_customers")


def wait(system, servers, scale):
    system = replace(system, workers=(f"cronfan worker --processes 1 --tasks {TASKS}",))
    with Deployment(system, servers, app="real_work_app") as deployment:
        deployment.warm_up("wait", processes=1)
        deployment.enqueue("wait", numbers := deployment.numbers(scaled(40_000, scale)))
        lines = deployment.tally("wait").wait_for(numbers)
    first_start = lines[0].time - WAIT_SECONDS
    return _rate(len(lines), lines[-1].time - first_start) | {"ideal items/s": TASKS / WAIT_SECONDS}


def sleep(deployment, scale):
    deployment.warm_up("sleep")
    numbers = deployment.numbers(scaled(5_120, scale))
    deployment.enqueue("sleep", numbers)
    lines = deployment.tally("sleep").wait_for(numbers)
    first_start = lines[0].time - SLEEP_SECONDS
    ideal = PROCESSES * SLEEP_THREADS / SLEEP_SECONDS
    return _rate(len(lines), lines[-1].time - first_start) | {"ideal items/s": ideal}


def _bill(deployment, job, count):
    create_billing_tables(deployment)
    figures = _first_enqueue_to_last_item(deployment, job, count)
    _check_rows(deployment, count)
    return figures


def _first_enqueue_to_last_item(deployment, job, count):
    deployment.warm_up(job, most=count // 10)
    numbers, before = deployment.numbers(count), deployment.cpu_seconds()
    began = deployment.enqueue(job, numbers)
    seconds = deployment.tally(job).wait_for(numbers)[-1].time - began
    used = {role: (total - before[role]) / count * 1e6 for role, total in deployment.cpu_seconds().items()}
    used["all"] = sum(used.values())
    return _rate(count, seconds) | {f"{role} CPU µs/item": value for role, value in used.items()}


def _rate(items, seconds):
    return {"items/s": items / seconds, "items": items, "seconds": seconds}


def _check_rows(deployment, count):
    first = deployment.numbers(0).start - count
    deadline = time.monotonic() + 10  # cronfan commits just after the handler has written its line
    with deployment.connect() as connection:
        query = "SELECT count(*), count(DISTINCT number) FROM bench_invoices WHERE number >= %s"
        while (found := connection.execute(query, [first]).fetchone()) != (count, count):
            if time.monotonic() > deadline:
                raise Failed(f"Expected {count:,} rows, found {found[0]:,}, of which {found[1]:,} differ.")
            time.sleep(0.05)
