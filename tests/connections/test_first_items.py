"""One statement claims the first items of many jobs, and keeps to the rules of each job's own claim."""

from cronfan import Item
from cronfan.store.cluster import workers
from cronfan.store.items import first_items
from cronfan.store.items.first_items import Wanted
from tests.connections.kit import sql


def claim(cronfan, names, limit=100, *, worker_id=None):
    with cronfan.database.write_once() as tx:
        worker_id = worker_id or workers.everyone(tx)[0].id
        found = first_items.claim(tx, [Wanted(name, f"job:{name}", 0) for name in names], worker_id, 7, limit)
    return {job: [item.key for item in its] for job, its in found.items.items()}, found.not_reached, found.have_more


def test_jobs_are_served_in_their_order_up_to_the_limit(app, harness_on):
    jobs = {name: app.job(name)(lambda ctx: None) for name in "abcde"}
    cronfan = harness_on("postgres")
    for name in "acde":
        jobs[name].enqueue(key="first")
    jobs["d"].enqueue_many([Item("second"), Item("third")])
    jobs["e"].enqueue(key="later", delay=60)

    assert claim(cronfan, "ebdca", 2) == ({"e": ["first"], "d": ["first"]}, ["c", "a"], ["d"])
    assert claim(cronfan, "ebdca") == ({"d": ["second"], "c": ["first"], "a": ["first"]}, [], ["d"])
    assert claim(cronfan, "abc") == ({}, [], [])


def test_what_a_jobs_own_claim_would_refuse_is_left(app, harness_on):
    names = ["paused", "held", "relinked", "cancelled", "plain"]
    jobs = {name: app.job(name)(lambda ctx: None) for name in names}
    cronfan = harness_on("postgres")
    for job in jobs.values():
        job.enqueue(key="only")
    jobs["paused"].pause()
    jobs["cancelled"].cancel(keys=["only"])
    sql(cronfan.database, "INSERT INTO cronfan_holds (scope, held) VALUES ('job:held', true)")
    sql(cronfan.database, "UPDATE cronfan_jobs SET wiring = 1 WHERE name = 'relinked'")

    assert claim(cronfan, names, worker_id=404)[0] == {}
    assert claim(cronfan, names) == ({"plain": ["only"]}, [], ["paused", "held", "relinked"])
