"""The dashboard says what erasing would remove, and then removes it."""

from cronfan import App
from cronfan_tools.testing import Harness
from tests.web.conftest import text_of, visitor_of


def test_a_tenant_with_a_schedule_and_no_item_yet_can_be_erased(new_database):
    app = App(database_url=new_database("sqlite", migrated=True))
    report = app.job("report")(lambda ctx, payload: None)
    with Harness(app, app.settings.database_url):
        report.set_schedule("acme", "0 8 * * MON", payload="Planted Name")
        visitor, url = visitor_of(app), "/jobs/report/erase?group=acme"

        assert "The run-time schedule acme is removed." in text_of(visitor.get(url))
        assert len(report.schedules()) == 1
        visitor.submit(url, confirm="yes")

        assert report.schedules() == []
