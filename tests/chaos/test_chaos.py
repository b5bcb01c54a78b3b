"""A short chaos run, and proof that its judge sees each kind of damage."""

import time

import pytest

from tests.chaos.faults import DROPPED_PACKETS, FAULTS
from tests.chaos.operators import OPERATORS
from tests.chaos.rounds import draw_rounds, kinds_for
from tests.chaos.trial import run_trial
from tests.chaos.verdict import KINDS, judge
from tests.chaos.workload import Workload
from tests.servers import has_namespaces

NOTHING_WRONG = {kind: [] for kind in KINDS}


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_short_run_loses_and_repeats_nothing(tmp_path):
    # Only the reconciler brings back what the wipe loses.
    rounds = [
        ["partition a worker", "cancel a run, and retry it"],
        ["promote a lagging standby", "kill the leader"],
        ["kill a worker process", "wipe the broker"],
    ]

    verdict = run_trial(tmp_path, "postgres+rabbitmq", 1, 2000, rounds)

    # Bounds on time belong to the long matrix.
    del verdict.problems["resumed late"]
    assert not any(verdict.problems.values()), verdict.problems
    assert verdict.items >= 2000


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("setup", ["postgres", "mysql", "mariadb+rabbitmq", "sqlite+rabbitmq"])
def test_drawn_faults_lose_and_repeat_nothing(tmp_path, setup):
    assert run_trial(tmp_path, setup, 11, 3000, draw_rounds(11, 6, setup)).problems == NOTHING_WRONG


def test_a_seed_fixes_its_faults_and_draws_every_kind():
    kinds = kinds_for("postgres+rabbitmq")
    rounds = draw_rounds(1, len(kinds), "postgres+rabbitmq")
    possible = {name for name in FAULTS | OPERATORS if has_namespaces() or name not in DROPPED_PACKETS}

    assert rounds == draw_rounds(1, len(kinds), "postgres+rabbitmq") != draw_rounds(2, len(kinds), "postgres+rabbitmq")
    assert sorted(name for names in rounds for name in names) == sorted(possible)


def test_the_judge_sees_each_kind_of_damage(new_system):
    system = new_system("sqlite")
    workload = Workload(system, 10, 1)
    workload.release_wave()
    for _ in range(2):
        system.sql("INSERT INTO writes VALUES ('invoices wave1 0')")
    system.sql("INSERT INTO writes VALUES ('invoices wave0 0')")
    system.sql("UPDATE cronfan_runs SET job = 'ticks', period = job, scheduled_at = '2026-01-01 00:00:00.000000'")
    ticks = workload.ticks(until=time.time())

    problems = judge(system, workload, ticks, 0, [("quick", 1), ("slow", 60)]).problems

    assert set(problems["lost"]) == (workload.notes | workload.writes) - {"invoices wave1 0"}
    assert problems["duplicated writes"] == ["invoices wave1 0"]
    assert problems["wrong period"] == ["invoices wave0 0"]
    assert problems["resumed late"] == ["slow (60.0 s)"]
    assert len(problems["duplicate runs"]) == 1
    assert set(problems["missing periods"]) == ticks != set()
    assert len(problems["stuck"]) == 3 + 2 + 40 + 4
