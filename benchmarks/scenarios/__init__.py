"""What is measured. Each scenario gives a dictionary of figures, whose names carry their units."""

from collections.abc import Callable
from dataclasses import dataclass

from ..apps.handler import BATCH, STEPS
from ..systems import PROCESSES, SYSTEMS
from . import backlog, history, idle, latency, many_jobs, million, pipeline, tenants, throughput, waiting

RABBITMQ, POSTGRES = "cronfan-rabbitmq", "cronfan-postgres"
_QUEUES = tuple(name for name, system in SYSTEMS.items() if system.items)


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    measure: Callable
    systems: tuple[str, ...]
    on_request: tuple[str, ...] = ()  # measured only when --systems names them
    threads: int | None = None
    app: str | None = None  # for cronfan, in place of its usual one
    # A long one gets (system, servers, scale) and deploys for itself; the others get (deployment, scale).
    long: bool = False


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario(
            "invoice",
            "Read the customer, add the invoice",
            throughput.invoice,
            (RABBITMQ, "loop", "dbos", "celery", POSTGRES),
            app="real_work_app",
        ),
        Scenario(
            "batch",
            f"The same, {BATCH} to a call",
            throughput.invoice_in_batches,
            (RABBITMQ, "loop", "celery", POSTGRES),
            app="real_work_app",
        ),
        Scenario(
            "steps",
            f"A handler of {STEPS} steps",
            throughput.steps,
            (RABBITMQ, "dbos"),
            (POSTGRES,),
            app="real_work_app",
        ),
        Scenario(
            "signal", "Signal to handler start, idle", waiting.signal_latency, (RABBITMQ, POSTGRES), app="real_work_app"
        ),
        Scenario(
            "latency",
            "Enqueue to handler start, idle",
            latency.idle_latency,
            (RABBITMQ, "celery", POSTGRES, "pgqueuer"),
            on_request=("dramatiq-confirms", "dramatiq", "procrastinate"),
        ),
        Scenario("end-to-end", "An empty handler, from the first enqueue", throughput.end_to_end, _QUEUES),
        Scenario(
            "drain",
            "Draining a preloaded backlog",
            throughput.drain,
            tuple(name for name in _QUEUES if name != "dramatiq-confirms"),  # confirms change only its producer
        ),
        Scenario(
            "sleep",
            f"A handler that sleeps 50 ms, on {PROCESSES} processes of {throughput.SLEEP_THREADS} threads",
            throughput.sleep,
            (RABBITMQ, POSTGRES),
            threads=throughput.SLEEP_THREADS,
        ),
        Scenario(
            "slow-after-fast",
            "Eight 2-second items after a stream of fast ones, with 8 threads to take",
            latency.slow_after_fast,
            (RABBITMQ, POSTGRES),
            threads=latency.SLOW_ITEMS // PROCESSES + 1,
        ),
        Scenario(
            "wait",
            f"An async handler that waits 200 ms, on one process with {throughput.TASKS:,} tasks",
            throughput.wait,
            (RABBITMQ, POSTGRES),
            long=True,
        ),
        Scenario(
            "million",
            "A large run against a small one, with probes for two other jobs",
            million.million,
            (RABBITMQ,),
            on_request=(POSTGRES,),
            long=True,
        ),
        Scenario(
            "million-batch",
            "The same, billing in batches",
            million.million_in_batches,
            (RABBITMQ,),
            (POSTGRES,),
            long=True,
        ),
        Scenario(
            "minutely",
            "Many jobs, due every minute",
            many_jobs.minutely,
            (POSTGRES,),
            (RABBITMQ,),
            long=True,
        ),
        Scenario("backlog", "Reading a large backlog against a small one", backlog.backlog, (POSTGRES,), long=True),
        Scenario("pipeline", "Three stages against a lone job", pipeline.stages, (RABBITMQ, POSTGRES), long=True),
        Scenario("results", "Reading many results against few", pipeline.results, (POSTGRES,), long=True),
        Scenario("groups", "A huge group and many small ones", tenants.groups, (RABBITMQ, POSTGRES), long=True),
        Scenario(
            "schedules", "Run-time schedules, due in one minute", tenants.schedules, (RABBITMQ, POSTGRES), long=True
        ),
        Scenario("history", "A long history against a short one", history.history, (POSTGRES,), long=True),
        Scenario(
            "waiting",
            "A million waiting items against one, idle",
            waiting.idle_with_waiting_items,
            (RABBITMQ,),
            (POSTGRES,),
            long=True,
        ),
        Scenario(
            "idle",
            "500 idle jobs against 5",
            idle.idle_jobs,
            (RABBITMQ, POSTGRES),
            long=True,
        ),
    )
}
USUAL = ("invoice", "batch", "steps", "signal", "latency", "end-to-end", "million-batch", "minutely", "waiting", "idle")
"""Those that run if none is named."""
