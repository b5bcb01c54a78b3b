"""One message when a cause begins and one when it ends, whoever leads and whatever the services do."""

import threading
from datetime import timedelta

import pytest
from apprise.plugins import pagerduty

from cronfan import App, ConfigError, Item, ProblemReport, Reject, Unavailable
from cronfan.admin.status import status
from cronfan.alerts import services
from cronfan.alerts.sending import Sender
from cronfan.alerts.telling import Teller
from cronfan.model.problems import Kind
from cronfan_tools.doctor.alerts import check_alerts
from tests.servers.recipients import chat_service, mail_server

LEASE = timedelta(seconds=15)
SERVICES = (Kind.NO_LEADER, Kind.NO_WORKER)


@pytest.fixture
def chat():
    with chat_service() as service:
        yield service


def billing(app, customers=20, error="No tax rate for customer {}"):
    """Returns the set of the keys that fail."""
    failing = {str(number) for number in range(customers)}

    @app.job("bill", deadline=600)
    def bill(ctx):
        if ctx.key in failing:
            raise Reject(error.format(ctx.key))

    bill.items(lambda scan: map(Item, range(customers + 2)))
    app.job("pdf", each="bill", deadline=600)(lambda ctx: None)
    app.job("mail", each="pdf")(lambda ctx: None)
    app.job("summary", after="mail", deadline=600)(lambda ctx: None)
    return failing


def look(cronfan, times=1, *, as_worker=False, work=True):
    """Each time by a new process, which remembers nothing."""
    known = services.configured(cronfan.app.settings)
    for _ in range(times):
        cronfan.advance(LEASE, outage=not work)
        teller = Teller(cronfan._stored_app, cronfan.term.write, [each.name for each in known], LEASE)
        teller.tell_of_leader() if as_worker else teller.tell_all(ignoring=SERVICES)
        sender = Sender(cronfan.database, known, threading.Event())
        sender.start_sending()
        sender.wait(30)


def titles(chat):
    return [message["title"] for message in chat.messages]


def test_a_failed_pipeline_is_told_once_with_its_error_and_once_when_it_is_mended(new_app, stage, chat):
    app = new_app(alert_urls=chat.url, web_url="https://jobs.example.com/cronfan/")
    failing, cronfan = billing(app), stage(app)
    cronfan.run("bill", "march")
    look(cronfan, 2)
    (alert,) = chat.messages
    assert (alert["title"], alert["type"]) == ("[cronfan] bill: failed run", "failure")
    assert alert["message"].splitlines() == [
        "The run for march failed with 20 dead items.",
        "Error: Reject: No tax rate for customer 19",
        "Holds up: mail, pdf, summary",
        "Fix: cronfan retry bill --period march",
        "Since: 2026-03-10T12:00:00Z",
        "Dashboard: https://jobs.example.com/cronfan/jobs/bill/run?period=march",
    ]

    cronfan.advance(hours=1)
    look(cronfan, 2)
    (incident,) = status(app, ignoring=SERVICES).incidents
    assert {each.job for each in incident.others if each.problem.kind == "overdue"} == {"pdf", "summary"}

    app.jobs["bill"].retry("march")
    look(cronfan, 3, work=False)
    look(cronfan, 2)
    assert len(chat.messages) == 1, "a retry that fails again has mended nothing"

    failing.clear()
    app.jobs["bill"].retry("march")
    look(cronfan, 4)
    assert titles(chat)[1:] == ["[cronfan] Ended: bill: failed run"]
    assert cronfan.sql("SELECT count(*) FROM cronfan_alerts") == [(0,)]


def test_a_service_that_is_down_gets_all_later_and_in_order_and_holds_up_no_other(new_app, stage, chat, caplog):
    with mail_server() as mail:
        app = new_app(alert_urls=f"{chat.url},{mail.url}")
        failing, cronfan = billing(app, 1, "<b>Žluť</b> <!channel> @everyone\r\nBcc: x@example.com"), stage(app)
        chat.status = 503
        cronfan.run("bill", "march")
        look(cronfan, 2)
        failing.clear()
        app.jobs["bill"].retry("march")
        look(cronfan, 2)
    assert [each["Subject"] for each in mail.messages] == [
        "[cronfan] bill: failed run",
        "[cronfan] Ended: bill: failed run",
    ]
    assert mail.messages[0].get_content_type() == "text/plain"
    assert "<b>Žluť</b>" in mail.messages[0].get_content() and mail.messages[0]["Bcc"] is None
    assert chat.messages == [] and "did not reach json" in caplog.text and "503" in caplog.text

    assert [(each.level, "503" in each.message) for each in check_alerts(app)] == [("warning", True)]

    chat.status = 200
    look(cronfan, 5)
    assert titles(chat) == [each["Subject"] for each in mail.messages]
    assert "<!channel>" not in chat.messages[0]["message"] and "@everyone" not in chat.messages[0]["message"]
    assert "s3cret" not in caplog.text


def test_workers_tell_of_a_missing_leader_once_and_not_of_a_restart(new_app, stage, chat):
    app = new_app(alert_urls=chat.url)
    cronfan = stage(app)

    def lead(hours):
        cronfan.sql("UPDATE cronfan_lease SET expires_at = :at", {"at": f"2026-03-10 {12 + hours}:00:00.000000"})

    for hours, looks in [(0, 3), (11, 2)]:
        lead(hours)
        look(cronfan, looks, as_worker=True)
    assert chat.messages == []
    lead(0)
    look(cronfan, 7, as_worker=True)
    assert titles(chat) == ["[cronfan] No leader"]
    lead(11)
    look(cronfan, 2)
    look(cronfan, 2, as_worker=True)
    assert titles(chat) == ["[cronfan] No leader", "[cronfan] Ended: No leader"]


def test_the_hook_hears_of_each_cause_and_again_of_one_that_grows_the_next_day(app, stage):
    failing, heard = billing(app), []
    app.on_problem(lambda ctx, problem: heard.append((ctx.job, problem.period, problem.error, problem.ended)))
    cronfan, error = stage(app), "Reject: No tax rate for customer 19"
    cronfan.run("bill", "march")
    cronfan.advance(hours=1)
    cronfan.run("bill", "april")
    cronfan.advance(days=1)
    assert heard == [("bill", "march", error, False)]
    cronfan.run("bill", "may")
    failing.clear()
    app.jobs["bill"].retry()
    cronfan.drain()
    assert heard[1:] == [("bill", "may", error, False), ("bill", "may", error, True)]


def test_an_outage_of_several_jobs_is_one_cause_and_a_failing_hook_does_not_feed_itself(app, stage):
    def call(ctx):
        raise Unavailable("503 from the bank", retry_after=3600)

    bank, heard = app.limit("bank", concurrency=2), []
    charge, _ = (app.job(name, limit=bank)(call) for name in ("charge", "refund"))

    @app.on_problem
    def hook(ctx, problem):
        heard.append((problem.kind, problem.job, problem.holds_up))
        raise Reject("no pager")

    cronfan = stage(app)
    charge.enqueue()
    cronfan.advance(minutes=5)
    assert heard == [("held", "charge", ["refund"])]
    assert [each.title for each in status(app, ignoring=SERVICES).incidents] == [
        "charge: held",
        "app:on_problem: dead items",
    ]


def test_a_second_request_for_approval_is_told_although_no_look_fell_between_them(new_app, stage, chat):
    (app := new_app(alert_urls=chat.url)).job("bill", approve=True)(lambda ctx: None).items(lambda scan: [Item(1)])
    cronfan = stage(app)
    cronfan.run("bill", "march")
    look(cronfan, 2)
    cronfan.advance(seconds=1)
    app.jobs["bill"].approve("march")
    cronfan.run("bill", "april")
    look(cronfan, 2)
    assert [each["message"].partition("Fix: ")[2].splitlines()[0] for each in chat.messages] == [
        f"cronfan approve bill --period {period}" for period in ("march", "april")
    ]


def test_a_rename_neither_ends_nor_begins_an_incident(new_app, stage, chat):
    def reject(ctx):
        raise Reject("no address")

    job = (app := new_app(alert_urls=chat.url)).job("bill")(reject)
    cronfan = stage(app)
    job.enqueue()
    look(cronfan, 2)
    (app := new_app(alert_urls=chat.url)).job("billing", was="bill")(reject)
    look(stage(app, cronfan.now), 3)
    assert titles(chat) == ["[cronfan] bill: dead items"]


def test_the_end_resolves_the_page_that_the_beginning_made(chat, monkeypatch):
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"http://{chat.address}/")
    (service,) = services.configured(App(alert_urls="pagerduty://routing@key").settings)
    for ended in (False, True):
        report = ProblemReport(
            "paused", "bill", None, "It is paused.", None, "cronfan resume bill", None, [], None, ended
        )
        assert service.send("paused bill", report) is None
    assert [each["event_action"] for each in chat.messages] == ["trigger", "resolve"]
    assert len({each["dedup_key"] for each in chat.messages}) == 1


def test_a_wrong_url_is_refused_without_showing_it(chat, caplog):
    with pytest.raises(ConfigError, match="URL number 2") as refused:
        services.configured(App(alert_urls=f"{chat.url} slak://s3cret/token").settings)
    assert "s3cret" not in str(refused.value) + caplog.text + repr(App(alert_urls=chat.url).settings)
    with pytest.raises(ConfigError, match="CRONFAN_WEB_URL"):
        App(web_url="jobs.example.com")
