"""The state machine of a run, walked through every state that it can reach."""

from contextlib import suppress

import pytest

from cronfan.model.budgets import Budget
from cronfan.model.run_states import Counts, Lifecycle, Phase, RunState, Stage, WrongStage

COUNTS = [Counts(), Counts(done=1), Counts(done=1, dead=1), Counts(cancelled=1), Counts(queued=1), Counts(running=1)]
FAILED = Lifecycle(RunState.FAILED, Phase.CLOSED)
TRANSITIONS = [
    *(("start", {"scan": scan}) for scan in (True, False)),
    *(("end_scan", {"complete": complete}) for complete in (True, False)),
    *(("finish", {"counts": counts, "parent": parent}) for counts in COUNTS for parent in (None, FAILED)),
    *(("finish", {"counts": counts, "parent": None, "tolerate": Budget(1)}) for counts in COUNTS),
    *(("prune", {"items_left": left}) for left in (True, False)),
    *((name, {}) for name in ("reopen", "revive", "cancel", "resume", "rescan")),
]


def walk():
    reached, steps = [Lifecycle()], []
    for before in reached:
        for name, arguments in TRANSITIONS:
            with suppress(WrongStage):
                steps.append((before, name, arguments, after := getattr(before, name)(**arguments)))
                if after not in reached:
                    reached.append(after)
    return reached, steps


REACHED, STEPS = walk()


def test_every_state_and_stage_is_reached():
    assert {run.state for run in REACHED} == set(RunState) and {run.stage for run in REACHED} == set(Stage)


def test_a_run_closes_only_without_unfinished_items_and_succeeds_only_when_whole():
    closings = [step for step in STEPS if step[0].is_open and not step[3].is_open]
    assert {name for _, name, _, _ in closings} == {"finish"}
    for before, _, arguments, after in closings:
        counts = arguments["counts"]
        assert not counts.queued and not counts.running
        assert after.state in (RunState.SUCCEEDED, RunState.FAILED, RunState.CANCELLED)
        if after.succeeded:
            assert before.fanned_out and not before.cancelling and not counts.dead and arguments["parent"] is None


def test_followers_go_on_only_after_a_whole_run_with_no_more_dead_items_than_it_tolerates():
    becoming_usable = [step for step in STEPS if step[3].usable and not step[0].usable]
    assert {after.state for _, _, _, after in becoming_usable} == {RunState.SUCCEEDED, RunState.FAILED}
    for before, name, arguments, _ in becoming_usable:
        assert name == "finish" and before.fanned_out and not before.cancelling and arguments["parent"] is None
        assert not arguments["counts"].dead or "tolerate" in arguments


def test_only_resume_takes_back_a_cancel_and_no_source_is_read_until_then():
    assert {name for before, name, _, after in STEPS if before.cancelling and not after.cancelling} == {"resume"}
    assert not any(run.cancelling and run.stage is Stage.SCANNING for run in REACHED)


def test_a_run_whose_pruning_has_begun_never_opens_again():
    assert {name for before, name, _, _ in STEPS if before.pruned} == {"prune"}
    with pytest.raises(WrongStage):
        Lifecycle().prune(items_left=False)
