"""What `cronfan import-crontab --json` makes of a crontab."""

import json
import subprocess

import pytest

from tests.support.system import CRONFAN, ROOT

SHOP = (ROOT / "tests/cases/shop.crontab").read_text(encoding="utf-8")


def test_the_shop_crontab(import_crontab):
    result = import_crontab(SHOP, "--json")

    assert [(job["line"], job["schedule"], job["timezone"], job["command"], job["stdin"]) for job in result.jobs] == [
        (7, "0 2 1 * *", None, "php $APP/bin/console app:invoices", None),
        (9, "30 2 1 * *", None, "php $APP/bin/console app:send-invoices >> /var/log/send.log 2>&1", None),
        (10, "*/5 * * * *", None, "flock -n /run/lock/erp php $APP/bin/console app:export-orders", None),
        (12, "00 09 * * Mon-Fri", "Europe/Prague", "remind --day=$(date +%F)", None),
        (13, "15 4 * * 7", "Europe/Prague", 'mail -s "Týdenní přehled" ops', "Dobrý den,\nhotovo"),
        (14, "@daily", "Europe/Prague", "LANG=C cleanup --older-than 30d", None),
    ]
    for job in result.jobs:
        assert list(job) == ["line", "schedule", "timezone", "user", "command", "stdin", "env", "notes"]
        assert (job["user"], job["env"]) == (None, {"SHELL": "/bin/bash", "MAILTO": "", "APP": "/srv/my shop"})
    notes = {job["line"]: " ".join(job["notes"]) for job in result.jobs}
    assert "Worth moving first" in notes[7] and "behind line" not in notes[7]
    assert "behind line 7" in notes[9] and "after" in notes[9]
    assert "enqueue" in notes[10] and "overlap" in notes[10]
    assert "reads the clock" in notes[12] and "Debian's cron ignores it" in notes[12]
    assert "Fine to leave in cron" in notes[14]
    assert result.code == 0
    assert result.err.startswith("Warning: line 15 is not imported: @reboot") and result.err.count("\n") == 1


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(SHOP.rstrip("\n"), id="no final newline"),
        pytest.param(SHOP.replace("\n", "\r\n").encode("utf-8-sig"), id="CRLF and a byte-order mark"),
        pytest.param(SHOP.replace("\n", "\r"), id="CR"),
        pytest.param(SHOP.replace("\n", " \t\n"), id="trailing blanks"),
        pytest.param(SHOP.encode("utf-16"), id="UTF-16"),
        pytest.param(SHOP.encode("utf-16-le"), id="UTF-16 without a byte-order mark"),
        pytest.param(SHOP.encode("utf-32"), id="UTF-32"),
        pytest.param(SHOP.encode().replace(b"servers", b"caf\xe9"), id="a Latin-1 comment"),
    ],
)
def test_how_the_file_was_saved_changes_nothing(import_crontab, saved):
    assert import_crontab(saved, "--json") == import_crontab(SHOP, "--json")


def test_a_dash_reads_standard_input():
    done = subprocess.run([*CRONFAN, "import-crontab", "-", "--json"], input=SHOP.encode(), capture_output=True)
    assert [job["line"] for job in json.loads(done.stdout)] == [7, 9, 10, 12, 13, 14]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("A=b c", "b c"),
        ("A = ' padded '", " padded "),
        ('"A"="it\'s"', "it's"),
        ("A=", ""),
        ("A=x=y", "x=y"),
        ("A=$HOME/bin # not a comment", "$HOME/bin # not a comment"),
        ("A=100%\\n", "100%\\n"),
    ],
)
def test_a_variable_applies_below_its_line(import_crontab, line, value):
    before, after = import_crontab(f"@daily a\n{line}\n@daily b\n", "--json").jobs
    assert (before["env"], after["env"]) == ({}, {"A": value})


@pytest.mark.parametrize(
    ("variables", "zone"),
    [
        ("", "Asia/Tokyo"),
        ("TZ=Europe/Prague", "Europe/Prague"),
        ("TZ=:Europe/Prague", "Europe/Prague"),
        ("CRON_TZ=America/Lima\nTZ=Europe/Prague", "America/Lima"),
        ("CRON_TZ=America/Lima\nCRON_TZ=", "Asia/Tokyo"),
        ("TZ=CET-1CEST", "Asia/Tokyo"),
    ],
)
def test_the_file_s_zone_wins_over_the_option(import_crontab, variables, zone):
    [job] = import_crontab(f"{variables}\n@daily a", "--json", "--timezone", "Asia/Tokyo").jobs
    assert job["timezone"] == zone


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"61 * * * * a", "bad minute '61'"),
        (b"0 2 * * php x.php", "bad day of week"),
        (b"0 2 * *", "wrong number of fields"),
        (b"0 0 2 * * * a", "one time field too many"),
        (b"0 0 9 * * MON-FRI a", "one time field too many"),
        (b"0 0 30 2 * a", "never fires"),
        (b"@dayly a", "did you mean '@daily'"),
        (b"0 2 * * *", "no command"),
        (b"0 2 * * * %input", "no command"),
        (b"export A=b", "without export"),
        (b'A="open', "same quote"),
        (b"--verbose >> log", "not a job"),
        (b"\x1b[32m# green\x1b[0m", "invisible character"),
        (b"some stray words", "not a job"),
        (b"@daily echo caf\xe9", "not UTF-8"),
        (b"@daily echo \0", "NUL"),
    ],
)
def test_a_broken_line_is_named_and_the_others_are_imported(import_crontab, line, cause):
    crontab = b"@daily ./first\n" + line + b"\n@daily ./last\n"
    result = import_crontab(crontab, "--json")
    assert (result.code, [job["line"] for job in result.jobs]) == (1, [1, 3])
    assert result.err.startswith("Error: line 2 is not imported") and cause in result.err
    assert "# Line 2 is not imported" in import_crontab(crontab).out


def test_no_job_gets_a_wrong_zone_from_a_misspelt_one(import_crontab):
    result = import_crontab("CRON_TZ=Europe/Prag\n@daily a", "--json")
    assert (result.code, result.jobs) == (1, [])
    assert "line 2" in result.err and "Europe/Prague" in result.err


@pytest.mark.parametrize(
    ("rests", "options", "expected", "warns"),
    [
        (["root cd / && report", "alice report"], [], [("root", "cd / && report"), ("alice", "report")], False),
        (["shop /usr/bin/php a.php"], ["--user-column"], [("shop", "/usr/bin/php a.php")], False),
        (["root ./report", "git /opt/mirror"], [], [("root", "./report"), ("git", "/opt/mirror")], False),
        (["shop php a.php", "./report"], [], [(None, "shop php a.php"), (None, "./report")], True),
        (["php /srv/a.php"], [], [(None, "php /srv/a.php")], False),
        (["backup /srv", "./report"], [], [(None, "backup /srv"), (None, "./report")], False),
        (["alice report"], ["--no-user-column"], [(None, "alice report")], False),
        (["alice report"], ["--user-column"], [("alice", "report")], False),
        (["root macro.C"], ["--no-user-column"], [(None, "root macro.C")], False),
    ],
)
def test_the_user_column(import_crontab, rests, options, expected, warns):
    result = import_crontab("\n".join(f"0 2 * * * {rest}" for rest in rests), "--json", *options)
    assert [(job["user"], job["command"]) for job in result.jobs] == expected
    assert ("user-column" in result.err) == warns
    for job in result.jobs:
        assert any(f"cron ran it as {job['user']}" in note for note in job["notes"]) == bool(job["user"])


@pytest.mark.parametrize(
    "crontab",
    [
        "@daily backup /srv/data",
        "@daily root report\n@daily ./report",
        "@daily shop /usr/bin/php a.php",
        "@daily alice report",
        "@daily git /opt/mirror",
        "@daily node cd /srv && npm start",
        "@daily php /usr/bin/php a.php",
        "@daily with-lock /opt/a.sh",
    ],
)
def test_doubt_about_the_user_column_is_left_to_the_user(import_crontab, crontab):
    result = import_crontab(crontab)
    assert (result.code, result.out) == (2, "")
    assert "line 1" in result.err and "--user-column or --no-user-column" in result.err


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("if [ -x /opt/tidy ]; then /opt/tidy; fi", "tidy"),
        ("if test -d /srv; then cd /srv && ./report.sh; else exit 1; fi", "report"),
        ("for site in a b; do /opt/bin/reindex $site; done", "reindex"),
        ("while pgrep rsync; do sleep 5; done; /opt/mirror", "mirror"),
        ("[[ -f /run/on ]] && (cd /srv; ./rotate 2>&1)", "rotate"),
        ("sudo -u www-data php bin/console -vv app:invoices", "app-invoices"),
        ("su - shop -c 'cd /srv && ./export.py --token=a;b'", "export"),
        ("timeout -s KILL 60 bash -c '/opt/sync | logger'", "sync"),
        ("flock -n /run/a.lock -c '$PHP /srv/remind.php'", "remind"),
        ("$BACKUP hunter2", "dump-all"),
        ("$TOOL hunter2", "tool"),
        ("curl 'localhost/?a=1;b=2'", "curl"),
    ],
)
def test_shell_syntax_is_neither_a_user_nor_a_name(import_crontab, command, name):
    crontab = f"PHP=/usr/bin/php -q\nBACKUP=/opt/dump_all.sh\n15 4 * * * {command}\n"
    result = import_crontab(crontab, "--json")

    assert (result.err, [(job["user"], job["command"]) for job in result.jobs]) == ("", [(None, command)])
    assert f'app.command(\n    "{name}",' in import_crontab(crontab).out


def test_one_line_keeps_its_variables_and_comment(import_crontab):
    result = import_crontab(SHOP + "broken\n", "--line", "9")
    assert (result.code, result.err, result.out.count("app.command(")) == (0, "", 1)
    assert "# must run after the invoices" in result.out and '"APP": "/srv/my shop"' in result.out
    assert "do not delete" not in result.out


@pytest.mark.parametrize(
    ("options", "message"), [(["--line", "8"], "no job on line 8"), (["--timezone", "Prague"], "not an IANA name")]
)
def test_wrong_options(import_crontab, options, message):
    result = import_crontab(SHOP, *options)
    assert (result.code, result.out) == (2, "") and message in result.err


@pytest.mark.parametrize(
    ("crontab", "advice"),
    [
        ("MAILTO=ops\n@daily a", "no mail"),
        ("PATH=$PATH:/opt\n@daily a", "value of PATH is taken as it stands"),
        ("@daily mysqldump -u shop -phunter2 shop", "password"),
        ("@daily a\n@weekly a", "Line 2 has the same command"),
        ("*/90 * * * * a", "as under cron: At the start of every hour"),
        ("@daily timeout 60 a", "leave the process group"),
        ("@daily tar cf $(date +%F).tar .", "first bare %"),
    ],
)
def test_notes_on_what_would_surprise(import_crontab, crontab, advice):
    assert advice in " ".join(import_crontab(crontab, "--json").jobs[0]["notes"])
