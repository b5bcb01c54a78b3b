"""`app.command`: a program as a job."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from cronfan import ConfigError, Item, Retry
from cronfan.admin import reports
from cronfan.runtime.command import MAX_OUTPUT_CHARS
from tests.support.waiting import wait_for

ONCE = Retry(attempts=1)
SHOW_ENVIRONMENT = [sys.executable, "-S", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
# A child that ignores SIGTERM, and a parent that waits for it.
FAMILY = "(trap '' TERM; exec sleep 600) & echo $$ $! $CRONFAN_PAYLOAD_FILE > new; mv new pids; wait"


@pytest.fixture
def attempts(app, cronfan_harness):
    """Runs one item of a new command job to its end, and returns its attempts."""

    def run(command, payload=None, *, key=None, retry=ONCE, **options):
        job = app.command(f"program-{len(app.jobs)}", command, retry=retry, **options)
        harness = cronfan_harness(app)
        item = job.enqueue(payload, key=key)
        harness.drain()
        return sorted(reports.item(app, item.id)[1], key=lambda attempt: attempt.number)

    return run


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_string_goes_to_a_shell_with_env_cwd_and_stdin(attempts, tmp_path):
    [attempt] = attempts('echo "$WHO"; pwd >&2; cat; sleep 0.1', env={"WHO": "a  b"}, cwd=tmp_path, stdin="žluť\n")
    assert (attempt.ending, attempt.exit_code, attempt.output) == ("done", 0, f"a  b\n{tmp_path}\nžluť\n")
    assert attempt.seconds >= 0.1


def test_a_list_goes_to_no_shell(attempts):
    [attempt] = attempts(["printf", "[%s]", "$HOME; *", Path("a b")])
    assert attempt.output == "[$HOME; *][a b]"


def test_a_failure_is_recorded_and_retried(attempts):
    first, second = attempts('echo try $CRONFAN_ATTEMPT; [ "$CRONFAN_ATTEMPT" = 2 ] || exit 3', retry=Retry(attempts=3))
    assert (first.exit_code, first.error) == (3, "CommandFailed: the command exited with code 3: try 1")
    assert (second.exit_code, second.output, second.error) == (0, "try 2\n", None)


@pytest.mark.parametrize(
    ("command", "options", "error"),
    [
        ("kill -s KILL $$", {}, "was killed by SIGKILL"),
        (["no-such-program"], {}, "no-such-program"),
        ("true", {"cwd": "/no/such/folder"}, "/no/such/folder"),
    ],
)
def test_other_failures_name_their_cause(attempts, command, options, error):
    [attempt] = attempts(command, **options)
    assert error in attempt.error


def test_the_end_of_any_output_is_kept(attempts):
    [attempt] = attempts(r"seq 300000; printf '\000\377 amqp://shop:hunter2@mq end'", stdin="unread" * 100_000)
    assert len(attempt.output) == MAX_OUTPUT_CHARS
    assert attempt.output.endswith("300000\n\\x00\ufffd amqp://shop:***@mq end")


def test_a_source_s_items_arrive_as_variables_and_credentials_do_not(app, cronfan_harness, monkeypatch):
    job = app.command(
        "show",
        SHOW_ENVIRONMENT,
        schedule="0 2 1 * *",
        timezone="Europe/Prague",
        covers="previous_month",
        catch_up="all",
    )
    job.items(lambda scan: [Item(7, {"name": "Žofie"}), Item(8)])
    for name in ("CRONFAN_DATABASE_URL", "CRONFAN_BROKER_URL", "CRONFAN_BROKER_URL_FILE", "cronfan_web_password"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("SHOP_MODE", "live")
    harness = cronfan_harness(app, now="2026-03-15")
    harness.advance(days=20)

    seen = {item.key: json.loads(reports.item(app, item.id)[1][0].output) for item in harness.items(job)}
    assert seen["7"].pop("CRONFAN_IDEMPOTENCY_KEY") != seen["8"]["CRONFAN_IDEMPOTENCY_KEY"]
    assert not os.path.exists(seen["7"].pop("CRONFAN_PAYLOAD_FILE"))
    assert {name: value for name, value in seen["7"].items() if name.upper().startswith(("CRONFAN_", "SHOP_"))} == {
        "CRONFAN_JOB": "show",
        "CRONFAN_KEY": "7",
        "CRONFAN_GROUP": "",
        "CRONFAN_ATTEMPT": "1",
        "CRONFAN_GENERATION": "0",
        "CRONFAN_PAYLOAD": '{"name":"Žofie"}',
        "CRONFAN_PERIOD": "2026-03",
        "CRONFAN_PERIOD_START": "2026-03-01T00:00:00+01:00",
        "CRONFAN_PERIOD_END": "2026-04-01T00:00:00+02:00",
        "CRONFAN_SCHEDULED_AT": "2026-04-01T02:00:00+02:00",
        "SHOP_MODE": "live",
    }


def test_keys_and_payloads_are_never_run(attempts, tmp_path):
    text = "'; touch a; $(touch b) `touch c`"
    [attempt] = attempts('printf "%s\\n" "$CRONFAN_KEY" "$CRONFAN_PAYLOAD"', text, key=text, cwd=tmp_path)
    assert attempt.output == f'{text}\n"{text}"\n'
    assert not list(tmp_path.iterdir())


def test_a_payload_too_big_for_a_variable_is_in_the_file_which_the_program_may_take(attempts, tmp_path):
    command = 'echo "${CRONFAN_PAYLOAD-unset}"; mv "$CRONFAN_PAYLOAD_FILE" taken'
    [attempt] = attempts(command, "x" * 500_000, cwd=tmp_path)
    assert (attempt.ending, attempt.output) == ("done", "unset\n")
    assert json.loads((tmp_path / "taken").read_text()) == "x" * 500_000


def test_a_command_that_would_get_nothing_for_a_big_payload_is_not_started(attempts, tmp_path):
    [attempt] = attempts('echo "$CRONFAN_PAYLOAD" > out', "x" * 500_000, cwd=tmp_path, retry=Retry(attempts=3))
    assert attempt.ending == "rejected" and "$CRONFAN_PAYLOAD_FILE" in attempt.error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [FAMILY, ["timeout", "600", "sh", "-c", FAMILY]], ids=["shell", "own group"])
def test_a_time_out_kills_the_whole_group(attempts, tmp_path, command):
    [attempt] = attempts(command, cwd=tmp_path, timeout=3)
    assert "timed out after 3 s" in attempt.error and attempt.exit_code == -signal.SIGKILL
    *pids, _ = (tmp_path / "pids").read_text().split()
    wait_for(lambda: all(map(is_gone, pids)))


def test_what_a_finished_program_left_in_the_background_lives_on(attempts):
    [attempt] = attempts("sleep 600 & echo $!")
    assert attempt.ending == "done" and not is_gone(attempt.output)
    os.kill(int(attempt.output), signal.SIGKILL)


def test_the_whole_group_dies_with_a_killed_worker(new_system):
    system = new_system("sqlite")
    system.deploy(f"app.command('family', {FAMILY!r})")["family"].enqueue()
    worker = system.start("worker")
    wait_for((system.folder / "pids").exists)
    *pids, payload_file = (system.folder / "pids").read_text().split()
    assert not any(map(is_gone, pids)) and os.path.exists(payload_file)

    worker.kill()

    wait_for(lambda: all(map(is_gone, pids)))
    assert not os.path.exists(payload_file)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (" ", {}),
        ([], {}),
        (["sleep", 1], {}),
        (b"true", {}),
        ("a\0b", {}),
        ("true", {"env": {"A": 1}}),
        ("true", {"env": {"A=B": "c"}}),
        ("true", {"cwd": 1}),
        ("true", {"stdin": b"bytes"}),
    ],
)
def test_a_wrong_command_fails_at_import(app, command, options):
    with pytest.raises(ConfigError, match="job 'report'"):
        app.command("report", command, **options)
