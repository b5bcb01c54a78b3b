"""One worker process, as the supervisor starts it."""

import logging
import os
import threading
import time
from collections.abc import Collection
from functools import partial
from typing import Any

from cronfan import Job
from cronfan.app import load_app
from cronfan.model.item_states import Lane
from cronfan.model.turns import threads_for_one_job
from cronfan.runtime import lifespans
from cronfan.runtime.logs import configure_logging, show_names
from cronfan.runtime.processes import adopt, exit_after_cleanup, on_stop_signals, tune_interpreter
from cronfan.runtime.reconnect import ThrottledLog, keep_trying, may_pass
from cronfan.store.db.database import Database
from cronfan_worker.process.dispatcher import Dispatcher
from cronfan_worker.process.executor import Executor
from cronfan_worker.process.heartbeat import Heartbeat
from cronfan_worker.process.pool import Pool
from cronfan_worker.process.running_items import RunningItems
from cronfan_worker.process.task_pool import TaskPool
from cronfan_worker.process.worker_store import WorkerStore
from cronfan_worker.shared_slots import SharedSlots
from cronfan_worker.subprocesses import label_subprocesses
from cronfan_worker.transports.interface import Transport
from cronfan_worker.transports.table import TableTransport

log = logging.getLogger("cronfan.worker")


def main() -> None:
    arguments = adopt()
    worker_id, isolated, names = (arguments[key] for key in ("id", "isolated", "jobs"))
    threads, tasks = arguments["threads"], arguments["tasks"]
    app = load_app(arguments["app"])
    settings = app.settings
    configure_logging(settings)
    label_subprocesses(worker_id)
    slots = SharedSlots(threads + tasks, arguments["slots"])
    os.set_inheritable(slots.descriptor, False)
    database = Database(settings, owner=worker_id)
    app._serving(database)
    error_log, never = ThrottledLog(log), threading.Event()
    app = keep_trying(partial(database.transact, app._settle), "look up the jobs", error_log, never, only_if=may_pass)
    names = [app._names.stored(name) for name in names]
    show_names(log, app._names)
    # Before the process registers, since its lease would run out during a slow start.
    entered = lifespans.enter(app._lifespans)
    store = WorkerStore(app, database, worker_id, isolated=isolated)
    transport_name = "rabbitmq" if settings.broker_url and not isolated else "table"
    keep_trying(lambda: store.register(names, threads, transport_name), "register", error_log, never, only_if=may_pass)
    slots.lease_ends_at = time.monotonic() + settings.lease_seconds
    executor, jobs = Executor(app, database, slots), [app.jobs[name] for name in names]
    caller = executor.caller

    def dispatcher_for(its_jobs: list[Job[Any]], its_slots: range, as_tasks: bool) -> Dispatcher:
        wake, its_store = threading.Event(), WorkerStore(app, database, worker_id, isolated=isolated)
        transport = _open_transport(database, its_jobs, len(its_slots), isolated, wake)
        share = tasks if as_tasks else threads_for_one_job(threads, len(its_jobs))
        pool = (
            TaskPool(caller, its_slots, threads, wake.set)
            if as_tasks
            else Pool(threads, share, executor.execute, wake.set)
        )
        running = RunningItems(its_store, caller.calls, its_slots)
        return Dispatcher(
            settings, its_jobs, its_store, transport, pool, running, len(its_slots), share, wake, isolated=isolated
        )

    # Threads and tasks come free at different times, so each kind has a dispatcher of its own.
    in_tasks = [job for job in jobs if tasks and job._handler.is_async and not job.definition.batch]
    kinds = [
        ([job for job in jobs if job not in in_tasks], range(threads), False),
        (in_tasks, range(threads, threads + tasks), True),
    ]
    first, *others = dispatchers = [dispatcher_for(*kind) for kind in kinds if kind[0]]
    other_threads = [threading.Thread(target=each.run, name="cronfan-dispatcher", daemon=True) for each in others]

    def is_ready() -> bool:
        return all(each.is_ready() for each in dispatchers)

    def stop() -> None:
        for each in dispatchers:
            each.stop()

    on_stop_signals(stop)
    loops = first.loops(threading.current_thread())
    for each, thread in zip(others, other_threads, strict=True):
        loops += each.loops(thread)
        thread.start()
    heartbeat = Heartbeat(database, worker_id, slots, loops, is_ready)
    heartbeat.start()
    tune_interpreter()
    first.run()
    for thread in other_threads:
        thread.join()
    # The order of shutdown: the last items have drained, the messages go back, heartbeats end, the worker's row goes.
    for each in dispatchers:
        each.transport.close()
    heartbeat.stop()
    try:
        for each in dispatchers:
            each.store.save_durations()
        store.sign_off()
    except Exception as error:
        error_log.report("sign off", error)
    lifespans.leave(entered)
    exit_after_cleanup(0)


def _open_transport(
    database: Database, jobs: Collection[Job[Any]], threads: int, isolated: bool, wake: threading.Event
) -> Transport:
    settings = database.settings
    if settings.broker_url and not isolated:
        from cronfan_worker.transports.rabbitmq import RabbitMQTransport

        return RabbitMQTransport(settings, jobs, threads, wake.set)
    lane = Lane.ISOLATED if isolated else Lane.WORK
    transport = TableTransport(database, [job.name for job in jobs], lane, settings.poll_seconds)
    transport.listen(wake.set)
    return transport


if __name__ == "__main__":
    main()
