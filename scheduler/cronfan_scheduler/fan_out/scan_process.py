"""A child process that reads sources, one run at a time. It sends a line whenever it is ready for the next."""

import json
import logging
import socket

from cronfan.app import load_app
from cronfan.errors import NotLeader
from cronfan.runtime import lifespans, tracing
from cronfan.runtime.logs import configure_logging
from cronfan.runtime.processes import adopt, catch_stop_signals, exit_after_cleanup
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.database import Database
from cronfan_scheduler.fan_out.scan import fan_out


def main() -> None:
    # The scheduler ends this process. A signal to the whole group must not look like a crash of the source.
    catch_stop_signals(lambda *_: None)
    orders = adopt()
    app = load_app(orders["app"])
    configure_logging(app.settings)
    term = Term(Database(app.settings, owner=orders["holder"]), orders["holder"], orders["term"])
    app._serving(term.database)
    error_log = ThrottledLog(logging.getLogger("cronfan.scheduler"))
    entered = lifespans.enter(app._lifespans)
    with socket.socket(fileno=orders["socket"]) as parent, parent.makefile() as requests:
        parent.set_inheritable(False)
        parent.sendall(b"\n")
        for request in requests:
            try:
                run_id, token = json.loads(request)
                fan_out(term, app, run_id, token, enforce_timeout=True)
            except NotLeader:
                pass
            except Exception as error:
                error_log.report("store a page", error)
            app._after_scan()
            # This process usually ends by being killed, and then runs no exit handler.
            tracing.export_soon()
            parent.sendall(b"\n")
    lifespans.leave(entered)
    exit_after_cleanup(0)


if __name__ == "__main__":
    main()
