"""The reconciler does not read a large backlog that is not due again and again, and still finds its lost messages."""

import threading
from contextlib import closing

from cronfan import App
from cronfan.store.items import outbox
from cronfan_scheduler.delivery.reconciler import Reconciler
from cronfan_scheduler.delivery.relay import Relay
from cronfan_tools.testing import Harness


def test_a_waiting_backlog_is_read_once_until_its_job_is_relayed(new_database, new_vhost, monkeypatch):
    app = App(database_url=new_database("sqlite", migrated=True), broker_url=new_vhost())
    job = app.job("later")(lambda ctx: None)
    looks, look = [], outbox.without_rows
    with Harness(app, app.settings.database_url) as cronfan:
        for key in range(101):
            job.enqueue(key=key, delay=86_400)
        monkeypatch.setattr(outbox, "without_rows", lambda *call: looks.append(1) or look(*call))
        # Its queue is always empty, as if every message were lost.
        reconciler = Reconciler(cronfan.term, lambda _: 0)

        def restored_in(leases):
            counts = []
            for _ in range(leases):
                cronfan.advance(seconds=app.settings.lease_seconds, outage=True)
                counts.append(reconciler.reconcile())
            return sum(counts)

        assert (restored_in(5), len(looks)) == (0, 1)
        job.enqueue(key="now")
        with closing(Relay(cronfan.term, threading.Event())) as relay:
            assert relay.relay() == 1
        assert restored_in(2) == 1
