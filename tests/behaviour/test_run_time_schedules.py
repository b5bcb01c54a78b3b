"""Schedules that the app sets for its tenants while it runs."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy.orm import Session

from cronfan import ConfigError, InvalidItem, Reject, Retry
from cronfan.admin import reports


def reporting(app):
    calls = []

    def note(ctx, payload):
        calls.append((ctx.job, ctx.key, ctx.group, ctx.period.start.isoformat(), payload))
        if payload == "broken":
            raise Reject("no")

    report = app.job("report", per_group=1)(note)
    return report, calls


def test_each_due_time_is_one_item_with_its_period_and_a_failing_tenant_delays_nobody(app, stage):
    report, calls = reporting(app)
    app.job("mail", each=report)(report._handler.function)
    harness = stage(app)
    with Session(harness.engine) as session:
        report.set_schedule("rolled back", "* * * * *", session=session)
    report.set_schedule("acme", "0 8 * * MON", timezone="Asia/Tokyo", payload=7)
    report.set_schedule("Ácme", timedelta(days=1), payload="broken")

    harness.advance(days=6)

    assert [call for call in calls if call[2] == "acme"] == [
        (job, "acme@2026-03-15T23:00:00Z", "acme", "2026-03-09T08:00:00+09:00", 7) for job in ("report", "mail")
    ]
    assert len(harness.items(report, state="dead")) == 6 and harness.runs(report) == []
    acme, other = report.schedules()
    assert (acme.schedule, acme.timezone, acme.payload) == ("0 8 * * MON", "Asia/Tokyo", 7)
    assert (acme.next_at, other.schedule) == (datetime(2026, 3, 22, 23, tzinfo=UTC), timedelta(days=1))


def test_downtime_follows_catch_up_and_skips_are_recorded(app, stage):
    report, calls = reporting(app)
    harness = stage(app)
    for policy in ("all", "latest", "none"):
        report.set_schedule(policy, "0 8 * * *", catch_up=policy)

    harness.advance(days=3, outage=True)
    report.set_schedule("all", "0 8 * * *", catch_up="all")
    harness.drain()

    assert sorted(call[1][:-10] for call in calls) == [
        *(f"all@2026-03-{day}" for day in (11, 12, 13)),
        "latest@2026-03-13",
    ]
    assert sorted((skip.schedule, skip.count) for skip in reports.skipped(app, "report")) == [
        ("latest", 2),
        ("none", 3),
    ]


def test_an_edit_keeps_what_was_owed_and_a_removal_ends_it(app, stage):
    report, calls = reporting(app)
    harness = stage(app)
    report.set_schedule("acme", "0 13 * * *", catch_up="all", payload="old")
    harness.advance(hours=3, outage=True)

    report.set_schedule("acme", "0 14,16 * * *", catch_up="all", payload="new")
    harness.advance(hours=2)
    assert (report.remove_schedule("acme"), report.remove_schedule("acme")) == (True, False)
    harness.advance(days=2)

    assert [(call[1], call[4]) for call in calls] == [(f"acme@2026-03-10T{hour}:00:00Z", "new") for hour in (13, 16)]


def test_a_bad_schedule_is_refused_in_words_for_the_tenant(app, stage):
    report, _ = reporting(app)
    stage(app)
    for schedule, options, message in [
        ("61 * * * *", {}, "minute"),
        ("0 0 31 2 *", {}, "never|day"),
        ("@daily", {"timezone": "Europe/Pragu"}, "did you mean 'Europe/Prague'"),
        ("@daily", {"timezone": "../../etc/passwd"}, "not an IANA name"),
        ("@daily", {"catch_up": "some"}, "catch_up must be"),
        ("1," * 5000 + "1 * * * *", {}, "at most 1,000 characters"),
    ]:
        with pytest.raises(ConfigError, match=message):
            report.set_schedule("acme", schedule, **options)
    with pytest.raises(InvalidItem, match="at most 234 bytes"):
        report.set_schedule("x" * 235, "@daily")
    assert report.schedules() == []


def test_the_hook_for_a_dead_item_of_a_run_time_schedule_gets_its_period(app, stage):
    seen = []
    report = app.job("report", retry=Retry(attempts=1))(lambda ctx: 1 / 0)
    app.on_dead(lambda ctx, item: seen.append((item.period, ctx.period.key)))
    harness = stage(app)
    report.set_schedule("acme", "0 8 * * *")

    harness.advance(days=1)

    assert seen == [("2026-03-11T08:00:00Z",) * 2]
