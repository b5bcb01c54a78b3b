"""Jobs that share one provider's rate, by priority, and are held together while it is down."""

from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest

from cronfan import Item, Reject, Retry, Unavailable
from tests.behaviour.test_claims import claim, new_worker

USUAL_SETUPS = ["sqlite"]

ONCE = Retry(attempts=1)


class Provider:
    """Notes each call, and fails those for which `is_down(ctx)` is true."""

    def __init__(self, error=ConnectionError("refused")):  # noqa: B008
        self.calls, self.error, self.is_down, self.harness = [], error, lambda ctx: False, None

    def __call__(self, ctx):
        self.calls.append((self.harness.now, ctx.job, ctx.key))
        if self.is_down(ctx):
            raise self.error

    def gaps(self):
        return [round((later[0] - earlier[0]).total_seconds(), 2) for earlier, later in pairwise(self.calls)]

    def down_for(self, **duration):
        until = self.harness.now + timedelta(**duration)
        self.is_down = lambda ctx: self.harness.now < until


def states(harness, job):
    return Counter(item.state for item in harness.items(job))


def test_two_jobs_share_a_rate_evenly_and_an_urgent_one_goes_first(app, stage):
    provider, psp = Provider(), app.limit("psp", rate="2/s")
    charge, payout = (app.job(name, limit=psp)(provider) for name in ("charge", "payout"))
    refund = app.job("refund", limit=psp, priority=10)(provider)
    harness = provider.harness = stage(app)
    for job in (charge, payout):
        job.enqueue_many(map(Item, range(8)))

    harness.advance(2.7)
    refund.enqueue_many(map(Item, range(3)))
    harness.drain()

    jobs = [job for _, job, _ in provider.calls]
    assert Counter(jobs[:6]) == {"charge": 3, "payout": 3} and jobs[6:9] == ["refund"] * 3
    assert len(jobs) == 19 and 0.5 <= min(provider.gaps()) <= max(provider.gaps()) < 0.55


def test_a_shared_concurrency_counts_every_job_beside_their_own_limits(app, stage):
    smtp = app.limit("smtp", concurrency=3)
    mail, digest = app.job("mail", limit=smtp, concurrency=2)(Provider()), app.job("digest", limit=smtp)(Provider())
    worker = new_worker(stage(app))
    for job in (mail, digest):
        job.enqueue_many(map(Item, range(5)))

    assert [len(claim(worker, job)) for job in (mail, digest, mail, digest)] == [2, 1, 0, 0]


@pytest.mark.parametrize("count", [40, pytest.param(10_000, marks=[pytest.mark.long, pytest.mark.timeout(900)])])
def test_ten_minutes_of_outage_use_no_attempt_and_only_probes_call(app, stage, count):
    provider = Provider()
    job = app.job("charge", outage=ConnectionError, retry=ONCE)(provider)
    harness = provider.harness = stage(app)
    provider.down_for(minutes=10)
    job.enqueue_many(map(Item, range(count)))

    harness.advance(minutes=10)
    assert provider.gaps() == [0, 0, 1, 2, 4, 8, 16, 32] + [60] * 8
    assert len({key for _, _, key in provider.calls}) == len(provider.calls)
    harness.advance(minutes=1)

    assert Counter((item.state, item.attempts) for item in harness.items(job)) == {("done", 1): count}


def test_unavailable_holds_every_job_of_the_limit_until_retry_after_or_resume(app, stage):
    provider, psp = Provider(Unavailable("rate limited", retry_after=600)), app.limit("psp")
    charge, refund = (app.job(name, limit=psp, retry=ONCE)(provider) for name in ("charge", "refund"))
    harness = provider.harness = stage(app)
    provider.down_for(minutes=15)
    charge.enqueue_many(map(Item, range(5)))
    harness.drain(wait=False)
    refund.enqueue()

    harness.advance(minutes=16)
    assert provider.gaps() == [600]
    refund.resume()
    harness.drain(wait=False)

    assert (states(harness, charge), states(harness, refund)) == ({"done": 5}, {"done": 1})


def test_one_tenants_dead_host_holds_nobody_and_its_items_end_dead(app, stage):
    provider = Provider()
    provider.is_down = lambda ctx: ctx.group == "gone"
    job = app.job("hook", outage=(ConnectionError,), retry=Retry(attempts=2))(provider)
    harness = provider.harness = stage(app)
    job.enqueue_many([Item(number, group="gone") for number in range(5)])

    for second in range(8):
        item_id = job.enqueue(group=second).id
        harness.advance(0)
        assert job.get(id=item_id).state == "done"
        harness.advance(1)

    assert [(item.state, item.attempts) for item in harness.items(job, group="gone")] == [("dead", 2)] * 5


def test_an_item_that_always_says_unavailable_dies_once_others_succeed(app, stage):
    provider = Provider(Unavailable("bad request"))
    provider.is_down = lambda ctx: ctx.key == "0"
    job = app.job("charge", retry=ONCE)(provider)
    harness = provider.harness = stage(app)
    job.enqueue_many(map(Item, range(4)))

    harness.drain()

    assert states(harness, job) == {"done": 3, "dead": 1} and job.get(0).last_error == "Unavailable: bad request"


def test_past_max_outage_the_hold_stays_and_only_probes_pay(app, stage):
    provider = Provider(Unavailable("down"))
    job = app.job("charge", retry=ONCE, max_outage=100)(provider)
    harness = provider.harness = stage(app)
    provider.down_for(days=1)
    job.enqueue_many(map(Item, range(5)))

    harness.advance(100)
    assert states(harness, job) == {"queued": 5}
    harness.advance(100)
    assert states(harness, job) == {"queued": 3, "dead": 2}


def test_a_probe_that_is_lost_or_fails_otherwise_is_followed_by_another(app, stage):
    provider = Provider(Unavailable("down"))
    job = app.job("charge")(provider)
    harness = provider.harness = stage(app)
    provider.down_for(minutes=2)
    ids = [each.id for each in job.enqueue_many(map(Item, range(4)))]
    harness.drain(wait=False)
    harness.advance(1, outage=True)

    frozen = new_worker(harness)
    assert [len(claim(frozen, job, ids)) for _ in range(2)] == [1, 0]
    provider.error = Reject("unknown card")
    harness.advance(61)
    assert (provider.gaps(), states(harness, job)) == ([61], {"running": 1, "dead": 1, "queued": 2})
