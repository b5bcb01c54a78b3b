"""What the leader remembers, or has under way, when a restore takes the database back and ids are used again."""

import sqlite3
import threading
import time
from contextlib import closing

import pytest

from cronfan import App, Item, Reject
from cronfan.broker.publisher import Publisher
from cronfan.errors import NotLeader
from cronfan.model.item_states import Lane
from cronfan.store.items import outbox
from cronfan.store.jobs import definitions as jobs
from cronfan_scheduler.delivery.broker_access import BrokerAccess
from cronfan_scheduler.delivery.reconciler import Reconciler
from cronfan_scheduler.delivery.relay import Relay
from cronfan_scheduler.delivery.sweeper import Sweeper
from cronfan_scheduler.election.definitions import Definitions
from cronfan_scheduler.election.elector import Elector
from cronfan_scheduler.fan_out import pages
from cronfan_tools.testing import Harness
from tests.faults.ledger import TICK, wait_for_tick_after
from tests.servers import Proxy
from tests.support.waiting import wait_for


class Restorable:
    """An app with one job, `work`, on a SQLite file that is backed up and restored in place.

    No connection breaks, as behind a pooler.
    """

    def __init__(self, folder, broker_url=""):
        self._folder = folder
        self.app = App(database_url=f"sqlite:///{folder}/live.db", broker_url=broker_url)
        self.job = self.app.job("work")(self.work)

    @staticmethod
    def work(ctx):
        raise Reject("no")

    def harness(self):
        return Harness(self.app, self.app.settings.database_url)

    def back_up(self):
        self._copy("live.db", "backup.db")

    def restore(self):
        self._copy("backup.db", "live.db")

    def _copy(self, source, target):
        with (
            closing(sqlite3.connect(self._folder / source)) as one,
            closing(sqlite3.connect(self._folder / target)) as other,
        ):
            one.backup(other)


def test_a_restore_to_earlier_in_the_same_term_ends_that_term(tmp_path):
    shop = Restorable(tmp_path)
    with shop.harness() as harness:
        harness.advance(1, outage=True)
        elector = Elector(harness.database, 7)
        first = elector.campaign()
        shop.back_up()
        harness.advance(3, outage=True)
        assert elector.campaign() is first

        shop.restore()

        with pytest.raises(NotLeader), first.write():
            pass
        assert elector.campaign().number == first.number + 1


def test_a_renewal_notices_a_restore_and_the_old_term_stays_ended_when_its_number_comes_again(tmp_path):
    shop = Restorable(tmp_path)
    with shop.harness() as harness:
        harness.advance(1, outage=True)
        shop.back_up()
        elector = Elector(harness.database, 7)
        first = elector.campaign()

        shop.restore()

        assert elector.campaign() is None
        assert elector.campaign().number == first.number
        with pytest.raises(NotLeader), first.write():
            pass


def test_the_relay_spares_a_new_row_that_has_the_id_of_one_it_published(tmp_path, shared_server, monkeypatch):
    shop = Restorable(tmp_path, shared_server("rabbitmq").create_vhost())
    publish = Publisher.publish
    with shop.harness() as harness, closing(Relay(harness.term, threading.Event())) as relay:
        shop.back_up()
        forgotten = shop.job.enqueue(key="forgotten")

        def publish_and_restore(*arguments):
            confirmed = publish(*arguments)
            shop.restore()
            harness.advance(1, outage=True)
            assert shop.job.enqueue(key="new").id == forgotten.id
            return confirmed

        monkeypatch.setattr(Publisher, "publish", publish_and_restore)
        assert relay.relay() == 1

        with harness.database.read() as tx:
            assert [row.item_id for row in outbox.due(tx, "work", Lane.WORK, 10)] == [forgotten.id]


def test_a_scan_reads_again_the_pages_that_a_restore_took_back(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ITEMS", 10)
    shop, begun_after = Restorable(tmp_path), []

    @shop.job.items
    def numbers(scan):
        begun_after.append(scan.after)
        for number in range(0 if scan.after is None else scan.after + 1, 35):
            if len(begun_after) == 1 and number in (10, 20):
                shop.back_up() if number == 10 else shop.restore()
            yield Item(number)

    with shop.harness() as harness:
        shop.job.run("march")
        harness.advance(0)
        assert (len(begun_after), len(harness.items(shop.job))) == (2, 35)


def test_a_scan_notices_a_restore_among_pages_that_share_one_cursor(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ITEMS", 10)
    shop, begun_after = Restorable(tmp_path), []

    @shop.job.items
    def numbers(scan):
        begun_after.append(scan.after)
        for number in range(35):
            if len(begun_after) == 1 and number in (10, 20):
                shop.back_up() if number == 10 else shop.restore()
            yield Item(number, cursor="the only page")

    with shop.harness() as harness:
        shop.job.run("march")
        harness.advance(0)
        assert (begun_after, len(harness.items(shop.job))) == ([None, "the only page"], 35)


def test_forgotten_definitions_are_stored_again_and_the_last_scheduler_to_start_still_wins(tmp_path):
    shop = Restorable(tmp_path)
    with shop.harness() as harness:
        database = harness.database
        apps = {name: App() for name in ("older", "newer")}
        for name, each in apps.items():
            each.job(name)(lambda ctx: None)
        older, newer = map(Definitions, apps.values())

        def scheduled_after_review_by(*schedulers):
            for definitions in schedulers:
                definitions.review(database)
            with database.read() as tx:
                return [job.name for job in jobs.everything(tx) if not job.orphaned]

        shop.back_up()
        older.store(database)
        newer.store(database)
        assert scheduled_after_review_by(newer, older) == ["newer"]

        shop.restore()
        assert scheduled_after_review_by() == ["work"]
        assert scheduled_after_review_by(older) == ["older"]
        assert scheduled_after_review_by(newer, older) == ["newer"]


@pytest.mark.long
def test_a_job_that_was_deployed_after_the_backup_runs_on_after_the_restore(deploy, shared_server):
    primary = shared_server("postgres")
    with Proxy(primary.port) as proxy:
        system, _ = deploy("postgres", TICK, database_url=proxy.rewrite(primary.create_database()), lease_seconds=3)
        with primary.copy() as backup:
            scheduler = system.start("scheduler")
            system.start("worker")
            wait_for_tick_after(system, 0)

            proxy.target = backup.port
            proxy.cut()

            system.wait_for(lambda: "had forgotten this scheduler's job definitions" in scheduler.log)
            wait_for_tick_after(system, time.time())


@pytest.mark.parametrize(
    "answers",
    [[0, 0, 50, 50, 0, 50, 50], [0, 0, 50, 0, 0, 50, 50], [50, 0, 50, 0, 50, 0, 50], [0, 0, 0, 50, 50, 50, 50]],
)
def test_a_full_queue_that_sometimes_reports_no_messages_is_not_taken_for_lost(tmp_path, answers):
    shop, replies = Restorable(tmp_path), iter(answers)
    with shop.harness() as harness:
        shop.job.enqueue_many([None] * 50)
        with harness.database.write() as tx:
            outbox.discard_lane(tx, "work", Lane.WORK)
        reconciler = Reconciler(harness.term, lambda _: next(replies, 50))

        for _ in answers:
            harness.advance(15, outage=True)
            assert reconciler.reconcile() == 0


def test_dead_letters_are_not_published_again_for_one_answer_of_no_messages(tmp_path, shared_server, monkeypatch):
    shop = Restorable(tmp_path, shared_server("rabbitmq").create_vhost())
    with shop.harness() as harness, closing(Relay(harness.term, threading.Event())) as relay:
        broker = BrokerAccess(harness.database.settings, "test")
        shop.job.enqueue()
        harness.advance(0)
        wait_for(lambda: relay.relay() == 0 and broker.queues.declare("cronfan.dead") == 1)
        declare, answers = broker.queues.declare, [0, 1]
        monkeypatch.setattr(broker.queues, "declare", lambda queue: answers.pop() if answers else declare(queue))

        Sweeper(harness.term, broker).sweep()

        broker.disconnect()
        with harness.database.read() as tx:
            assert (answers, outbox.jobs_with_due_rows(tx, Lane.DEAD)) == ([], [])
