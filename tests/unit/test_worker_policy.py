"""The worker's timing rules, on a clock that the test passes in."""

import math

import pytest

from cronfan_worker.liveness import ProgressWatch
from cronfan_worker.policy import MAX_BATCH, Policy, Prefetch, free_threads

THREADS = 8
QUICK = 0.0001


@pytest.fixture
def policy():
    return Policy(THREADS, {"work": True, "other": True, "limited": False}, warn_after=30, now=0)


def finish(policy, job, seconds, *, count=1, payload_chars=10, now=0):
    policy.claimed(job, count, count, None, now)
    policy.recorded(job, [seconds] * count, payload_chars * count, now)


def ahead(policy, job):
    return policy.claim_size(job, free=1, jobs_left=1) - 1


def test_an_unknown_job_gets_its_share_of_the_free_threads_and_nothing_ahead(policy):
    assert [policy.claim_size("work", free=8, jobs_left=jobs) for jobs in (1, 2, 3, 20)] == [8, 4, 3, 1]
    assert policy.claim_size("work", free=0, jobs_left=1) == 0


@pytest.mark.parametrize(("seconds", "expected"), [(0.01, 80), (0.1, 8), (0.11, 0), (0, MAX_BATCH - 1)])
def test_a_tenth_of_a_second_of_work_is_claimed_ahead(policy, seconds, expected):
    finish(policy, "work", seconds)

    assert ahead(policy, "work") == expected


def test_nothing_is_claimed_ahead_for_a_limited_job(policy):
    finish(policy, "limited", QUICK)

    assert ahead(policy, "limited") == 0


def test_large_payloads_are_claimed_ahead_by_their_size(policy):
    finish(policy, "work", QUICK, payload_chars=1_000_000)

    assert ahead(policy, "work") == 16


def test_one_slow_batch_ends_claiming_ahead_and_a_quick_one_brings_it_back(policy):
    finish(policy, "work", QUICK)
    finish(policy, "work", 0.15)
    assert ahead(policy, "work") == 0

    finish(policy, "work", 0.01)
    assert ahead(policy, "work") == 10


def test_an_item_that_was_handed_back_ends_claiming_ahead(policy):
    finish(policy, "work", QUICK)
    finish(policy, "work", None)

    assert ahead(policy, "work") == 0


def test_the_next_claim_waits_until_half_of_the_items_ahead_have_started(policy):
    finish(policy, "work", 0.01)

    assert [policy.claim_size("work", free=-waiting, jobs_left=1) for waiting in (80, 41, 40, 0)] == [0, 0, 40, 80]


def test_the_job_with_the_fewest_items_here_goes_first_and_then_the_one_that_waited_longest(policy):
    policy.claimed("work", 3, 3, None, now=1)
    finish(policy, "other", 1, now=3)
    finish(policy, "limited", 1, now=2)

    assert policy.order(["work", "other", "limited"], now=4) == (["limited", "other", "work"], math.inf)


def test_a_job_that_its_limit_holds_back_waits_unless_one_of_its_items_ends(policy):
    policy.claimed("limited", 8, 0, wait=2, now=10)
    assert policy.order(["limited", "work"], now=10.5) == (["work"], 1.5)
    assert policy.order(["limited"], now=12)[0] == ["limited"]

    policy.concurrency_freed("limited")
    assert policy.order(["limited"], now=10.5)[0] == ["limited"]


def test_waiting_items_go_back_only_when_every_thread_has_stayed_busy(policy):
    assert not policy.should_hand_back(oldest_claimed_at=0, free=-5, ready=5, now=0.2)
    assert not policy.should_hand_back(oldest_claimed_at=0, free=-4, ready=5, now=9)
    assert policy.should_hand_back(oldest_claimed_at=0, free=-5, ready=5, now=0.3)


def test_a_process_is_saturated_while_no_thread_is_free_and_nothing_finishes(policy):
    policy.claimed("work", 8, 8, None, now=5)
    assert [policy.is_saturated(0, 5.1), policy.is_saturated(1, 6), policy.is_saturated(0, 6)] == [False, False, True]

    policy.recorded("work", [1], 10, now=6)
    assert not policy.is_saturated(0, 6.1)


@pytest.mark.parametrize(
    ("busy", "expected"),
    [
        ({}, 7),
        ({"work": 7}, 0),
        ({"work": 50}, -43),
        ({"other": 3}, 5),
        ({"other": 50}, 1),
        ({"work": 1, "other": 6}, 1),
    ],
)
def test_one_job_leaves_the_last_thread_to_the_others_however_much_it_has_claimed_ahead(busy, expected):
    assert free_threads("work", busy, THREADS, share=THREADS - 1) == expected
    assert free_threads("work", busy, THREADS, share=THREADS) == THREADS - sum(busy.values())


def test_busy_threads_are_worth_a_warning_at_once_and_then_only_now_and_then(policy):
    assert (policy.busy_too_long(29), policy.busy_too_long(31)) == (None, 31)

    policy.warned(31)
    assert (policy.busy_too_long(100), policy.busy_too_long(400)) == (None, 400)

    finish(policy, "work", 50, now=50)
    assert policy.busy_too_long(90) == 40


def test_quick_items_get_one_thread_until_they_turn_slow_or_have_company(policy):
    finish(policy, "work", QUICK)
    policy.claimed("work", 500, 500, None, now=1)
    assert policy.threads_to_wake("work", ready=500, now=1) == 1
    assert not policy.needs_every_thread(ready=300, now=1.02)
    assert policy.needs_every_thread(ready=299, now=1.04)

    policy.claimed("other", 1, 1, None, now=2)
    assert policy.threads_to_wake("work", ready=300, now=2) == THREADS


def test_the_prefetch_ignores_small_changes():
    prefetch = Prefetch(100)

    assert [prefetch.need(messages) for messages in (140, 40, 200, 8)] == [False, False, True, True]
    assert prefetch.size == 8


def test_the_prefetch_counts_messages_by_the_items_that_they_name():
    prefetch = Prefetch(1000)

    prefetch.offered(100)
    assert prefetch.need(1000) and (prefetch.size, prefetch.items) == (11, 1100)

    prefetch.offered(1)
    assert prefetch.need(1000) and prefetch.size == 1000


def test_the_prefetch_grows_while_messages_are_stale_and_shrinks_after_them():
    prefetch, rounds, left = Prefetch(1), 0, 3000
    while left > 0:
        stale = min(prefetch.size, 1 + prefetch.extra)
        prefetch.after_claim(claimed=0, stale=stale)
        rounds, left = rounds + 1, left - stale
    assert rounds <= 15

    prefetch.after_claim(claimed=1, stale=0)
    assert (prefetch.size, prefetch.extra) == (1, 0)


def test_a_loop_is_stuck_after_two_leases_without_a_step():
    watch = ProgressWatch(lease_seconds=15)

    assert [watch.is_stuck(steps, 10) for steps in (1, 1, 1, 2, 2, 2, 2)] == [False] * 6 + [True]
