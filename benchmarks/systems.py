"""Who is measured, and with which settings."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from .peers import peer_python

PROCESSES = 2


@dataclass(frozen=True)
class System:
    name: str
    title: str
    settings: str
    app: str
    broker: bool
    items: int  # enough to keep it busy for a few seconds, end to end
    backlog: int  # the same for its workers alone
    workers: tuple[str, ...]  # commands that together give two worker processes
    invoices: int = 0  # the same for the headline handler
    environment: dict[str, str] = field(default_factory=dict, hash=False)

    @property
    def is_cronfan(self):
        return self.app == "cronfan_app"

    @property
    def python(self):
        return Path(sys.executable) if self.is_cronfan else peer_python()


_CRONFAN = (f"cronfan worker --processes {PROCESSES}",)
# The peers' pools, threads, prefetch and batch sizes are the fastest found with this handler on two cores.
_CELERY = (
    "celery -A benchmarks.apps.celery_app worker --pool solo --prefetch-multiplier 1000 --loglevel warning"
    " --without-gossip --without-mingle --without-heartbeat"
)
_DRAMATIQ = (f"dramatiq benchmarks.apps.dramatiq_app --processes {PROCESSES} --threads 1",)
_PROCRASTINATE = (
    "procrastinate --app benchmarks.apps.procrastinate_app.app --log-level warning"
    " worker --concurrency 8 --delete-jobs successful"
)

SYSTEMS = {
    system.name: system
    for system in (
        System(
            name="cronfan-rabbitmq",
            title="cronfan, PostgreSQL + RabbitMQ",
            settings="defaults; one scheduler; enqueue_many",
            app="cronfan_app",
            broker=True,
            items=50_000,
            backlog=45_000,
            invoices=6_000,
            workers=_CRONFAN,
        ),
        System(
            name="loop",
            title="The bare loop",
            settings="no queue; SQLAlchemy's defaults; a transaction per call",
            app="loop_app",
            broker=False,
            items=0,
            backlog=0,
            invoices=6_000,
            workers=("python -m benchmarks.apps.loop_app 1",) * PROCESSES,
        ),
        System(
            name="dbos",
            title="DBOS",
            settings="a queue polled every 50 ms; a workflow per item, with a datasource's transaction",
            app="dbos_app",
            broker=False,
            items=0,
            backlog=0,
            invoices=500,
            workers=tuple(f"python -m benchmarks.apps.dbos_app {number} 16" for number in range(PROCESSES)),
        ),
        System(
            name="celery",
            title="Celery",
            settings="quorum queue, confirms, late acks, JSON, no results or events; one producer connection",
            app="celery_app",
            broker=True,
            items=2_000,
            backlog=10_000,
            invoices=2_000,
            workers=(_CELERY,) * PROCESSES,
        ),
        System(
            name="dramatiq-confirms",
            title="Dramatiq with confirms",
            settings="durable classic queue, confirms, default middleware",
            app="dramatiq_app",
            broker=True,
            items=2_000,
            backlog=16_000,
            workers=_DRAMATIQ,
            environment={"dramatiq_queue_prefetch": "1000", "BENCH_CONFIRMS": "1"},
        ),
        System(
            name="dramatiq",
            title="Dramatiq without confirms",
            settings="durable classic queue, no confirms, default middleware",
            app="dramatiq_app",
            broker=True,
            items=14_000,
            backlog=16_000,
            workers=_DRAMATIQ,
            environment={"dramatiq_queue_prefetch": "1000"},
        ),
        System(
            name="cronfan-postgres",
            title="cronfan, PostgreSQL alone",
            settings="defaults; one scheduler; enqueue_many",
            app="cronfan_app",
            broker=False,
            items=35_000,
            backlog=45_000,
            invoices=6_000,
            workers=_CRONFAN,
        ),
        System(
            name="pgqueuer",
            title="PgQueuer",
            settings="asyncpg, uvloop, logged tables, batch enqueue, batches of 1,000, async handler",
            app="pgqueuer_app",
            broker=False,
            items=35_000,
            backlog=45_000,
            workers=("python -m benchmarks.apps.pgqueuer_app 1000",) * PROCESSES,
        ),
        System(
            name="procrastinate",
            title="Procrastinate",
            settings="psycopg 3, batch defer, async handler",
            app="procrastinate_app",
            broker=False,
            items=1_500,
            backlog=1_500,
            workers=(_PROCRASTINATE,) * PROCESSES,
        ),
    )
}
