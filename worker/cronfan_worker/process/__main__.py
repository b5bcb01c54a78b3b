"""One worker process, as the supervisor starts it."""

import gc
import logging
import os
import threading
import time
from collections.abc import Collection

from cronfan.app import load_app
from cronfan.model.item_states import Lane
from cronfan.runtime.health import HealthFile
from cronfan.runtime.logs import configure_logging
from cronfan.runtime.processes import adopt, exit_now, on_stop_signals
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.store.db.database import Database
from cronfan_worker.process.dispatcher import Dispatcher
from cronfan_worker.process.executor import Executor
from cronfan_worker.process.heartbeat import keep_beating
from cronfan_worker.process.pool import Pool
from cronfan_worker.process.worker_store import WorkerStore
from cronfan_worker.shared_slots import SharedSlots
from cronfan_worker.transports.table import TableTransport, Transport

log = logging.getLogger("cronfan.worker")


def main() -> None:
    orders = adopt()
    app = load_app(orders["app"])
    settings, worker_id, threads, isolated, names = (
        app.settings,
        *(orders[key] for key in ("id", "threads", "isolated", "jobs")),
    )
    configure_logging(settings)
    slots = SharedSlots(threads, orders["slots"])
    os.set_inheritable(slots.descriptor, False)
    database = Database(settings, owner=worker_id)
    store, wake, leaving = (
        WorkerStore(app, database, worker_id, isolated=isolated),
        threading.Event(),
        threading.Event(),
    )
    transport_name = "rabbitmq" if settings.broker_url and not isolated else "table"
    keep_trying(
        lambda: store.register(names, threads, transport_name), "register", ThrottledLog(log), threading.Event()
    )
    slots.lease_ends_at = time.monotonic() + settings.lease_seconds
    transport = _open_transport(database, names, threads, isolated, wake)
    pool = Pool(threads, Executor(app, database, slots).execute, wake.set)
    dispatcher = Dispatcher(
        settings, [app.jobs[name] for name in names], store, transport, pool, threads, isolated=isolated
    )
    health_file = HealthFile(settings, "worker")

    def working() -> bool:
        return transport.connected and time.monotonic() - dispatcher.last_turn < settings.lease_seconds

    def stop() -> None:
        dispatcher.stop()
        wake.set()

    on_stop_signals(stop)
    arguments = database, worker_id, slots, health_file, working, leaving.is_set
    threading.Thread(target=keep_beating, args=arguments, name="cronfan-heartbeat", daemon=True).start()
    # The collector would else walk every imported module again for each few batches.
    gc.freeze()
    # Heartbeats go on while the last items drain; then the messages are let go of; the worker's row goes last.
    dispatcher.run(wake)
    transport.close()
    leaving.set()
    health_file.close()
    try:
        store.sign_off()
    except Exception as error:
        ThrottledLog(log).report("sign off", error)
    exit_now(0)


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
