"""Seeds with steps, signals and children, and proof that they notice when a safeguard is taken out."""

import re

import pytest
from sqlalchemy import BigInteger, bindparam

from cronfan.engine import waking
from cronfan.store.items import checkpoints
from cronfan.store.schema.tables import items
from tests.simulation.trial import explain, run_trial
from tests.simulation.waits.trial import WaitsTrial

EVENTS = 60


@pytest.mark.ci
@pytest.mark.parametrize(("database", "seed"), [("sqlite", 1), ("postgres", 4)])
def test_a_seed_repeats_no_step_and_misses_no_signal(new_database, database, seed):
    report = run_trial(new_database(database), seed, EVENTS, kind=WaitsTrial)
    assert not report.failure, explain(report, seed, database, EVENTS, option="--waits")
    assert all(any(f"kind={kind}" in line for line in report.log) for kind in ("step", "wait_for", "gather"))


def _remove_checkpoint_fence(monkeypatch):
    any_claim = items.update().where(items.c.id == bindparam("held_id"), bindparam("held_token", type_=BigInteger) != 0)
    monkeypatch.setattr(checkpoints, "_RENEW", any_claim.values(attempts=0))


def _deliver_no_signal(monkeypatch):
    monkeypatch.setattr(waking, "deliver_signals", lambda tx: False)


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("sabotage", "promise"),
    [
        (_remove_checkpoint_fence, "holds the claim stores a step|UNIQUE constraint failed: cronfan_checkpoints"),
        (_deliver_no_signal, "Every item is woken"),
    ],
)
def test_it_fails_without_a_safeguard(monkeypatch, tmp_path, sabotage, promise):
    sabotage(monkeypatch)
    reports = (
        (seed, run_trial(f"sqlite:///{tmp_path}/{seed}.db", seed, EVENTS, kind=WaitsTrial)) for seed in range(1, 40)
    )
    seed, failure = next(((seed, report.failure) for seed, report in reports if report.failure), (None, ""))
    print(f"Measured: seed {seed} fails: {failure[:200]}")
    assert re.search(promise, failure)
