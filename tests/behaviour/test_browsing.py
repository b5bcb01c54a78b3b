"""The look-ups behind the dashboard's search, filters and lists."""

from datetime import timedelta

from cronfan import Item
from cronfan.admin import browsing, reports
from cronfan.store.reports.audit import Only


def test_names_are_found_by_their_beginning_or_a_part_and_nothing_in_them_is_a_wildcard(app, stage):
    one, other = (app.job(name, per_group=1)(lambda ctx: None) for name in ("one", "other"))
    cronfan = stage(app)
    one.enqueue_many(Item(key, group=f"g-{key}") for key in ("ž", "ž%", "žb", "ž😀", "Ž", "z"))
    other.enqueue_many(map(Item, ["ža", "žb"]))
    for name in ("Acme_1", "acme-2"):
        one.set_schedule(name, "30 12 * * *")

    def near(start):
        return browsing.beginning_with(app, start=start, limit=10)

    assert near("ž").keys == ["ž%", "ža", "žb", "ž😀"]
    assert near("ž%").keys == near("ž" * 127).keys == []
    assert [each.name for each in near("g-ž").groups] == ["g-ž", "g-ž%", "g-žb", "g-ž😀"]
    assert [each.name for each in near("acme").schedules] == ["acme-2"]
    assert [each.name for each in reports.schedules(app, "one", containing="aCME_")] == ["Acme_1"]
    assert [
        len(browsing.schedules_due(app, "one", cronfan.now + timedelta(minutes=ahead), 9)) for ahead in (29, 30)
    ] == [0, 2]


def test_a_running_item_shows_its_worker_and_each_order_to_stop(app, stage):
    job = app.job("sleeps")(lambda ctx: None)
    cronfan = stage(app)
    item = job.enqueue(key="a")
    cronfan._store.claim(job, 1, [item.id])

    def claim():
        return browsing.last_claims(app, browsing.running(app, ["sleeps"], limit=5))[item.id]

    assert claim().worker and not claim().stopping
    job.cancel(id=item.id, running=True, by="Night shift")
    assert (claim().stopping, claim().killing) == (True, False)
    job.cancel(id=item.id, kill=True, by="day")
    assert (last := claim()).killing
    (entry,) = reports.audit(app, only=Only(actor="NIGHT", action="cancel", since=cronfan.now))
    assert entry.filters["keys"] == ["a"]

    cronfan._store.sign_off()
    (ended,) = cronfan.items(job, state="cancelled")
    assert browsing.last_claims(app, [ended])[item.id].worker == last.worker
