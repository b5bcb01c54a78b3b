"""A few seeds, and proof that the simulation notices when a safeguard is taken out of cronfan."""

from functools import partial

import pytest
from sqlalchemy import select

from cronfan.engine import awaiting, budgeting, following, gating, outcomes
from cronfan.model import planning
from cronfan.store.cluster.leases import Term
from cronfan.store.items import transitions as item_transitions
from cronfan.store.schema.tables import items
from cronfan_worker.process.fit import Fit
from tests.simulation.deploys.trial import DeployTrial
from tests.simulation.months import MonthTrial
from tests.simulation.trial import explain, run_trial

EVENTS = 400
DEPLOYS = 10


@pytest.mark.parametrize(("database", "seed"), [("sqlite", 1), ("postgres", 2)])
def test_a_seed_keeps_every_promise(new_database, database, seed):
    report = run_trial(new_database(database), seed, EVENTS)
    assert not report.failure, explain(report, seed, database, EVENTS)
    assert any("state=succeeded" in line for line in report.log)


@pytest.mark.ci
@pytest.mark.parametrize(("database", "seed"), [("sqlite", 2), ("postgres", 4)])
def test_a_seed_is_right_through_its_deploys(new_database, database, seed):
    report = run_trial(new_database(database), seed, DEPLOYS, kind=DeployTrial)
    assert not report.failure, explain(report, seed, database, DEPLOYS, option="--deploys")
    assert report.faults["deploy"] == DEPLOYS and any("state=succeeded" in line for line in report.log)


@pytest.mark.ci
def test_a_seed_gives_each_month_its_days(new_database):
    report = run_trial(new_database("sqlite"), 2, 3, kind=MonthTrial)
    assert not report.failure, explain(report, 2, "sqlite", 3, option="--months")
    assert any(" bill " in line and "state=succeeded" in line for line in report.log)


@pytest.mark.long
@pytest.mark.parametrize(
    ("module", "name", "promise"),
    [
        (awaiting, "inputs_if_ready", "A month starts only with all its days"),
        (following, "_outdate_readers", "A month has the sum of its days, or shows as stale"),
    ],
)
def test_months_fail_without_a_safeguard(monkeypatch, tmp_path, module, name, promise):
    monkeypatch.setattr(module, name, lambda *_: [])
    reports = (run_trial(f"sqlite:///{tmp_path}/{seed}.db", seed, 6, kind=MonthTrial) for seed in range(1, 20))
    assert promise in next((report.failure for report in reports if report.failure), "no seed failed")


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
    monkeypatch.setattr(item_transitions, "take_back_cancel", lambda tx, ids: None)


def _remove_canary_limit(monkeypatch):
    monkeypatch.setattr(gating, "limit_page", lambda tx, run, batch, definition: (run, batch))


def _resend_nothing(monkeypatch):
    monkeypatch.setattr(budgeting.budgets, "queued_ids", lambda tx, run, after, limit: [])


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("sabotage", "only", "promise"),
    [
        (_remove_completion_fence, ["enqueue"], "Session writes commit with their item, exactly once"),
        (_remove_leader_fence, ["enqueue"], "A deposed leader writes nothing"),
        (_let_cancels_stand, ["enqueue", "cancel", "retry"], "An item whose cancel was taken back is retried"),
        (_remove_canary_limit, ["enqueue", "approve"], "Only the canary's items exist before it passes"),
        (_resend_nothing, ["enqueue", "approve"], "Everything drains"),
    ],
)
def test_it_fails_without_a_safeguard(monkeypatch, tmp_path, sabotage, only, promise):
    sabotage(monkeypatch)
    failures = (run_trial(f"sqlite:///{tmp_path}/{seed}.db", seed, only=only).failure for seed in range(1, 40))
    assert promise in next(filter(None, failures), "no seed failed")


def _remove_revision_check(monkeypatch):
    monkeypatch.setattr(Fit, "misfits", lambda self, job, items: [])


def _remove_tiling(monkeypatch):
    """After an edit, the planner goes on from the present, and gives each period the bounds of its key."""
    edited = planning.edited

    def forget(cursor, old, new, now):
        return edited(cursor if old == new else None, old, new, now)

    monkeypatch.setattr(planning, "edited", forget)


def _remove_convergence(monkeypatch):
    feed_run = following._feed_run

    def only_for_a_run_that_starts(tx, link, parent, *, wait):
        return parent.started_at == tx.now and feed_run(tx, link, parent, wait=wait)

    monkeypatch.setattr(following, "_feed_run", only_for_a_run_that_starts)


@pytest.mark.long
@pytest.mark.parametrize(
    ("sabotage", "promises"),
    [
        (_remove_revision_check, ["No handler gets a payload that it would misread"]),
        (_remove_tiling, ["Runs and skips tile a job's time"]),
        (_remove_convergence, ["All work is done, or a problem names", "The problems' fixes finish the work"]),
    ],
)
def test_deploys_fail_without_a_safeguard(monkeypatch, tmp_path, sabotage, promises):
    sabotage(monkeypatch)
    reports = {seed: partial(run_trial, f"sqlite:///{tmp_path}/{seed}.db", seed, DEPLOYS) for seed in range(1, 40)}
    seed, failure = next(
        ((seed, failure) for seed, run in reports.items() if (failure := run(kind=DeployTrial).failure)), (None, "")
    )
    print(f"Measured: seed {seed} fails: {failure[:200]}")
    assert any(promise in failure for promise in promises)
