"""What the commands show of limits, holds, groups and run-time schedules. The test kit plays the services."""

from datetime import UTC, datetime
from functools import partial

import pytest

from cronfan import App, Item, Reject, Unavailable
from cronfan_tools.testing import Harness


@pytest.fixture
def shop(cronfan, tmp_path):
    app = App()
    psp = app.limit("psp", rate="20/s", concurrency=8)

    @app.job("charge", limit=psp)
    def charge(ctx):
        raise Unavailable("[red]maintenance", retry_after=3600)

    @app.job("sync", ordered=True)
    def sync(ctx):
        raise Reject("bad")

    refund = app.job("refund", limit=psp)(lambda ctx: None)
    with Harness(app, url := f"sqlite:///{tmp_path}/shop.db", datetime.now(UTC)) as harness:
        charge.enqueue()
        sync.enqueue_many([Item(number, group="big co") for number in range(4)] + [Item("x", group="small")])
        refund.set_schedule("acme", "0 8 * * MON", timezone="Asia/Tokyo")
        harness.drain(wait=False)
        yield partial(cronfan, database_url=url)


def test_status_shows_limits_holds_and_groups(shop):
    status = shop("status", "--json").json
    jobs = {job["name"]: job for job in status["jobs"]}

    assert status["limits"] == [
        {"name": "psp", "rate": 20, "concurrency": 8, "jobs": ["charge", "refund"], "running": 0, "queued": 1}
    ]
    for name in ("charge", "refund"):
        (problem,) = jobs[name]["problems"]
        assert (problem["kind"], problem["fix"]) == ("held", f"cronfan resume {name}")
        assert "[red]maintenance" in problem["message"]
    assert (jobs["sync"]["queued"], jobs["sync"]["groups"]) == (3, [{"group": "big co", "parked": 3}])
    fixes = [problem["fix"] for problem in jobs["sync"]["problems"] if problem["kind"] == "blocked_group"]
    assert fixes == ["cronfan retry sync --group 'big co'", "cronfan retry sync --group small"]
    shown = " ".join(shop("status").out.split())
    assert "[red]maintenance" in shown and "big co (3)" in shown and "0 of 8 running" in shown

    assert shop("resume", "refund").code == 0
    assert [job["problems"] for job in shop("status", "--json").json["jobs"][:2]] == [[], []]


def test_items_retry_and_cancel_take_a_group(shop):
    assert [item["key"] for item in shop("items", "sync", "--group", "small", "--json").json] == ["x"]
    assert shop("retry", "sync", "--group", "small", "--json").json["items"] == 1
    assert shop("cancel", "sync", "--group", "big co", "--json").json["items"] == 4
    assert shop("audit", "--json").json[0]["filters"] == {"group": "big co"}
    assert "a group has 1 to 255 bytes" in shop("cancel", "sync", "--group", "").err


def test_schedules(shop):
    (schedule,) = shop("schedules", "refund", "--json").json
    assert (schedule["name"], schedule["timezone"], schedule["next_at"][10:]) == ("acme", "Asia/Tokyo", "T23:00:00Z")
    assert "0 8 * * MON" in shop("schedules", "refund").out and "no run-time" in shop("schedules", "sync").out
    assert "did you mean 'refund'" in shop("schedules", "refunds").err
