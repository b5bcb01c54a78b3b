"""`again=True`: an item that runs once more whenever its subject changes."""

import pytest
from sqlalchemy.orm import Session

from cronfan import Reject, UsageError
from tests.behaviour.test_claims import claim, new_worker


def exporting(app, **options):
    calls = []

    def note(ctx, version):
        calls.append((ctx.job, version, ctx.generation, ctx.idempotency_key))
        if version == "bad":
            raise Reject("no")
        return version

    export = app.job("export", result=True, **options)(note)
    app.job("notify", each=export, **options)(note)
    return export, calls


def test_ten_edits_are_exported_once_and_a_later_one_again_with_its_followers(app, stage):
    export, calls = exporting(app, per_group=1)
    harness = stage(app)
    for version in range(10):
        export.enqueue(version, key=7, group="acme", again=True, delay=60)
        harness.advance(5)
    assert calls == []
    harness.advance(10)

    with Session(harness.engine) as session:
        export.enqueue("rolled back", key=7, again=True, session=session)
    harness.drain()
    assert not export.enqueue("bad", key=7, again=True).created
    assert export.wait(7).state == "dead"
    export.enqueue(10, key=7, again=True, delay=60)
    harness.advance(60)

    assert [call[:3] for call in calls] == [
        ("export", 9, 0),
        ("notify", 9, 0),
        ("export", "bad", 1),
        ("export", 10, 2),
        ("notify", 10, 1),
    ]
    assert export.get(7).attempts == 1


def test_a_change_waits_for_the_running_attempt_and_holds_up_no_other_key(app, stage):
    export, calls = exporting(app)
    slow = new_worker(harness := stage(app))
    (task,) = claim(slow, export, [export.enqueue(1, key=7).id])

    for key, version in [(7, 2), (7, 3), (8, "other")]:
        export.enqueue(version, key=key, again=True)
    harness.drain()
    assert [call[1] for call in calls] == ["other"] * 2
    harness._execute(task)
    slow.record("export", [task])

    assert app.jobs["notify"].wait(7).payload == 3
    assert [call[1] for call in calls if call[0] == "export"] == ["other", 1, 3]


def test_an_idempotency_key_never_repeats_even_after_pruning(app, stage):
    export, calls = exporting(app, keep=60)
    harness = stage(app)
    for version in range(0, 6, 2):
        export.enqueue(version, key=7, again=version == 2)
        harness.drain()
        export.enqueue(version + 1, key=7, again=True)
        harness.drain()
        harness.advance(hours=1)
        assert export.get(7) is None

    keys = [key for _, version, _, key in calls if version != 4]
    assert len(keys) == len(set(keys)) == 10


def test_again_needs_a_key_and_no_period(app, stage):
    export, _ = exporting(app)
    stage(app)
    for options in ({}, {"key": 7, "period": "2026-02"}):
        with pytest.raises(UsageError, match="again needs a key"):
            export.enqueue(again=True, **options)


def test_a_change_starts_a_cancelled_follower_again(app, stage):
    export, calls = exporting(app)
    harness, notify = stage(app), app.jobs["notify"]
    notify.pause()
    export.enqueue(1, key=7, again=True)
    harness.drain()
    assert notify.cancel(keys=[7]).items == 1
    notify.resume()

    export.enqueue(2, key=7, again=True)
    harness.drain()
    assert [call[:2] for call in calls] == [("export", 1), ("export", 2), ("notify", 2)]
