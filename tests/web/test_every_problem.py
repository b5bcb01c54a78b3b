"""Every kind of problem shows in every view. A new kind fails here until it is brought about below."""

import html
import io
import json
import re
import shlex
from contextlib import redirect_stdout
from datetime import date, timedelta
from unittest.mock import patch

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from cronfan import App, BusinessDay, Calendar, Item, Reject, Snooze, Unavailable
from cronfan.admin.status import status
from cronfan.model.problems import Kind
from cronfan.store.items import misfits
from cronfan.store.runs import approvals
from cronfan.store.schema.tables import heartbeats, inbox, items, jobs, lease
from cronfan_tools.cli import app_option, main
from cronfan_tools.testing import Harness
from tests.support.system import ROOT
from tests.web.conftest import text_of, visitor_of


def raising(error):
    def handle(ctx):
        raise error

    return handle


def idle(ctx):
    pass


def define(app):
    app.job("broken", deadline=60)(raising(Reject("no address")))
    app.job("late", after="broken", deadline=60)(idle)
    app.job("snoozes")(raising(Snooze(3600)))
    app.job("down")(raising(Unavailable("503", retry_after=86_400)))
    app.job("ledger", ordered=True)(raising(Reject("no account")))
    app.job("summary", after="bill")(idle)
    app.job("payday", schedule=BusinessDay(1), calendar=Calendar([date(2020, 1, 1)]), catch_up="all")(idle)
    for name in ("bill", "hangs", "paused", "doubtful", "unfit", "garbled", "left"):
        app.job(name)(idle)


def break_everything(cronfan):
    of = cronfan.app.jobs
    cronfan.run("broken", "march")
    cronfan.run("bill", "march")
    of["bill"].redo("march")
    of["snoozes"].enqueue()
    of["down"].enqueue()
    of["ledger"].enqueue_many([Item(1, group="acme"), Item(2, group="acme")])
    cronfan.advance(hours=3)
    cronfan._store.save_durations()
    of["paused"].pause()
    of["hangs"].enqueue()
    cronfan._store.claim(of["hangs"], 1, None)
    cronfan.advance(hours=2)
    cronfan._store.save_durations()
    doubtful, unfit = of["doubtful"].run("march"), of["unfit"].enqueue()
    with cronfan.database.write() as tx:
        approvals.ask(tx, "doubtful", doubtful.id, "It overlaps February.")
        tx.execute(items.update().where(items.c.id == unfit.id).values(revision=1))
        misfits.park(tx, [unfit.id], stuck=True)
        tx.execute(jobs.update().where(jobs.c.name == "garbled").values(definition="["))
        tx.execute(jobs.update().where(jobs.c.name == "left").values(orphaned=True))
        tx.execute(inbox.insert().values(job="bill", payload="{", rejected=True, reason="The payload is not JSON"))


def set_services(cronfan, *, alive):
    with cronfan.database.write() as tx:
        until = tx.now + timedelta(hours=1 if alive else -1)
        tx.execute(heartbeats.update().values(heartbeat_at=until))
        tx.execute(lease.update().values(expires_at=until))


def printed(app, *arguments):
    with patch.object(app_option, "load_app", return_value=app), redirect_stdout(io.StringIO()) as out:
        with pytest.raises(SystemExit) as ended:
            main([*arguments, "--app", "jobs:app"])
        assert ended.value.code in (0, None) or arguments[0] == "doctor"
    return out.getvalue()


def in_json(shown):
    return [*shown["problems"], *(problem for job in shown["jobs"] for problem in job["problems"])]


def look(app):
    """Gives each kind that there is, with one such problem, its job, and what the views show."""
    visitor, found = visitor_of(app), status(app)
    gauges = text_string_to_metric_families(visitor.get("/metrics").text)
    overview = visitor.get("/")
    links = re.findall(r'<a class="button" href="([^"]*)"', overview.text)
    views = {
        "status": printed(app, "status"),
        "doctor": printed(app, "doctor"),
        "dashboard": html.unescape(text_of(overview)),
        "status --json": in_json(json.loads(printed(app, "status", "--json"))),
        "api": in_json(visitor.get("/api/v1/status").json()),
        "metrics": [each.labels for gauge in gauges if gauge.name == "cronfan_problem" for each in gauge.samples],
        "buttons": {link: visitor.get(html.unescape(link)).status_code for link in links},
    }
    listed = [("", problem) for problem in found.problems]
    listed += [(job.name, problem) for job in found.jobs for problem in job.problems]
    return {problem.kind: (job, problem, views) for job, problem in listed}


@pytest.fixture(scope="module")
def seen():
    define(app := App())
    with Harness(app) as cronfan:
        break_everything(cronfan)
        set_services(cronfan, alive=False)
        without_services = look(app)
        set_services(cronfan, alive=True)
        return without_services | look(app)


def squeezed(text):
    return re.sub(r"[\s`]", "", text)


@pytest.mark.parametrize("kind", Kind)
def test_it_shows_in_every_view_with_its_fix(seen, kind):
    job, problem, views = seen[kind]
    for view in ("status", "doctor", "dashboard"):
        assert squeezed(problem.message) in squeezed(views[view]), view
        assert squeezed(problem.fix) in squeezed(views[view]), view
    for view in ("status --json", "api"):
        assert (kind, problem.message, problem.fix) in [(it["kind"], it["message"], it["fix"]) for it in views[view]]
    assert {"job_name": job, "kind": kind} in views["metrics"]
    assert set(views["buttons"].values()) == {200}, views["buttons"]
    assert printed(None, *shlex.split(problem.fix)[1:], "--help").strip().startswith("Usage")


@pytest.mark.parametrize("kind", Kind)
def test_it_has_an_alert_and_an_entry_in_the_runbook(kind):
    (group,) = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yml").read_text())["groups"]
    assert any(f'cronfan_problem{{kind="{kind}"}}' in rule["expr"] for rule in group["rules"])
    assert f"\n### `{kind}`\n" in (ROOT / "docs/runbook.md").read_text()
    assert f"`{kind}`" in (ROOT / "docs/monitoring.md").read_text()
