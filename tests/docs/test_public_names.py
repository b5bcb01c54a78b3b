"""Names that users' programs rely on. They are written out, so that a rename fails here. Add to them; never remove."""

import inspect
import json
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

import cronfan
from cronfan import App, Context, Item, Job, Reject, Retry, Scan
from cronfan.model.options import JobOptions
from cronfan_tools.cli import cli
from cronfan_tools.testing import Harness
from tests.docs.command_line import FLAGS

EXPORTS = """App ConfigError Context CronfanError DeadItem Enqueued FinishedRun InvalidItem Item Job Period Reject Retry
    Scan Snooze include_name BusinessDay Calendar
    Amendment Backfill Consequence Counts Duration Gap HistoryEntry ItemInfo ItemState Progress Repair
    RunReport RunState SetupError Started StoredItem UsageError Limit Unavailable BatchItem KeyConflict ProblemReport
    Private Erasure Signal ChildCancelled"""
JOB_OPTIONS = """calendar off_day
    schedule timezone catch_up catch_up_window grace start covers after overlap retry timeout concurrency
    rate deadline keep result each source_timeout limit priority outage max_outage per_group ordered was"""
PARAMETERS = {
    Job.erase: "keys group dry_run by",
    Job.list_items: "period state group error",
    Job.runs: "",
    App: "include session_factory",
    App.job: "name",
    App.command: "name command env cwd stdin",
    Job.enqueue: "payload key session run_at delay period by group again detached on_conflict",
    Job.enqueue_async: "payload key session run_at delay period by group again detached on_conflict",
    Job.enqueue_many_async: "items session detached on_conflict",
    Job.enqueue_many: "items session detached on_conflict",
    App.limit: "name rate concurrency",
    Job.set_schedule: "name schedule timezone payload catch_up session",
    Job.remove_schedule: "name session",
    cronfan.Unavailable: "reason retry_after",
    Job.run: "period extra by",
    Job.backfill: "start end dry_run by",
    Job.pause: "by",
    Job.resume: "skip_missed dry_run by",
    Job.retry: "refresh period keys error id state dry_run by",
    Job.cancel: "period keys error id state all running kill dry_run by",
    Job.redo: "refresh period keys error id stale all followers dry_run by",
    Job.rescan: "period dry_run by",
    Job.approve: "period dry_run by",
    Job.dismiss: "period by",
    Job.get: "key period id",
    Job.get_async: "key period id",
    Job.wait: "key period id timeout",
    Job.wait_async: "key period id timeout",
    Job.history: "key limit",
    Context.results: "job key group",
    App.signal: "name payload session detached on_conflict",
    App.signal_async: "name payload session detached on_conflict",
    Context.step: "name function",
    Context.step_async: "name function",
    Context.sleep: "name duration",
    Context.sleep_async: "name duration",
    Context.wait_for: "name signal type timeout",
    Context.wait_for_async: "name signal type timeout",
    Context.gather: "name job items skip_cancelled",
    Context.gather_async: "name job items skip_cancelled",
    Context.progress: "done total",
    Scan.results: "job key group",
    Harness.audit: "job",
    cronfan.Calendar: "holidays weekend",
    cronfan.BusinessDay: "n at",
    Retry: "attempts delay max_delay jitter",
    Item: "key payload cursor group",
    cronfan.Snooze: "delay",
    Harness: "app database_url now twice",
    Harness.advance: "time outage",
    Harness.drain: "wait",
    Harness.run: "job period extra",
    Harness.runs: "job",
    Harness.items: "job period state key group",
}
MEMBERS = {
    App: "on_dead on_problem around_item lifespan",
    Job: "name items on_finish schedules",
    Context: """job key attempt period first_attempt_at log idempotency_key session with_session generation cancelled
        items async_session""",
    cronfan.BatchItem: "key attempt generation idempotency_key fail",
    Scan: "period session after",
    cronfan.Period: "key start end scheduled_at",
    cronfan.Enqueued: "id created",
    cronfan.FinishedRun: "job period state counts error started_at finished_at",
    cronfan.DeadItem: "id job period key payload attempts last_error finished_at",
    cronfan.ItemInfo: "id key period state attempts generation payload result progress last_error finished_at"
    " waiting_for",
    cronfan.Signal: "name payload sent_at",
    cronfan.Progress: "done total",
    cronfan.Repair: "items periods running unmatched",
    cronfan.Amendment: "items periods followers waits_for unmatched",
    cronfan.Consequence: "job effect items",
    cronfan.HistoryEntry: "period outcome attempts finished_at error note id generation stale periods",
    Harness: "engine session close",
}
SETTINGS = {
    "DATABASE_URL": "postgresql://localhost/shop",
    "BROKER_URL": "amqp://localhost",
    "BROKER_CA_FILE": "ca.pem",
    "BROKER_CERT_FILE": "cert.pem",
    "BROKER_KEY_FILE": "key.pem",
    "BROKER_MANAGEMENT_URL": "http://localhost:15672",
    "BROKER_WINDOW": "7",
    "NAMESPACE": "shop",
    "LEASE_SECONDS": "7.5",
    "POLL_SECONDS": "7.5",
    "NOTIFY": "False",
    "SHUTDOWN_GRACE_SECONDS": "7.5",
    "PROCESSES": "7",
    "THREADS": "7",
    "TASKS": "7",
    "ISOLATION_PROCESSES": "7",
    "LOG_LEVEL": "error",
    "LOG_FORMAT": "json",
    "HEALTH_DIR": "health",
}
COMMANDS = {
    "demo": "",
    "dev": "--app --processes --threads --port --no-web",
    "migrate": "--app",
    "scheduler": "--app --metrics-port --metrics-host",
    "worker": "--app --processes --threads --tasks --jobs --grace --metrics-port --metrics-host",
    "status": "--app --json",
    "runs": "--app --json --limit --skipped",
    "items": "--app --json --limit --period --state --key --keys-from --error --id --stale --attempts --group",
    "history": "--app --json --limit",
    "audit": "--app --json --limit",
    "run": "--app --period --json --extra --wait --yes --by",
    "enqueue": "--app --json --key --period --by --on-conflict",
    "retry": "--refresh --app --json --period --key --keys-from --error --id --state --dry-run --by --group",
    "redo": "--refresh --no-refresh "
    "--app --json --period --key --keys-from --error --id --stale --all --followers --dry-run --by",
    "rescan": "--app --json --period --dry-run --by",
    "approve": "--app --json --period --dry-run --by",
    "dismiss": "--app --json --period --by",
    "cancel": "--app --json --period --key --keys-from --error --id --state --all --running --dry-run --by --group",
    "pause": "--app --json --by",
    "resume": "--app --json --skip-missed --dry-run --by",
    "backfill": "--app --json --from --to --dry-run --by",
    "next": "--app --json --timezone --from --count",
    "doctor": "--app --json",
    "schedules": "--app --json",
    "inbox": "--app --json --limit --id --retry --discard --all --dry-run --by",
    "health": "--app",
    "web": "--app --host --port --token --read-only --allowed-host",
    "import-crontab": "--json --line",
}


def missing(names, found):
    return set(names.split()) - set(found)


def test_python_api():
    assert not missing(EXPORTS, set(cronfan.__all__) & set(dir(cronfan)))
    assert not missing(JOB_OPTIONS, JobOptions.__annotations__)
    for function, names in PARAMETERS.items():
        assert not missing(names, inspect.signature(function).parameters), function
    for kind, names in MEMBERS.items():
        declared = [name for base in kind.__mro__ for name in inspect.get_annotations(base)]
        assert not missing(names, [*dir(kind), *declared]), kind


def test_batch_options():
    job = App().job("fees", batch=500, batch_wait=2)(lambda ctx, payloads: None)
    assert (job.definition.batch, job.definition.batch_wait) == (500, 2)


def test_settings(monkeypatch):
    for name, value in SETTINGS.items():
        monkeypatch.setenv(f"CRONFAN_{name}", value)
    settings = App().settings
    assert {name: str(getattr(settings, name.lower())) for name in SETTINGS} == SETTINGS


@pytest.mark.parametrize("command", COMMANDS)
def test_command(command):
    assert not missing(COMMANDS[command], FLAGS[command])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Runs a command with --json, on a database that has a skip, a dead item and a pipeline that was run by hand."""
    url = f"sqlite:///{tmp_path_factory.mktemp('names')}/cronfan.db"
    app = App(database_url=url)

    @app.job("nightly", schedule="@daily", catch_up="latest")
    def nightly(ctx):
        raise Reject("no")

    @app.job("parent", keep=timedelta(days=9))
    def parent(ctx, number: int): ...

    @parent.items
    def numbers(scan):
        yield Item("k", 1)

    @app.job("follower", each=parent, keep=timedelta(days=9))
    def follower(ctx, number: int): ...

    with Harness(app, url, now=datetime.now(UTC) - timedelta(days=4)) as harness:
        harness.advance(days=3, outage=True)
        harness.run(parent, "once")

    def read(*arguments):
        result = CliRunner().invoke(cli, [*arguments, "--json"], env={"CRONFAN_DATABASE_URL": url})
        assert result.exit_code == 0, (result.output, result.exception)
        return json.loads(result.stdout)

    return read


def test_json_of_status(read):
    status = read("status")
    assert not missing("leader workers jobs problems limits", status)
    assert not missing("name paused queued running dead oldest_queued_seconds duration_seconds", status["jobs"][0])
    assert not missing("owed_periods overdue last_success next_at waiting problems groups", status["jobs"][0])


def test_json_of_runs(read):
    run = read("runs", "nightly")[0]
    assert not missing("job period state blocked_by started_at finished_at error counts stale dismissed traceback", run)
    assert not missing("queued running done dead cancelled", run["counts"])
    assert not missing("first last count reason", read("runs", "nightly", "--skipped")[0])


def test_json_of_items(read):
    assert not missing("id job period key state attempts payload finished_at last_error", read("items", "nightly")[0])
    assert not missing("generation result progress stale history", read("items", "parent", "--key", "k")[0])


def test_json_of_history_and_audit(read):
    assert not missing(MEMBERS[cronfan.HistoryEntry], read("history", "parent", "k")[0])
    assert not missing("at actor via action job period filters items", read("audit")[0])


def test_json_of_repairs(read):
    for command in ("retry", "cancel"):
        assert not missing(
            "items periods running unmatched dry_run", read(command, "parent", "--key", "k", "--dry-run")
        )
    for command in ("redo", "rescan"):
        done = read(command, "parent", "--period", "once", "--dry-run")
        assert not missing("items periods followers waits_for unmatched dry_run", done)
        assert not missing("job effect items", done["followers"][0])
    assert not missing("job period dismissed", read("dismiss", "parent", "--period", "once"))


def test_json_of_next(read):
    assert read("next", "@monthly", "--from", "2026-03-01T00:00:00Z", "--count", "1") == ["2026-04-01T00:00:00Z"]


def test_json_of_import_crontab(read, tmp_path):
    (tmp_path / "crontab").write_text("0 2 * * * true\n")
    (entry,) = read("import-crontab", str(tmp_path / "crontab"))
    assert not missing("line schedule timezone user command stdin env notes", entry)
