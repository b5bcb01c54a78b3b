"""How runs share the source processes."""

from cronfan_scheduler.fan_out.turns import Turns


def play(needs, processes, seconds):
    """`needs` gives each run's arrival, and the unbroken time that its source takes. Returns when each ended."""
    turns, scanning, ended, served = Turns(processes, 5), {}, {}, dict.fromkeys(needs, 0)
    for now in range(seconds):
        for run, began in list(scanning.items()):
            served[run] += 1
            if now - began >= needs[run][1]:
                ended[run] = now
                del scanning[run]
        present = [run for run, (arrival, _) in needs.items() if arrival <= now and run not in ended]
        turns.track(present, now)
        for run in turns.in_order([run for run in present if run not in scanning]):
            if len(scanning) == processes or not turns.may_begin(run, scanning):
                scanning.pop(turns.make_way_for(run, scanning, now), None)
            if len(scanning) < processes and turns.may_begin(run, scanning):
                turns.begin(run, now)
                scanning[run] = now
    return ended, served


HANGING = dict.fromkeys(range(16), (0, float("inf")))


def test_sources_that_never_end_each_get_half_an_even_share_at_least():
    _, served = play(HANGING, 4, 5000)
    assert min(served.values()) > 4 * 5000 / len(HANGING) / 2


def test_a_quick_source_does_not_wait_for_long_turns():
    ended, _ = play(HANGING | {"quick": (3000, 1)}, 4, 3100)
    assert ended["quick"] <= 3006


def test_a_source_that_starts_from_the_top_ends_among_hanging_and_frequent_ones():
    frequent = {f"quick {at}": (at, 1) for at in range(100, 3900, 10)}
    ended, _ = play(HANGING | frequent | {"slow": (0, 100)}, 4, 4000)
    assert ended.keys() == {"slow", *frequent}


def test_one_process_serves_everyone():
    ended, _ = play({"hanging": (0, float("inf")), "slow": (0, 30), "quick": (50, 1)}, 1, 400)
    assert ended.keys() == {"slow", "quick"}


def test_nobody_is_stopped_while_there_are_enough_processes():
    ended, _ = play(dict.fromkeys(range(4), (0, 100)), 4, 200)
    assert set(ended.values()) == {100}
