"""One worker process, as the supervisor starts it."""

import gc
import logging
import os
import threading
import time
from collections.abc import Collection

from cronfan.app import load_app
from cronfan.model.item_states import Lane
from cronfan.runtime.logs import configure_logging
from cronfan.runtime.processes import adopt, exit_after_cleanup, on_stop_signals
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.store.db.database import Database
from cronfan_worker.liveness import Loop
from cronfan_worker.process.dispatcher import Dispatcher
from cronfan_worker.process.executor import Executor
from cronfan_worker.process.heartbeat import Heartbeat
from cronfan_worker.process.pool import Pool
from cronfan_worker.process.running_items import RunningItems
from cronfan_worker.process.worker_store import WorkerStore
from cronfan_worker.shared_slots import SharedSlots
from cronfan_worker.subprocesses import label_subprocesses
from cronfan_worker.transports.interface import Transport
from cronfan_worker.transports.table import TableTransport

log = logging.getLogger("cronfan.worker")


def main() -> None:
    arguments = adopt()
    worker_id, threads, isolated, names = (arguments[key] for key in ("id", "threads", "isolated", "jobs"))
    app = load_app(arguments["app"])
    settings = app.settings
    configure_logging(settings)
    label_subprocesses(worker_id)
    slots = SharedSlots(threads, arguments["slots"])
    os.set_inheritable(slots.descriptor, False)
    database = Database(settings, owner=worker_id)
    store = WorkerStore(app, database, worker_id, isolated=isolated)
    transport_name = "rabbitmq" if settings.broker_url and not isolated else "table"
    error_log, wake, never = ThrottledLog(log), threading.Event(), threading.Event()
    keep_trying(lambda: store.register(names, threads, transport_name), "register", error_log, never)
    slots.lease_ends_at = time.monotonic() + settings.lease_seconds
    transport = _open_transport(database, names, threads, isolated, wake)
    executor = Executor(app, database, slots)
    pool, running = Pool(threads, executor.execute, wake.set), RunningItems(store, executor.calls)
    jobs = [app.jobs[name] for name in names]
    dispatcher = Dispatcher(settings, jobs, store, transport, pool, running, threads, isolated=isolated)

    def is_ready() -> bool:
        return transport.connected and time.monotonic() - dispatcher.last_good_turn < settings.lease_seconds

    def stop() -> None:
        dispatcher.stop()
        wake.set()

    on_stop_signals(stop)
    loops = [Loop("dispatcher", lambda: dispatcher.steps, threading.current_thread()), *transport.loops]
    heartbeat = Heartbeat(database, worker_id, slots, loops, is_ready)
    heartbeat.start()
    # Otherwise the garbage collector would walk every imported module again every few batches.
    gc.freeze()
    dispatcher.run(wake)
    # The order of shutdown: the last items have drained, the messages go back, heartbeats end, the worker's row goes.
    transport.close()
    heartbeat.stop()
    try:
        store.sign_off()
    except Exception as error:
        error_log.report("sign off", error)
    exit_after_cleanup(0)


def _open_transport(
    database: Database, jobs: Collection[str], threads: int, isolated: bool, wake: threading.Event
) -> Transport:
    settings = database.settings
    if settings.broker_url and not isolated:
        from cronfan_worker.transports.rabbitmq import RabbitMQTransport

        return RabbitMQTransport(settings, jobs, threads, wake.set)
    transport = TableTransport(database, jobs, Lane.ISOLATED if isolated else Lane.WORK, settings.poll_seconds)
    transport.listen(wake.set)
    return transport


if __name__ == "__main__":
    main()
