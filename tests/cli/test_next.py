"""`cronfan next` says which times a calendar has shifted, and why."""

JOBS = """
from datetime import date
from cronfan import App, BusinessDay, Calendar

app = App()
days = Calendar({date(2026, 4, 3): "Good Friday", date(2026, 4, 6): "Easter Monday"})
app.job("bill", schedule=BusinessDay(3, at="02:00"), calendar=days, covers="previous_month",
        catch_up="all")(lambda ctx: None)
app.job("pay", schedule="0 9 3 * *", calendar=days, off_day="previous", catch_up="all")(lambda ctx: None)
"""


def test_shifted_times_say_why(cronfan, tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)

    def shown(job, after, count):
        return cronfan("next", job, "--from", after, "--count", str(count), app="jobs:app").out.splitlines()

    assert shown("pay", "2026-03-01", 3) == [
        "At 09:00 on the third day of every month, or on the previous working day (UTC)",
        "  Tue 2026-03-03 09:00:00 UTC",
        "  Thu 2026-04-02 09:00:00 UTC  shifted from Fri 2026-04-03, a holiday (Good Friday)",
        "  Fri 2026-05-01 09:00:00 UTC  shifted from Sun 2026-05-03, a weekend day",
    ]
    assert shown("bill", "2026-04-01", 1) == [
        "At 02:00 on the 3rd working day of every month (UTC)",
        "  Tue 2026-04-07 02:00:00 UTC  covers 2026-03  shifted by Fri 2026-04-03, a holiday (Good Friday) and "
        "Mon 2026-04-06, a holiday (Easter Monday)",
    ]
    assert "no holidays after 2026" in shown("bill", "2026-12-01", 2)[-1]
