"""One worker process, as the supervisor starts it."""

import gc
import logging
import os
import threading
import time
from collections.abc import Collection

from cronfan.app import load_app
from cronfan.model.item_states import Lane
from cronfan.runtime.health import Pulse
from cronfan.runtime.logs import configure_logging
from cronfan.runtime.processes import adopt, exit_now, on_stop_signals
from cronfan.runtime.reconnect import Complaints, keep_trying
from cronfan.store.db.database import Database
from cronfan_worker.process.dispatcher import Dispatcher
from cronfan_worker.process.executor import Executor
from cronfan_worker.process.heartbeat import keep_beating
from cronfan_worker.process.pool import Pool
from cronfan_worker.process.worker_store import Ledger
from cronfan_worker.shared_slots import Board
from cronfan_worker.transports.table import Feed, TableFeed

log = logging.getLogger("cronfan.worker")


def main() -> None:
    orders = adopt()
    app = load_app(orders["app"])
    settings, worker_id, threads, alone, names = (
        app.settings,
        *(orders[key] for key in ("id", "threads", "alone", "jobs")),
    )
    configure_logging(settings)
    board = Board(threads, orders["board"])
    os.set_inheritable(board.descriptor, False)
    database = Database(settings, owner=worker_id)
    ledger, wake, leaving = Ledger(app, database, worker_id, alone=alone), threading.Event(), threading.Event()
    transport = "rabbitmq" if settings.broker_url and not alone else "table"
    keep_trying(lambda: ledger.register(names, threads, transport), "register", Complaints(log), threading.Event())
    board.lease_ends_at = time.monotonic() + settings.lease_seconds
    feed = _open_feed(database, names, threads, alone, wake)
    pool = Pool(threads, Executor(app, database, board).execute, wake.set)
    dispatcher = Dispatcher(settings, [app.jobs[name] for name in names], ledger, feed, pool, threads, alone=alone)
    pulse = Pulse(settings, "worker")

    def working() -> bool:
        return feed.connected and time.monotonic() - dispatcher.last_turn < settings.lease_seconds

    def stop() -> None:
        dispatcher.stop()
        wake.set()

    on_stop_signals(stop)
    arguments = database, worker_id, board, pulse, working, leaving.is_set
    threading.Thread(target=keep_beating, args=arguments, name="cronfan-heartbeat", daemon=True).start()
    # The collector would else walk every imported module again for each few batches.
    gc.freeze()
    # Heartbeats go on while the last items drain; then the messages are let go of; the worker's row goes last.
    dispatcher.run(wake)
    feed.close()
    leaving.set()
    pulse.close()
    try:
        ledger.sign_off()
    except Exception as error:
        Complaints(log).report("sign off", error)
    exit_now(0)


def _open_feed(database: Database, jobs: Collection[str], threads: int, alone: bool, wake: threading.Event) -> Feed:
    settings = database.settings
    if settings.broker_url and not alone:
        from cronfan_worker.transports.rabbitmq import BrokerFeed

        return BrokerFeed(settings, jobs, threads, wake.set)
    feed = TableFeed(database, jobs, Lane.ALONE if alone else Lane.WORK, settings.poll_seconds)
    feed.listen(wake.set)
    return feed


if __name__ == "__main__":
    main()
