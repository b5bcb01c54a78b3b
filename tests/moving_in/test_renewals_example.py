"""Three weeks of dunning in the harness, and the same example as its README runs it."""

import os
import shutil
import subprocess
import sys

import httpx
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text

from tests.servers.ports import free_port, is_listening
from tests.support.system import ROOT

EVENTS = "SELECT subscription_id, text FROM events ORDER BY id"
REMINDERS = [f"Your payment is {day} days late" for day in (3, 7, 14)]


def after_the_charge(events, subscription):
    first, *later = (words for number, words in events if number == subscription)
    assert first.startswith("Asked for")
    return later


def test_dunning_in_the_harness(load_example, cronfan_harness, partner, tmp_path, monkeypatch):
    monkeypatch.setenv("CRONFAN_DATABASE_URL", url := f"sqlite:///{tmp_path}/shop.db")
    monkeypatch.setenv("PROVIDER_URL", os.environ["ERP_URL"])
    monkeypatch.setenv("WEBHOOK_SECRET", "secret")
    partner.answer = lambda request: (200, {"id": f"ch_{request.json['cents']}"})
    shop = load_example("renewals", "renewals")
    harness = cronfan_harness(shop.jobs, url, now="2026-08-31T12:00", twice=True)
    shop.set_up_shop(shop.engine)

    def report(cents, paid=None, secret="secret"):
        payment = {"charge": f"ch_{cents}", "cents": paid or cents}
        answer = TestClient(shop.api).post("/webhook", json=payment, headers={"Authorization": f"Bearer {secret}"})
        return answer.status_code

    assert report(900) == 204
    harness.advance(days=1)
    assert [report(1800), report(1800), report(1800, paid=5), report(3600, secret="guess")] == [204, 204, 409, 401]
    harness.advance(days=8)
    assert report(2700) == 204
    harness.advance(days=14)

    with harness.session() as session:
        events = session.execute(text(EVENTS)).all()
        assert session.scalars(text("SELECT cents FROM receipts ORDER BY cents")).all() == [900, 1800, 2700]
        assert session.scalars(text("SELECT id FROM subscriptions WHERE NOT active")).all() == [4]
    assert [after_the_charge(events, number) for number in (1, 2, 3, 4)] == [
        ["Renewed for 900 cents"],
        ["Renewed for 1800 cents"],
        [*REMINDERS[:2], "Renewed for 2700 cents"],
        [*REMINDERS, "Suspended"],
    ]
    assert len({request.key for request in partner.requests}) == 4
    assert [run.state for run in harness.runs(shop.renew)] == ["succeeded"]
    shop.engine.dispose()


@pytest.mark.long
def test_with_its_provider_and_webhook_as_servers(new_system):
    system, shop, provider = new_system("sqlite", app="renewals:jobs"), free_port(), free_port()
    shutil.copytree(ROOT / "examples/renewals", system.folder, dirs_exist_ok=True)
    env = {"PROVIDER_URL": f"http://127.0.0.1:{provider}", "WEBHOOK_URL": f"http://127.0.0.1:{shop}/webhook"}
    env |= {"WEBHOOK_SECRET": "secret", "DAY_SECONDS": "1", "no_proxy": "127.0.0.1"}
    subprocess.run([sys.executable, "renewals.py"], cwd=system.folder, env=system.env() | env, check=True)
    assert system.command("migrate").returncode == 0
    for module, port in ("renewals", shop), ("provider", provider):
        arguments = ["uvicorn", f"{module}:api", "--port", str(port)]
        system.start_program([sys.executable, "-m"], arguments, system.folder, system.env() | env)
    system.wait_for(lambda: is_listening(shop) and is_listening(provider))
    system.start("scheduler", env=env)
    system.start("worker", env=env)
    assert system.command("run", "renew").returncode == 0

    system.wait_for(lambda: (3, REMINDERS[0]) in system.sql(EVENTS))
    with httpx.Client(base_url=env["PROVIDER_URL"], trust_env=False) as client:
        (late,) = (name for name, order in client.get("/charges").json().items() if order["cents"] == 2700)
        client.post(f"/charges/{late}/pay").raise_for_status()
    system.wait_for_count("renew", "done", 4)

    assert [after_the_charge(system.sql(EVENTS), number)[-1] for number in (1, 2, 3, 4)] == [
        *(f"Renewed for {cents} cents" for cents in (900, 1800, 2700)),
        "Suspended",
    ]
