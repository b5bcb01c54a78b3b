"""The commands on a database, without services."""

import os
from functools import partial

import pytest

from cronfan.runtime.health import HealthFile
from cronfan.settings import load_settings
from tests.servers import free_port

JOBS = """
print("imported")

@app.job("invoices", schedule="0 2 1 * *", timezone="Europe/Prague", covers="previous_month", catch_up="all",
         start="2025-01-01", deadline=3600)
def bill(ctx): ...

@app.job("mail")
def mail(ctx, to: list[int]): ...
"""


@pytest.fixture
def shop(new_system, cronfan):
    system = new_system()
    system.deploy(JOBS)
    return partial(cronfan, app="jobs:app", database_url=system.settings["database_url"])


def test_status_says_what_is_owed_before_a_scheduler_starts(shop):
    shop("pause", "mail")
    said = shop("status").out
    for words in ("No leader", "No workers", "owed, 2024-12 to", "invoices: overdue", "mail: paused"):
        assert words in said
    status = shop("status", "--json").json
    assert (status["leader"], status["workers"]) == (None, [])
    assert [(job["name"], job["overdue"], job["paused"]) for job in status["jobs"]] == [
        ("invoices", True, False),
        ("mail", False, True),
    ]


def test_a_period_runs_once_however_it_is_typed(shop):
    first = shop("run", "invoices", "--period", "March 2025", "--json")
    assert (first.json["period"], first.json["created"]) == ("2025-03", True)
    assert "No scheduler leads" in first.err
    assert not shop("run", "invoices", "--period", "2025-03", "--json").json["created"]
    assert shop("run", "invoices", "--period", "3/2025", "--extra", "--json").json["period"] == "2025-03+1"
    assert shop("run", "invoices", "--period", "2025-03-01").code == 2
    assert "waits for 2025-03" in shop("runs", "invoices", app="").out


def test_backfill_reads_dates_in_the_jobs_zone_and_previews(shop):
    backfill = partial(shop, "backfill", "invoices", "--from", "1 Feb 2025 02:00", "--to", "2025-04-01 02:00", "--json")
    assert backfill("--dry-run").json["created"] == ["2025-01", "2025-02"]
    assert shop("runs", "invoices", "--json").json == []
    assert backfill().json["created"] == backfill().json["existing"] == ["2025-01", "2025-02"]
    assert [run["period"] for run in shop("runs", "invoices", "--limit", "1", "--json").json] == ["2025-02"]


def test_enqueue_cancel_and_retry(shop):
    item = shop("enqueue", "mail", "[1]", "--key", "a", "--json").json
    other = partial(shop, "enqueue", "mail", "[2]", "--key", "a", "--json")
    assert (other().code, "another payload" in other().err) == (2, True)
    assert other("--on-conflict", "ignore").json == {"id": item["id"], "created": False}
    shop("enqueue", "mail", "[3]", "--key", "b")
    without_app = partial(shop, app="")

    def states():
        return {each["key"]: each["state"] for each in without_app("items", "mail", "--json").json}

    assert without_app("cancel", "mail", "--all", "--dry-run", "--json").json["items"] == 2
    assert "Cancelled 1 item" in without_app("cancel", "mail", "--id", str(item["id"])).out
    assert states() == {"a": "cancelled", "b": "queued"}
    assert without_app("retry", "mail", "--state", "cancelled", "--json").json["items"] == 1
    assert states() == {"a": "queued", "b": "queued"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["enqueue", "mail", "{oops"], "not JSON"),
        (["enqueue", "mail", '"text"'], "does not fit"),
        (["runs", "invoice"], "did you mean 'invoices'"),
        (["cancel", "mail"], "--all"),
        (["cancel", "mail", "--error", ""], "--error needs"),
        (["next", "61 * * * *"], "bad minute"),
        (["next", "@daily", "--timezone", "Europe/Prag"], "Europe/Prague"),
        (["next", "mail"], "no schedule"),
        (["backfill", "invoices", "--from", "01/02/2025", "--to", "now"], "ambiguous"),
    ],
)
def test_wrong_usage_gets_one_message(shop, arguments, words):
    result = shop(*arguments, "--json")
    assert (result.code, result.out) == (2, "")
    assert words in result.err and result.err.count("Error:") == 1


def test_a_broken_set_up_gets_one_message(cronfan, tmp_path):
    (tmp_path / "empty.db").touch()
    (tmp_path / "broken.py").write_text("import os\nos.environ['NO_SUCH_VARIABLE']\n")
    for settings, words in [
        ({}, "CRONFAN_DATABASE_URL"),
        ({"database_url": "sqlite:///empty.db"}, "cronfan migrate"),
        ({"database_url": f"postgres://me:s3cret@127.0.0.1:{free_port()}/shop"}, "Cannot reach the database"),
        ({"app": "broken:app"}, "broken.py, line 2"),
    ]:
        result = cronfan("status", **settings)
        assert (result.code, result.out, result.err.count("\n")) == (1, "", 1)
        assert words in result.err and "s3cret" not in result.err
    assert not (tmp_path / "cronfan.db").exists()


def test_next_needs_no_database(cronfan):
    result = cronfan("next", "@monthly", "--timezone", "Europe/Prague", "--from", "2026-03", "--count", "2", "--json")
    assert result.json == ["2026-03-31T22:00:00Z", "2026-04-30T22:00:00Z"]


def test_health_follows_the_pulse_without_a_database(cronfan, tmp_path):
    assert cronfan("health").code == 1
    health_file = HealthFile(load_settings(health_dir=tmp_path), "worker")
    health_file.beat()
    try:
        assert cronfan("health", lease_seconds=3600).code == 0
        os.utime(next(tmp_path.glob("cronfan-*")), (0, 0))
        stalled = cronfan("health")
        assert stalled.code == 1 and "stalled" in stalled.out
    finally:
        health_file.close()


def test_the_shell_completes_job_names(shop, monkeypatch):
    for name, value in {
        "_CRONFAN_COMPLETE": "complete_bash",
        "COMP_WORDS": "cronfan runs in",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert shop().out.split() == ["invoices"]
