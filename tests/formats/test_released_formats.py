"""What a release stored, or left in a queue, is read by every later one."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import pytest

from cronfan.admin import controls, repairs, reports
from cronfan.admin.reports import Selection
from cronfan.broker import messages
from cronfan.store.schema import formats
from cronfan_tools.testing import Harness
from tests.formats.shop import PAUSED, shop

DUMPS = sorted(Path(__file__).parent.glob("*.sql"))


def test_the_newest_format_has_a_dump():
    assert int(DUMPS[-1].stem) == formats.FORMAT


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_stored_work_is_finished_from_where_it_stopped(dump, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
    app, calls = shop(broken=False, hourly="30 * * * *")

    with Harness(app, f"sqlite:///{tmp_path}/old.db", "2026-03-01T02:40") as harness:
        (dead,) = harness.items("invoices", state="dead")
        assert [attempt.error for attempt in reports.item(app, dead.id)[1]] == ["Reject: no address"]
        assert [(skip.first, skip.count) for skip in reports.skipped(app, "expire")] == [("2026-02-28T00:00:00Z", 25)]
        (group,) = reports.dead_groups(app)
        assert [item.id for item in reports.items(app, Selection("invoices", like=group.example_id))] == [dead.id]
        controls.run(app, "expire", "2026-02-28T05:00:00Z")
        assert sorted(skip.count for skip in reports.skipped(app, "expire")) == [5, 19]
        assert [(run.state, run.counts.total) for run in harness.runs("invoices")] == [
            ("fanning_out", 1),
            ("failed", 2),
        ]
        for job in PAUSED:
            controls.resume(app, job)
        repairs.retry(app, Selection("invoices"))
        harness.advance(minutes=40)

    team = {"plan": "équipe"}
    expected = [
        ("invoices", "2026-01", "died", "josé", team, "Reject: no address"),
        ("invoices", "2026-01", "finished", "failed", 1, 1),
        ("invoices", "2026-01", "josé", team, 1),
        ("invoices", "2026-01", "finished", "succeeded", 2, 0),
        ("statements", "2026-01"),
        ("source", "2026-02", (datetime(2026, 1, 1, tzinfo=UTC), {"page": UUID(int=7)})),
        ("invoices", "2026-02", "josé", team, 2),
        ("invoices", "2026-02", "4711", {"plan": "solo"}, 1),
        ("invoices", "2026-02", "finished", "succeeded", 2, 0),
        ("statements", "2026-02"),
        ("sync", "2026-03-01T02:00:00Z"),  # owed under the schedule before the edit
        ("sync", "2026-03-01T02:30:00Z"),
        ("expire", "2026-02-28T05:00:00Z"),
        ("expire", "2026-03-01T02:00:00Z"),
        ("expire", "2026-03-01T03:00:00Z"),
        ("export", None, "order-7", {"order": 7}),
    ]
    if dump.stem >= "0002":
        expected += [("offers", "spring", {"cents": 1250}), ("totals", "spring", [("spring", {"cents": 1250})])]
    assert len(calls) == len(expected) and [call for call in expected if call not in calls] == []


def test_messages_of_version_1_are_read():
    prompt = '{"v":1,"id":42,"job":"invoices","period":"2026-01","key":"josé"}'
    letter = '{\n  "v": 1,\n  "id": 42,\n  "job": "invoices",\n  "died_at": "2026-03-01T01:10:00.000000Z"\n}'

    assert messages.item_id_of(prompt.encode()) == 42
    assert messages.death_of(letter.encode()) == (42, messages.death_text(datetime(2026, 3, 1, 1, 10, tzinfo=UTC)))
