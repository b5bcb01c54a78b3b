"""A few seeds, and proof that the simulation notices when a safeguard is taken out of cronfan."""

import pytest
from sqlalchemy import select

from cronfan.store import item_changes, outcomes
from cronfan.store.leader import Term
from cronfan.store.tables import items
from tests.simulation.trial import explain, run_trial

EVENTS = 400


@pytest.mark.parametrize(("database", "seed"), [("sqlite", 1), ("postgres", 2)])
def test_a_seed_keeps_every_promise(new_database, database, seed):
    report = run_trial(new_database(database), seed, EVENTS)
    assert not report.failure, explain(report, seed, database, EVENTS)
    assert any("state=succeeded" in line for line in report.log)


def test_a_seed_replays_exactly(tmp_path):
    first, second = (run_trial(f"sqlite:///{tmp_path}/{name}.db", 3, 100) for name in ("first", "second"))
    assert first == second


def _remove_completion_fence(monkeypatch):
    fenced = outcomes.complete

    def complete(tx, job, completions, **options):
        tokens = dict(tx.execute(select(items.c.id, items.c.token)).all())
        return fenced(tx, job, [each._replace(token=tokens.get(each.item_id)) for each in completions], **options)

    monkeypatch.setattr(outcomes, "complete", complete)


def _remove_leader_fence(monkeypatch):
    monkeypatch.setattr(Term, "_fence", lambda term, tx: None)


def _let_cancels_stand(monkeypatch):
    monkeypatch.setattr(item_changes, "take_back_cancel", lambda tx, ids: None)


@pytest.mark.long
@pytest.mark.parametrize(
    ("sabotage", "only", "promise"),
    [
        (_remove_completion_fence, ["enqueue"], "Session writes commit with their item, exactly once"),
        (_remove_leader_fence, ["enqueue"], "A deposed leader writes nothing"),
        (_let_cancels_stand, ["enqueue", "cancel", "retry"], "An item whose cancel was taken back is retried"),
    ],
)
def test_it_fails_without_a_safeguard(monkeypatch, tmp_path, sabotage, only, promise):
    sabotage(monkeypatch)
    failures = (run_trial(f"sqlite:///{tmp_path}/{seed}.db", seed, only=only).failure for seed in range(1, 40))
    assert promise in next(filter(None, failures), "no seed failed")
