"""The module that `cronfan import-crontab` prints: tidy, loadable, and doing what cron did."""

import ast
import os
import random
import subprocess
import sys

import pytest

from cronfan.admin import reports
from cronfan.model.text import utc_text
from tests.moving_in.test_crontab_reading import SHOP
from tests.support.system import CRONFAN, ROOT

AWKWARD = [
    *['"', "'", '"""', "\\", "\\\\", "\\%", "%", "{x}", "$(touch ran)", " ", "  ", "\t", "#", "word", "a" * 45],
    *["# noqa", "# fmt: off", "# ruff: noqa", "# type: ignore", "#!/bin/sh", "coding: utf-7", "\rimport os"],
    *[
        "\x1b[2J",
        "\x0c",
        "\x85",
        "\u2028",
        "\u202e",
        "\u00a0",
        "\u2019",
        "\u00d7",
        "p\u0430y",
        "žluť",
        "請求書" * 5,
        "🙂",
    ],
]


def load(source):
    names = {}
    exec(compile(source.encode(), "jobs.py", "exec"), names)
    return names["app"]


def awkward_crontab(seed):
    choose = random.Random(seed)

    def text():
        return "".join(choose.choices(AWKWARD, k=choose.randint(1, 25)))

    return "".join(f"# {text()}\nA=x{text()}\n@daily ./a {text()}\nbroken {text()}\n" for _ in range(20))


def test_the_shop_s_jobs_fire_when_cron_would(import_crontab, cronfan_harness, tmp_path):
    # Each command is handed to `true` instead of a shell.
    source = import_crontab(SHOP.replace("/bin/bash", "true"), "--timezone", "America/New_York").out
    app = load(source.replace("*/5 * * * *", "0 0 1 1 *"))
    harness = cronfan_harness(app, now="2026-03-28T12:00")
    harness.advance("2026-04-01T12:00")

    assert {name: [utc_text(run.scheduled_at)[5:16] for run in harness.runs(name)] for name in app.jobs} == {
        "app-invoices": ["04-01T06:00"],
        "app-send-invoices": ["04-01T06:30"],
        "app-export-orders": [],
        "remind": ["04-01T07:00", "03-31T07:00", "03-30T07:00"],
        "mail": ["03-29T02:15"],
        "cleanup": ["03-31T22:00", "03-30T22:00", "03-29T22:00", "03-28T23:00"],
    }
    assert {(each.catch_up, each.retry.attempts, each.overlap) for each in app.definitions().values()} == {
        ("none", 1, "allow")
    }
    assert "# do not delete, invoices\n# From line 7." in source


def test_lines_without_a_zone_get_the_machine_s():
    env = os.environ | {"TZ": "Asia/Tokyo", "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*CRONFAN, "import-crontab", "-"], input=SHOP.encode(), env=env, capture_output=True)
    definitions = load(done.stdout.decode()).definitions()
    assert [definitions[name].timezone for name in ("app-invoices", "mail")] == ["Asia/Tokyo", "Europe/Prague"]


@pytest.mark.parametrize(
    ("variables", "command", "output"),
    [
        ("", r"""printf '[\%s]' "a  b" 'c"d' "e'f" g\ h""", """[a  b][c"d][e'f][g h]"""),
        ("", r"printf '\%s' 'a\b' 'c\\d' 'e\\\\f'", r"a\bc\de\\f"),
        ("", r"printf '\%s|' end\ ", "end |"),
        ("", "cat%one%two", "one\ntwo\n"),
        ("", "cat%one%", "one\n"),
        ("", "cat%%", "\n"),
        ("", r"cat%100\% \n \\ $HOME", "100% \\n \\\\ $HOME\n"),
        ("", r"cat # \\%input", "input\n"),
        ("", "wc -c | tr -d ' '", "0\n"),
        ("", "echo $0", "/bin/sh\n"),
        ("SHELL=/bin/bash", "echo {a,b}", "a b\n"),
        ("A = ' $HOME  ~ '", 'echo "[$A]"', "[ $HOME  ~ ]\n"),
        ("", "pwd", "{home}\n"),
        ("HOME=/", "pwd", "/\n"),
    ],
)
def test_a_command_runs_as_under_cron(
    import_crontab, cronfan_harness, monkeypatch, tmp_path, variables, command, output
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHELL", "/the/login/shell")
    app = load(import_crontab(f"{variables}\n@daily {command}\n").out)
    [name] = app.jobs
    harness = cronfan_harness(app, now="2026-01-01T23:00")
    harness.advance(days=1)

    [item] = harness.items(name, state="done")
    assert reports.item(app, item.id)[1][0].output == output.format(home=tmp_path)


def test_names_come_from_the_programs_and_never_repeat(import_crontab):
    commands = {
        "cd /srv/shop && /usr/bin/php8.2 artisan schedule:run": "schedule-run",
        "nice -n 10 /opt/backup_db.sh --password=hunter2": "backup-db",
        "test -x /usr/sbin/anacron || run-parts --report /etc/cron.daily": "cron-daily",
        "flock -w 5 /run/lock/a python3 manage.py clearsessions": "clearsessions",
        "curl -u shop:hunter2 localhost": "curl",
        "curl localhost": "curl-2",
        "./請求書": "job",
    }
    app = load(import_crontab("".join(f"@daily {command}\n" for command in commands)).out)
    assert list(app.jobs) == list(commands.values())


@pytest.mark.parametrize("seed", range(3))
def test_awkward_text_stays_text(import_crontab, monkeypatch, tmp_path, seed):
    monkeypatch.chdir(tmp_path)
    source = import_crontab(awkward_crontab(seed)).out
    programs = [job._handler.function for job in load(source).jobs.values()]
    expected = import_crontab(awkward_crontab(seed), "--json").jobs

    assert len(programs) == 20
    assert [(each.command, each.env) for each in programs] == [(job["command"], job["env"]) for job in expected]
    calls = {ast.unparse(node.func) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)}
    assert calls == {"App", "Path.home", "app.command", "Retry"}
    assert source.replace("\n", "").isprintable()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "settings", [["--isolated"], ["--config", str(ROOT / "pyproject.toml")]], ids=["default", "ours"]
)
def test_ruff_has_nothing_to_say(import_crontab, tmp_path, settings):
    lengths = "".join(f"A={'a' * n}\n@daily ./{'b' * n}%{'c' * n}\n" for n in range(65, 125))
    crontabs = [SHOP, "", "# nothing\n", "@reboot a", "HOME=/srv\nTZ=UTC\n@daily root a\n# end", lengths]
    for number, crontab in enumerate([*crontabs, *map(awkward_crontab, range(5))]):
        (tmp_path / f"jobs_{number}.py").write_text(import_crontab(crontab).out, encoding="utf-8")

    for action in (["check"], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *action, "--no-cache", *settings, "."]
        done = subprocess.run(ruff, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0 and "warning" not in done.stderr, done.stdout[:3000] + done.stderr
