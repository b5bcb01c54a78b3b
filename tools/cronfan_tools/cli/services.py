"""The commands that set up and run the services."""

import threading
import time
from collections.abc import Callable
from typing import Annotated

import typer

from cronfan import App
from cronfan.alerts import services as alert_services
from cronfan.runtime.logs import configure_logging
from cronfan.runtime.processes import exit_after_cleanup, exit_now, on_stop_signals
from cronfan.store.db.database import Database
from cronfan.store.schema import formats
from cronfan_tools.cli import web
from cronfan_tools.cli.app_option import AppOption, any_app, app_reference, users_app

Processes = Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: CRONFAN_PROCESSES, or 1.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="Handlers at once per process. Default: CRONFAN_THREADS, or 8.")
]
Tasks = Annotated[
    int | None,
    typer.Option(
        min=1, max=10_000, help="Async handlers at once per process, which then take no thread. Default: CRONFAN_TASKS."
    ),
]

# A scheduler has nothing to drain, so it stops after this long even if the database keeps it waiting.
_SCHEDULER_STOP_SECONDS = 5


def migrate(app: AppOption = None) -> None:
    """Create or upgrade cronfan's tables. Safe to run twice at once."""
    before = _migrate(any_app(app))
    state = "The tables are up to date (format {})." if before == formats.FORMAT else "Migrated to format {}."
    print(state.format(formats.FORMAT))


def scheduler(
    app: AppOption = None, metrics_port: web.MetricsPort = None, metrics_host: web.MetricsHost = web.LOOPBACK
) -> None:
    """Run a scheduler. Run several: one leads, and the others stand by."""
    from cronfan_scheduler.service import run_scheduler

    stop = threading.Event()

    def begin_to_stop() -> None:
        stop.set()
        time.sleep(_SCHEDULER_STOP_SECONDS)
        exit_now(0)

    reference, loaded = _service_app(app)
    web.start_metrics(loaded, metrics_host, metrics_port)
    on_stop_signals(begin_to_stop)
    _serve(lambda: run_scheduler(loaded, reference, stop), stop)


def worker(
    app: AppOption = None,
    processes: Processes = None,
    threads: Threads = None,
    tasks: Tasks = None,
    jobs: Annotated[str | None, typer.Option(metavar="A,B", help="Take only these jobs.")] = None,
    grace: Annotated[
        float | None, typer.Option(min=0, help="Seconds for running items to finish at shutdown. Default: 25.")
    ] = None,
    metrics_port: web.MetricsPort = None,
    metrics_host: web.MetricsHost = web.LOOPBACK,
) -> None:
    """Run a supervisor and its worker processes."""
    from cronfan_worker.supervisor.service import Supervisor

    reference, loaded = _service_app(app)
    names = None if jobs is None else [name.strip() for name in jobs.split(",") if name.strip()]
    supervisor = Supervisor(
        loaded, reference, processes=processes, threads=threads, tasks=tasks, jobs=names, grace=grace
    )
    web.start_metrics(loaded, metrics_host, metrics_port)
    on_stop_signals(supervisor.stop)
    _serve(supervisor.run, supervisor.stopping)


def dev(
    app: AppOption = None,
    processes: Processes = None,
    threads: Threads = None,
    tasks: Tasks = None,
    port: web.WebPort = 8000,
    no_web: web.NoWeb = False,
) -> None:
    """Migrate, then run a scheduler, a worker and, if it is installed, the dashboard."""
    from cronfan_scheduler.service import run_scheduler
    from cronfan_worker.supervisor.service import Supervisor

    reference, loaded = _service_app(app)
    supervisor = Supervisor(loaded, reference, processes=processes, threads=threads, tasks=tasks)
    _migrate(loaded)
    on_stop_signals(supervisor.stop)
    scheduling = threading.Thread(target=run_scheduler, args=(loaded, reference, supervisor.stopping), daemon=True)
    scheduling.start()
    if not no_web:
        web.start_dashboard(loaded, port)

    def run() -> None:
        supervisor.run()
        scheduling.join(_SCHEDULER_STOP_SECONDS)

    _serve(run, supervisor.stopping)


def _service_app(option: str | None) -> tuple[str, App]:
    reference = app_reference(option)
    app = users_app(reference)
    configure_logging(app.settings)
    alert_services.configured(app.settings)
    return reference, app


def _migrate(app: App) -> int | None:
    database = Database(app.settings, create=True)
    try:
        return formats.migrate(database)
    finally:
        database.close()


def _serve(run: Callable[[], None], stop: threading.Event) -> None:
    try:
        run()
    except Exception:
        # A service that is stopped while it waits for its database ends with that database's error.
        if not stop.is_set():
            raise
    exit_after_cleanup(0)
