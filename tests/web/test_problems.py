"""Every view shows the same problems."""

import re
import socket
import time
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cronfan import App, Item, Retry, Snooze
from cronfan.admin import amendments
from cronfan.admin.reports import plain
from cronfan.admin.status import status
from cronfan.store.items import running
from cronfan.store.schema.tables import heartbeats, lease
from cronfan_tools import doctor, terminal
from cronfan_tools.cli import status_view
from cronfan_tools.testing import Harness
from tests.servers import Proxy
from tests.web.conftest import text_of, visitor_of

PERIOD = "<b>March"


@pytest.fixture
def cronfan():
    app = App()
    bill = app.job("bill", retry=Retry(attempts=1))(lambda ctx: None)

    @bill.items
    def customers(scan):
        if scan.period.key == PERIOD:
            raise ConnectionError("the CRM is down")
        return [Item(7)]

    @app.job("pdf", each=bill, result=True)
    def pdf(ctx) -> str:
        return "<i>7.pdf"

    app.job("summary", after=pdf)(lambda ctx: None)
    with Harness(app) as harness:
        with harness.database.write() as tx:
            tx.execute(heartbeats.update().values(lease_seconds=3600))
            tx.execute(lease.update().values(expires_at=tx.now + timedelta(hours=1)))
        yield harness


def views(app, capsys):
    capsys.readouterr()
    terminal.show(status_view.render(status(app)))
    said = {"status": capsys.readouterr().out}
    terminal.show(*doctor.render(doctor.examine(lambda: app)))
    said["doctor"] = capsys.readouterr().out
    visitor = visitor_of(app)
    families = text_string_to_metric_families(visitor.get("/metrics").text)
    (gauge,) = (family for family in families if family.name == "cronfan_problem")
    said["gauge"] = {(each.labels["job_name"], each.labels["kind"], each.value) for each in gauge.samples}
    return said | {path: text_of(visitor.get(path)) for path in ("/", "/jobs/bill")}


def test_a_failed_source_shows_in_every_view_until_it_is_dismissed(cronfan, capsys):
    cronfan.run("bill", PERIOD)
    said = views(cronfan.app, capsys)

    (problem,) = plain(status(cronfan.app))["jobs"][0]["problems"]
    assert list(problem) == ["kind", "period", "since", "message", "fix", "origin"]
    assert said.pop("gauge") == {("bill", "failed_run", 1), ("pdf", "failed_run", 1)}
    for view in said.values():
        assert "the CRM is down" in view and "cronfan retry bill --period" in view and "No problems" not in view
    assert re.search(r"^bill +failed ", said["status"], re.MULTILINE)
    assert re.search(r"^summary +waiting ", said["status"], re.MULTILINE)
    assert f"summary: waiting for pdf, with {PERIOD}." in said["status"]
    assert re.search(r"\d warnings\.\n$", said["doctor"])
    page = visitor_of(cronfan.app).get("/jobs/bill/run", params={"period": PERIOD})
    assert "in customers" in text_of(page) and PERIOD not in page.text

    amendments.dismiss(cronfan.app, "bill", PERIOD)
    said = views(cronfan.app, capsys)
    assert said["gauge"] == set() and "No problems" in said["/"] and "failed run" not in said["doctor"]
    assert re.search(r"^bill +ok ", said["status"], re.MULTILINE)
    assert "was dismissed" in text_of(visitor_of(cronfan.app).get("/jobs/bill/run", params={"period": PERIOD}))


def test_no_job_is_ok_without_a_leader(cronfan, capsys):
    with cronfan.database.write() as tx:
        tx.execute(lease.update().values(expires_at=None))
    said = views(cronfan.app, capsys)
    assert said.pop("gauge") == {("", "no_leader", 1)}
    assert all("cronfan scheduler" in view and "No problems" not in view for view in said.values())
    assert " ok " not in said["status"]


@pytest.mark.parametrize(
    ("levels", "verdict"),
    [
        (["ok"], "No problems found."),
        (["ok", "warning"], "1 warning."),
        (["unchecked"], "1 check not made."),
        (["problem", "warning", "warning"], "1 problem, 2 warnings."),
    ],
)
def test_doctors_last_line_leaves_nothing_out(levels, verdict):
    *_, last = doctor.render([doctor.Finding("check", level, "Words.") for level in levels])
    assert last.plain == verdict


def test_a_run_that_no_worker_takes_promises_no_end():
    app = App()

    @app.job("bill")
    def bill(ctx):
        if ctx.key == "later":
            raise Snooze(3600)

    bill.items(lambda scan: [Item("now"), Item("later")])
    with Harness(app) as harness:
        bill.run("March")
        harness.advance(seconds=5)
        assert re.search("about .{1,9} left", text_of(visitor_of(app).get("/jobs/bill/run?period=March")))
        harness.advance(hours=2, outage=True)
        with harness.database.write() as tx:
            tx.execute(heartbeats.delete())

        page = text_of(visitor_of(app).get("/jobs/bill/run?period=March"))

    assert "No worker" in page and not re.search("about .{1,9} left", page)


def test_a_stale_run_is_not_green_and_an_item_shows_what_it_made(cronfan):
    cronfan.run("bill", "april")
    cronfan.app.jobs["bill"].redo(period="april", followers="pdf")
    cronfan.drain()
    (item,), visitor = cronfan.items("pdf"), visitor_of(cronfan.app)

    assert 'aria-label="april: stale"' in visitor.get("/jobs/summary").text
    page = visitor.get("/jobs/summary/run?period=april")
    assert (
        "cronfan redo summary --period april" in page.text
        and "badge succeeded" not in page.text.partition("<h2>Pipeline")[0]
    )
    page = visitor.get(f"/items/{item.id}")
    assert "Generation 1" in text_of(page) and "&lt;i&gt;7.pdf" in page.text

    cronfan.app.jobs["bill"].enqueue(key="long")
    _, (task,) = cronfan._store.claim(cronfan.app.jobs["bill"], 1, None)
    with cronfan.database.write() as tx:
        running.save_progress(tx, {(task.item.id, task.origin.token): (1500, 4000)})
    assert "Progress 1,500 of 4,000" in text_of(visitor.get(f"/items/{task.item.id}"))


def test_the_dashboards_actions_are_in_the_audit_trail(cronfan):
    cronfan.run("bill", PERIOD)
    visitor = visitor_of(cronfan.app)
    for action in ("pause", "resume", f"retry?period={PERIOD}", f"cancel?period={PERIOD}"):
        visitor.submit(f"/jobs/bill/{action}", confirm="yes")
    assert [(each.action, each.actor, each.via) for each in cronfan.audit()[:4]] == [
        (action, "web", "web") for action in ("cancel", "retry", "resume", "pause")
    ]


@pytest.mark.parametrize("kind", ["postgres", pytest.param("mysql", marks=pytest.mark.long)])
def test_a_scrape_of_a_silent_database_answers_before_prometheus_gives_up(new_system, shared_server, kind):
    system = new_system(kind)
    system.deploy("")
    with Proxy(shared_server(kind).port) as proxy, socket.create_server(("127.0.0.1", 0)) as never_answers:
        app = App(database_url=proxy.rewrite(system.settings["database_url"]))
        visitor = visitor_of(app)
        assert "cronfan_database_up 1.0" in visitor.get("/metrics").text
        proxy.silence()
        proxy.target = never_answers.getsockname()[1]

        for connection in ("from the pool", "new"):
            began = time.monotonic()
            assert "cronfan_database_up 0.0" in visitor.get("/metrics").text
            assert time.monotonic() - began < 9, connection

        proxy.target = shared_server(kind).port
        assert "cronfan_database_up 1.0" in visitor.get("/metrics").text
        app.database.close()
