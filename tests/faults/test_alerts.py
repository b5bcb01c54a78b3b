"""Alerts from real schedulers and workers, to a real HTTP and mail server."""

import pytest

from tests.servers.recipients import chat_service, mail_server
from tests.support.setups import setups

MONTH_END = """
@app.job("bill")
def bill(ctx):
    if not flag("mended"):
        raise Reject(f"No tax rate for customer {ctx.key}")

bill.items(lambda scan: map(Item, range(CUSTOMERS)))
app.job("pdf", each="bill")(lambda ctx: None)
app.job("mail", each="pdf")(lambda ctx: None)
app.job("summary", after="mail")(lambda ctx: None)
app.job("ping")(lambda ctx: None)
app.on_problem(lambda ctx, problem: note("problem", job=problem.job, ended=problem.ended))
"""


def subjects(mail):
    return [message["Subject"] for message in mail.messages]


def all_sent(system):
    return system.sql("SELECT count(*) FROM cronfan_alert_messages") == [(0,)]


@pytest.mark.long
@setups("postgres+rabbitmq", also=["mysql", "sqlite"])
def test_a_thousand_dead_items_give_one_alert_and_one_when_mended_though_the_leader_is_killed(deploy, setup):
    with chat_service() as chat, mail_server() as mail:
        system, jobs = deploy(setup, "CUSTOMERS = 1000" + MONTH_END, alert_urls=f"{chat.url} {mail.url}")
        services = [system.start(name) for name in ("worker", "scheduler", "scheduler")]
        system.wait_for_problems()
        jobs["bill"].run("march")
        system.wait_for(
            lambda: "mail: failed_run" in system.problems() and chat.messages and all_sent(system), 120, 0.3
        )
        assert system.count("bill", "dead") == 1000
        assert "Reject: No tax rate for customer" in chat.messages[0]["message"]
        assert system.command("status", "--check").returncode == 1

        (first := system.leader()).kill()
        system.wait_for(lambda: system.leader() not in (None, first), every=0.3)
        chat.awake.clear()
        system.set_flag("mended")
        jobs["bill"].retry("march")
        system.wait_for(lambda: len(mail.messages) == 2 and chat.requests >= 2, 120)
        jobs["ping"].enqueue()
        system.wait_for_count("ping", "done", 1)
        assert (system.count("summary", "done"), len(chat.messages)) == (1, 1)

        chat.awake.set()
        system.wait_for(lambda: all_sent(system) and len(system.notes("problem")) == 2, every=0.3)
        assert [each["title"] for each in chat.messages] == subjects(mail)
        assert [subject.rpartition(":")[0] for subject in subjects(mail)] == ["[cronfan] bill", "[cronfan] Ended: bill"]
        assert [(each["job"], each["ended"]) for each in system.notes("problem")] == [("bill", False), ("bill", True)]
        assert system.command("status", "--check").returncode == 0
        assert not any("s3cret" in service.log for service in services)


@pytest.mark.long
@setups("postgres")
def test_the_leader_tells_of_missing_workers_and_workers_of_a_missing_leader(deploy, setup):
    with mail_server() as mail:
        system, _ = deploy(setup, "CUSTOMERS = 0" + MONTH_END, alert_urls=mail.url, lease_seconds=3)
        scheduler = system.start("scheduler")
        system.wait_for(lambda: mail.messages)
        system.start("worker"), system.start("worker")
        system.wait_for(lambda: len(mail.messages) == 2 and all_sent(system), every=0.2)
        scheduler.kill()
        system.wait_for(lambda: len(mail.messages) == 3)
        system.start("scheduler")
        system.wait_for(lambda: len(system.notes("problem")) == 4 and all_sent(system), every=0.2)
        assert [subject.removeprefix("[cronfan] ") for subject in subjects(mail)] == [
            "No worker",
            "Ended: No worker",
            "No leader",
            "Ended: No leader",
        ]


def test_a_service_does_not_start_with_a_wrong_alert_url(deploy):
    system, _ = deploy("sqlite", "CUSTOMERS = 0" + MONTH_END, alert_urls="slak://s3cret/token")
    done = system.command("scheduler")
    assert done.returncode != 0 and "URL number 1" in done.stderr and "s3cret" not in done.stderr
