"""Changes and rows of the inbox obey cancel, order and `again` before they are items."""

import pytest
from pydantic import BaseModel
from sqlalchemy import text

from cronfan import KeyConflict
from cronfan.admin import intake, reports
from tests.behaviour.test_claims import claim, new_worker
from tests.behaviour.test_inbox import insert, kinds

USUAL_SETUPS = ["sqlite", "postgres", "mysql"]


def noting(app, name="export", **options):
    calls = []
    return app.job(name, **options)(lambda ctx, value: calls.append(value)), calls


def test_a_cancel_covers_changes_and_rows_and_a_retry_brings_them_back(app, stage):
    export, calls = noting(app)
    cronfan = stage(app)
    export.enqueue(0, key="done")
    cronfan.drain()
    export.enqueue(1, key="queued")
    for number, key in enumerate(["done", "queued", "new", "new"], 2):
        export.enqueue(number, key=key, again=True)
    for _ in range(2):
        insert(cronfan, "export", item_key="row", payload="6")
    insert(cronfan, "export", payload="7")

    assert export.cancel(all=True, dry_run=True).items == export.cancel(all=True).items == 5
    export.enqueue(8, key="after", again=True)
    cronfan.drain()
    assert (calls, len(cronfan.items(export, state="cancelled"))) == ([0, 8], 5)

    assert export.retry(state="cancelled").items == 5
    cronfan.drain()
    assert sorted(calls) == [0, 2, 3, 5, 6, 7, 8]


def test_a_cancel_reaches_only_what_it_names(app, stage):
    export, calls = noting(app)
    cronfan = stage(app)
    by_id = export.enqueue("first", key="id").id
    export.enqueue("first", key="its group", group="acme")
    cronfan.drain()
    for key in ("id", "its group", "key", "KEY", "taken back", "changed later"):
        export.enqueue(key, key=key, again=True)
    for group in ("acme", "ACME"):
        insert(cronfan, "export", item_group=group, payload=f'"{group}"')

    assert export.cancel(state="dead").items == 0
    named = export.cancel(keys=["key", "taken back", "changed later", "none"])
    assert (named.items, named.unmatched) == (3, ["none"])
    assert (export.cancel(id=by_id).items, export.cancel(group="acme").items) == (1, 2)
    assert export.retry(keys=["taken back"], state="cancelled").items == 1
    export.enqueue("later", key="changed later", again=True)
    cronfan.drain()
    assert sorted(calls[2:]) == ["ACME", "KEY", "later", "taken back"]


@pytest.mark.parametrize("running", [False, True])
def test_a_cancel_covers_a_change_that_waits_for_an_attempt(app, stage, running):
    export, calls = noting(app)
    slow = new_worker(cronfan := stage(app))
    (task,) = claim(slow, export, [export.enqueue(1, key=7).id])
    export.enqueue(2, key=7, again=True)
    cronfan.drain()

    export.cancel(all=True, running=running)
    cronfan._execute(task)
    slow.record("export", [task])
    cronfan.drain()
    assert (calls, export.get(7).state, export.get(7).payload) == ([1], "cancelled", 2)


def test_rows_wait_for_their_job_and_go_ahead_of_later_work(app, stage, new_app):
    cronfan = stage(app)
    insert(cronfan, "ledger", item_group="acme", payload='"create"')
    insert(cronfan, "export", item_key="k", again=True, payload='"v1"')
    cronfan.drain()
    assert kinds(app) == {"rejected_input"}

    deployed = new_app()
    (ledger, entries), (export, versions) = noting(deployed, "ledger", ordered=True), noting(deployed)
    cronfan = stage(deployed)
    insert(cronfan, "ledger", item_group="acme", payload='"update"')
    ledger.enqueue("delete", group="acme")
    export.enqueue("v2", key="k", again=True)
    cronfan.drain()
    assert (entries, versions, kinds(deployed)) == (["create", "update", "delete"], ["v2"], set())


@pytest.mark.parametrize("bad", [{"item_key": "bad", "payload": "{"}, {"item_key": "known", "payload": "9"}])
@pytest.mark.parametrize("mend", ["retry", "discard", "delete"])
def test_a_rejected_row_blocks_its_ordered_group_and_no_other(app, stage, bad, mend):
    ledger, entries = noting(app, "ledger", ordered=True)
    cronfan = stage(app)
    insert(cronfan, "ledger", item_group="acme", item_key="known", payload="1")
    insert(cronfan, "ledger", item_group="acme", **bad)
    insert(cronfan, "ledger", item_group="acme", payload="3")
    insert(cronfan, "ledger", item_group="ACME", payload="0")
    cronfan.drain()
    assert ledger.enqueue(4, key="python", group="acme") == (0, True)
    with pytest.raises(KeyConflict):
        ledger.enqueue(5, key="known", group="acme")
    cronfan.drain()
    (rejected,) = intake.rejected(app)
    assert (sorted(entries), "ordered group waits" in rejected.reason) == ([0, 1], True)

    if mend == "delete":
        cronfan.sql(f"DELETE FROM cronfan_inbox WHERE id = {rejected.id}")
    else:
        cronfan.sql(f"UPDATE cronfan_inbox SET item_key = 'mended', payload = '2' WHERE id = {rejected.id}")
        assert intake.settle_rejected(app, None, retry=mend == "retry") == 1
    cronfan.drain()
    assert (entries[2:], kinds(app)) == ([2, 3, 4] if mend == "retry" else [3, 4], set())
    assert ledger.enqueue(6, group="acme").id > 0


def test_a_change_that_is_retried_late_does_not_undo_a_later_one(app, stage):
    export, calls = noting(app)
    cronfan = stage(app)
    insert(cronfan, "export", item_key="k", again=True, payload="{")
    insert(cronfan, "export", item_key="k", again=True, payload="2")
    cronfan.drain()
    cronfan.sql("UPDATE cronfan_inbox SET payload = '1'")
    intake.settle_rejected(app, None, retry=True)
    cronfan.drain()
    assert (calls, export.get("k").payload) == ([2, 2], 2)


@pytest.mark.parametrize("way", ["python", "inbox"])
def test_of_two_changes_the_later_wins_whichever_commits_last(app, stage, way):
    export, calls = noting(app)
    cronfan = stage(app)
    if not cronfan.database.dialect.concurrent_writers:
        pytest.skip("SQLite has one write lock")

    def change(connection, version):
        if way == "python":
            export.enqueue(version, key="k", again=True, session=connection)
        else:
            row = "INSERT INTO cronfan_inbox (job, item_key, payload, again) VALUES ('export', 'k', :version, true)"
            connection.execute(text(row), {"version": str(version)})

    with cronfan.engine.begin() as slow:
        change(slow, 1)
        with cronfan.engine.begin() as quick:
            change(quick, 2)
        cronfan.drain()
    cronfan.drain()
    assert calls == [2, 2]


def test_a_change_wins_after_the_inboxs_ids_have_started_again(app, stage):
    _, calls = noting(app)
    cronfan = stage(app)
    for row_id, minute in [(50, 1), (1, 2)]:
        made = f"2026-03-10 11:0{minute}:00"
        insert(cronfan, "export", id=row_id, item_key="k", again=True, payload=str(minute), created_at=made)
        cronfan.drain()
    assert calls == [1, 2]


def test_wait_sees_a_row_that_will_run_the_key_again(app, stage):
    export, _ = noting(app)
    cronfan = stage(app)
    export.enqueue(1, key="k")
    cronfan.drain()
    insert(cronfan, "export", item_key="k", again=True, payload="2")
    assert reports.is_coming(app, "export", "k") and not reports.is_coming(app, "export", "K")


@pytest.mark.parametrize("per_group", [None, 1])
def test_a_change_moves_its_item_and_the_followers_to_the_group_that_it_names(app, stage, per_group):
    seen = []

    def note(ctx, version):
        seen.append((ctx.job, version, ctx.group))

    export = app.job("export", per_group=per_group)(note)
    app.job("notify", each=export, per_group=per_group)(note)
    cronfan = stage(app)
    export.enqueue(1, key="k", group="old", delay=60)
    export.enqueue(2, key="k", group="waiting", again=True)
    cronfan.advance(59)
    assert seen == []
    cronfan.advance(1)
    export.enqueue(3, key="k", group="new", again=True)
    export.enqueue(4, key="k", again=True)
    cronfan.drain()
    assert seen == [("export", 2, "waiting"), ("notify", 2, "waiting"), ("export", 4, "new"), ("notify", 4, "new")]
    assert cronfan.sql("SELECT count(*) FROM cronfan_group_items") == [(0,)]


def test_a_row_with_another_payload_for_a_known_key_is_rejected(app, stage):
    class Refund(BaseModel):
        cents: int
        note: str = ""

    @app.job("refund")
    def refund(ctx, given: Refund):
        pass

    cronfan = stage(app)
    refund.enqueue(Refund(cents=100), key="k")
    insert(cronfan, "refund", item_key="k", payload='{"cents": 100}')
    insert(cronfan, "refund", item_key="k", payload='{"cents": 800}', on_conflict="ignore")
    insert(cronfan, "refund", item_key="k", payload='{"cents": 900}')
    insert(cronfan, "refund", item_key="new", payload='{"cents": 1}', again=True)
    insert(cronfan, "refund", item_key="new", payload='{"cents": 2}')
    cronfan.drain()
    rejected = {row.payload: "already has another payload" in row.reason for row in intake.rejected(app)}
    assert rejected == {'{"cents": 900}': True, '{"cents": 2}': True}
    assert [refund.get(key).payload.cents for key in ("k", "new")] == [100, 1]
