"""`ctx.gather`: children belong to their parent, which waits for all of them."""

import pytest
from sqlalchemy import text

from cronfan import Item, Reject, Retry, UsageError
from cronfan.admin import amendments, status
from cronfan.admin.reports import Selection
from cronfan.engine import gathering
from cronfan_scheduler.runs.waker import wake_items
from cronfan_worker.process.checkpoints import methods

DAY = 86400


class Tenants:
    """Each of two tenants has the users 1, 2 and 3."""

    def __init__(self, app, child=None, skip_cancelled=False, **options):
        self.broken, self.calls, self.listings = set(), [], []

        @app.job("user", result=True, **child or {})
        def user(ctx, cents: int) -> int:
            self.calls.append((ctx.group, ctx.key, ctx.period and ctx.period.key, ctx.idempotency_key))
            if cents in self.broken:
                raise Reject("no card")
            if -cents in self.broken:
                ctx.wait_for("wait", "go", timeout=100 * DAY)
            return cents

        def users_of(tenant):
            self.listings.append(tenant)
            yield from (Item(number, tenant + number) for number in (1, 2, 3))

        @app.job("tenant", result=True, **options)
        def tenant(ctx, number: int) -> dict[str, int]:
            return dict(ctx.gather("users", user, users_of(number), skip_cancelled=skip_cancelled))

        self.user, self.tenant, self.items = user, tenant, [Item(n, n, group=f"t{n}") for n in (10, 20)]
        if "schedule" in options:
            tenant.items(lambda scan: self.items)


def states(cronfan, job):
    return {item.payload: item.waiting_for or item.state for item in cronfan.items(job)}


def problems(app):
    return {(job.name, each.kind) for job in status.status(app).jobs for each in job.problems if each.kind[:3] != "no_"}


def test_a_dead_child_holds_only_its_parent_and_a_retry_lets_both_go_on(app, stage):
    shop, deaths = Tenants(app, {"per_group": 1}, schedule="@monthly", covers="previous_month", catch_up="all"), []
    mail = app.job("mail", each=shop.user)(lambda ctx, cents: None)
    app.on_dead(lambda ctx, item: deaths.append((item.key, item.period)))
    shop.broken.add(22)
    cronfan = stage(app)
    assert cronfan.run(shop.tenant, "2026-02").state == "running"
    assert states(cronfan, shop.tenant) == {10: "done", 20: "users"}
    assert (problems(app), deaths) == ({("user", "dead_items")}, [("2", "2026-02")])
    assert sorted(call[:3] for call in shop.calls) == [(t, key, "2026-02") for t in ("t10", "t20") for key in "123"]
    assert len({call[3] for call in shop.calls}) == 6
    assert sorted((each.period, each.outcome) for each in shop.user.history(2)) == [
        ("2026-02", "dead"),
        ("2026-02", "done"),
    ]
    with pytest.raises(UsageError, match="2 parents have a child '2'"):
        shop.user.get(2, "2026-02")

    shop.broken.clear()
    assert shop.user.retry(period="2026-02").items == 1
    cronfan.drain()
    assert shop.tenant.get(20, "2026-02").result == {"1": 21, "2": 22, "3": 23}
    assert (cronfan.runs(shop.tenant)[0].state, problems(app), shop.listings) == ("succeeded", set(), [10, 20])
    assert len({call[3] for call in shop.calls}) == 6
    assert sorted(item.payload for item in cronfan.items(mail, period="2026-02")) == [11, 12, 13, 21, 22, 23]

    shop.user.redo(period="2026-02", group="t10", followers="all")
    cronfan.drain()
    assert problems(app) == {("tenant", "stale")}
    assert sorted(item.payload for item in cronfan.items(mail) if item.generation) == [11, 12, 13]
    shop.tenant.redo(period="2026-02", stale=True, refresh=False)
    cronfan.drain()
    assert (problems(app), len({call[3] for call in shop.calls})) == (set(), 12)


@pytest.mark.parametrize("skip", [False, True])
def test_a_cancelled_child_makes_gather_raise_unless_it_may_be_skipped(app, stage, skip):
    shop = Tenants(app, skip_cancelled=skip)
    shop.broken.add(12)
    cronfan = stage(app)
    shop.tenant.enqueue(10, key="a")
    cronfan.drain()
    shop.user.cancel(keys=[2])
    cronfan.drain()
    if skip:
        assert shop.tenant.get("a").result == {"1": 11, "3": 13}
        return
    assert "1 of its children in user was cancelled" in shop.tenant.get("a").last_error
    shop.broken.clear()
    shop.user.retry(state="cancelled")
    shop.tenant.retry()
    cronfan.drain()
    assert (shop.tenant.get("a").result, shop.user.get(2).result) == ({"1": 11, "2": 12, "3": 13}, 12)


def test_children_are_cancelled_retried_and_pruned_with_their_ancestors(app, stage, monkeypatch):
    monkeypatch.setattr(gathering, "BATCH", 1)
    shop = Tenants(app, {"keep": 60}, keep=60)
    app.job("mail", each=shop.user)(lambda ctx, cents: None)
    region = app.job("region", keep=5 * DAY)(lambda ctx: list(ctx.gather("tenants", shop.tenant, shop.items)))
    shop.broken |= {12, -13, -23}
    cronfan = stage(app)
    region.enqueue(key="a")
    cronfan.drain()
    region.cancel(keys=["a"])
    cronfan.drain()
    assert set(states(cronfan, shop.tenant).values()) == {"cancelled"}
    assert sorted(cents for cents, state in states(cronfan, shop.user).items() if state != "done") == [12, 13, 23]
    assert set(states(cronfan, shop.user).values()) == {"done", "cancelled"}

    shop.broken.clear()
    region.retry(state="cancelled")
    cronfan.advance(days=4)
    assert (region.get("a").state, list(states(cronfan, shop.user).values())) == ("done", ["done"] * 6)
    assert len(shop.calls) == 9
    cronfan.advance(days=2)
    for table in ("items", "gathers", "checkpoints", "waits"):
        assert cronfan.sql(f"SELECT count(*) FROM cronfan_{table}") == [(0,)]


@pytest.mark.parametrize("parent", ["cancelled", "redone"])
def test_a_child_whose_parent_has_given_it_up_keeps_its_outcome(app, stage, parent):
    shop = Tenants(app)
    shop.broken |= {12} if parent == "cancelled" else set()
    cronfan = stage(app)
    shop.tenant.enqueue(10, key="a")
    cronfan.drain()
    first = {item.payload: item.id for item in cronfan.items(shop.user)}
    shop.tenant.cancel(keys=["a"]) if parent == "cancelled" else shop.tenant.redo(keys=["a"])
    cronfan.drain()
    before = {item.id: (item.state, item.generation) for item in cronfan.items(shop.user) if item.id in first.values()}

    with pytest.raises(UsageError, match="Retry or redo their parent"):
        amendments.redo(app, Selection("user", item_id=first[11]))
    if parent == "cancelled":
        with pytest.raises(UsageError, match="Retry or redo their parent"):
            shop.user.retry(keys=["2"], state="cancelled")
    assert shop.user.redo(all=True).items == (3 if parent == "redone" else 0)
    cronfan.drain()

    assert {item.id: (item.state, item.generation) for item in cronfan.items(shop.user) if item.id in before} == before


def test_cancel_running_of_a_parent_stops_its_running_child(app, stage):
    @app.job("child")
    def child(ctx):
        parent.cancel(keys=["a"], running=True)
        wake_items(cronfan.term, cronfan._error_log)

    parent = app.job("parent")(lambda ctx: ctx.gather("one", child, [Item(1)]))
    cronfan = stage(app)
    parent.enqueue(key="a")
    cronfan.drain()
    assert child.get(1).state == "cancelled"


def test_a_parent_that_fails_between_pages_stores_each_child_once_and_may_read_its_session(app, stage, monkeypatch):
    monkeypatch.setattr(methods, "PAGE_ITEMS", 2)
    child = app.job("child", result=True, batch=3)(lambda ctx, numbers: numbers)

    def listed(ctx):
        rows = ctx.session.execute(text(" UNION ALL ".join(f"SELECT {n}" for n in range(1, 8))))
        for (number,) in rows:
            assert number < 6 or ctx.attempt > 1
            yield Item(number, number)

    @app.job("parent", result=True)
    def parent(ctx) -> int:
        assert list(ctx.gather("none", child, [])) == []
        return sum(number for _, number in ctx.gather("all", child, listed(ctx)))

    cronfan = stage(app)
    parent.enqueue(key="a", group="g")
    cronfan.drain()
    assert (parent.get("a").result, len(cronfan.items(child))) == (28, 7)


def test_a_parent_is_woken_although_the_worker_of_its_last_child_died_first(app, stage, monkeypatch):
    shop = Tenants(app)
    cronfan = stage(app)
    monkeypatch.setattr(cronfan._store, "_wake_parents", lambda *_: None)
    shop.tenant.enqueue(10, key="a")
    cronfan.drain()
    assert shop.tenant.get("a").waiting_for == "users"
    stage(app).drain(wait=False)
    assert shop.tenant.get("a").state == "done"


def test_gathers_that_could_never_end_or_would_lose_an_item_are_refused(app, stage):
    once = {"retry": Retry(attempts=1)}
    deep = app.job("deep", **once)(lambda ctx: ctx.gather("down", deep, [Item(1)]))
    own = app.job("own", per_group=1, **once)(lambda ctx: ctx.gather("down", via, [Item(1)]))
    via = app.job("via", **once)(lambda ctx: ctx.gather("down", own, [Item(1)]))
    twice = app.job("twice", **once)(lambda ctx: ctx.gather("down", deep, [Item(1, "a"), Item(1, "b")]))
    cronfan = stage(app)
    for job in deep, own, twice:
        job.enqueue(group="g")
    cronfan.drain()
    errors = {job.name: cronfan.items(job, state="dead")[0].last_error for job in (deep, via, twice)}
    assert "more than 10 levels" in errors["deep"]
    assert "own has a limit per group" in errors["via"]
    assert "already has another payload" in errors["twice"]
    assert len(cronfan.items(deep)) == 11


def test_a_child_that_is_revived_while_results_are_read_pushes_out_no_other(app, stage):
    @app.job("user", result=True)
    def user(ctx, number: int) -> int:
        if number == 0:
            raise Reject("no card")
        return number

    @app.job("tenant", result=True)
    def tenant(ctx) -> int:
        # The 32 that are done fill the first page exactly.
        results = ctx.gather("users", user, range(33), skip_cancelled=True)
        cronfan.sql("UPDATE cronfan_items SET state = 'done', result = '0' WHERE state = 'cancelled'")
        return sum(number for _, number in results)

    cronfan = stage(app)
    tenant.enqueue(key="k")
    cronfan.drain()
    user.cancel(state="dead")
    cronfan.drain()

    assert tenant.get("k").result == sum(range(33))
