"""One worker process, as the supervisor starts it."""

import gc
import logging
import os
import threading
import time
from collections.abc import Collection

from cronfan.health import Pulse
from cronfan.loading import load_app
from cronfan.logs import configure_logging
from cronfan.processes import adopt, exit_now, on_stop_signals
from cronfan.reconnect import Complaints, keep_trying
from cronfan.states import Lane
from cronfan.store.database import Database
from cronfan_worker.board import Board
from cronfan_worker.dispatcher import Dispatcher
from cronfan_worker.executor import Executor
from cronfan_worker.feed import Feed, TableFeed
from cronfan_worker.heartbeat import keep_beating
from cronfan_worker.ledger import Ledger
from cronfan_worker.pool import Pool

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
        from cronfan_worker.broker_feed import BrokerFeed

        return BrokerFeed(settings, jobs, threads, wake.set)
    feed = TableFeed(database, jobs, Lane.ALONE if alone else Lane.WORK, settings.poll_seconds)
    feed.listen(wake.set)
    return feed


if __name__ == "__main__":
    main()
