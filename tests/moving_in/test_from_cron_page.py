"""The jobs in docs/from-cron.md do what the page says."""

import os
import re

from cronfan.admin import reports
from tests.docs.pages import ROOT, imported

PAGE = ROOT / "docs/from-cron.md"


def test_the_page_s_jobs_catch_up_in_order(cronfan_harness, tmp_path, monkeypatch):
    catch_up_programs(PAGE, cronfan_harness, tmp_path, monkeypatch)


def catch_up_programs(page, cronfan_harness, tmp_path, monkeypatch):
    php = tmp_path / "php"
    php.write_text('#!/bin/sh\nshift; echo "$@" >> calls\n')
    php.chmod(0o755)
    (tmp_path / "customers.txt").write_text("ada\nbob\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)

    with imported(page) as module:
        harness = cronfan_harness(module.app, now="2026-03-15")
        harness.advance(days=60, outage=True)
        harness.drain()

    for month in ("2026-03", "2026-04"):
        calls = [
            call.partition(" --month")[0] for call in (tmp_path / "calls").read_text().splitlines() if month in call
        ]
        assert calls[0] == "app:invoices"
        assert sorted(calls[1:]) == [
            "app:send-invoices",
            "app:statement --customer=ada",
            "app:statement --customer=bob",
        ]


def test_the_page_lists_the_variables_that_a_program_gets(app, cronfan_harness):
    job = app.command("show", "env | grep ^CRONFAN_ | cut -d= -f1")
    harness = cronfan_harness(app)
    item = job.enqueue()
    harness.drain()

    [attempt] = reports.item(app, item.id)[1]
    assert set(attempt.output.split()) == set(re.findall(r"CRONFAN_[A-Z_]+", PAGE.read_text()))
