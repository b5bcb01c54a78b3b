"""Signals through the command, the API and the dashboard, and an item's steps in each of them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient

from cronfan import App, Item, Reject
from cronfan_tools.cli import main
from cronfan_tools.web import create_app
from tests.web.conftest import text_of, visitor_of

NAME = "paid:<b>a/b</b> é"


def advance(harness):
    """On another thread, since Playwright keeps an event loop running on this one."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(harness.advance).result()


@pytest.fixture
def shop(cronfan_harness, tmp_path, monkeypatch):
    monkeypatch.setenv("CRONFAN_DATABASE_URL", url := f"sqlite:///{tmp_path}/shop.db")
    monkeypatch.delenv("CRONFAN_APP", raising=False)
    app = App()

    @app.job("seat")
    def seat(ctx):
        if ctx.key == "bad":
            raise Reject("no address")

    @app.job("renew")
    def renew(ctx):
        ctx.step("charge", lambda: {"id": "ch_1"})
        ctx.wait_for("wait", NAME, int, timeout=86_400)
        ctx.gather("seats", seat, [Item("good"), Item("bad")])

    harness = cronfan_harness(app, url)
    harness.item = renew.enqueue(key="k").id
    advance(harness)
    return harness


@pytest.fixture
def command(capsys):
    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stopped:
            main(arguments)
        out, err = capsys.readouterr()
        assert stopped.value.code == code, err
        return " ".join((out + err).split())

    return run


def test_the_commands_send_a_signal_and_show_the_steps(shop, command):
    assert NAME in command("items", "renew")
    assert f"Waits for {NAME}" in command("items", "renew", "--key", "k")
    assert "not JSON" in command("signal", NAME, "{", code=2)
    assert "to 1 waiting item" in command("signal", NAME, '"seven"', "--by", "ann")
    assert "Nothing was changed" in command("signal", NAME, '"seven"')
    assert "--replace" in command("signal", NAME, "7", code=2)
    assert json.loads(command("signal", NAME, "7", "--replace", "--json"))["replaced"]
    advance(shop)

    shown = command("items", "renew", "--key", "k")
    assert '{"id": "ch_1"}' in shown and "seat: 1 done, 1 dead" in shown and "Child bad is dead" in shown
    assert f"Parent item {shop.item} of renew" in command("items", "seat", "--key", "bad")
    assert [(each.action, each.via) for each in shop.audit()] == [("signal", "cli")] * 2


def test_the_api_sends_a_signal_and_shows_the_steps(shop):
    api = TestClient(create_app(shop.app, token="sesame"), "http://127.0.0.1/api/v1/")
    api.headers["Authorization"] = "Bearer sesame"
    bodies = None, {"cents": 1}, {"payload": 6}, {"payload": 6}, {"payload": 7}, {"payload": 7, "replace": True}
    assert [api.post(f"signals/{NAME}", json=body).status_code for body in bodies] == [400, 400, 201, 200, 409, 200]
    advance(shop)

    steps = api.get(f"items/{shop.item}").json()["steps"]
    assert [(step["kind"], step["state"], step["value"]) for step in steps] == [
        ("step", "done", {"id": "ch_1"}),
        ("wait_for", "done", 7),
        ("gather", "waiting", None),
    ]
    (child,) = steps[2]["children"]["unfinished"]
    assert api.get(f"items/{child['id']}").json()["parent"]["id"] == shop.item


def test_the_form_replaces_a_payload_only_when_it_says_so(shop):
    visitor = visitor_of(shop.app)
    assert "<b>a" not in visitor.get(f"/items/{shop.item}").text
    assert visitor.submit("/signal", name=NAME, payload="{").status_code == 400
    assert visitor.submit("/signal", name="", payload="1").status_code == 400
    assert "to 1 waiting item" in text_of(visitor.submit("/signal", name=NAME, payload="6"))
    assert "Replace the payload" in text_of(visitor.submit("/signal", name=NAME, payload="7"))
    assert "Replaced" in text_of(visitor.submit("/signal", name=NAME, payload="7", replace="yes"))
    assert visitor_of(shop.app, read_only=True).submit("/signal", name="other").status_code == 403
    assert len(shop.audit()) == 2


def test_in_a_browser_a_signal_is_sent_from_the_item_that_waits(shop, open_page):
    page = open_page(shop.app, f"/items/{shop.item}")
    page.get_by_role("link", name="Send or mend it…").click()
    page.get_by_label("Payload").fill("7")
    page.get_by_role("button", name="Send the signal").click()
    expect(page.locator(".notice").first).to_contain_text("to 1 waiting item")
    advance(shop)

    page.get_by_role("link", name="bad", exact=True).click()
    expect(page.locator("#steps")).to_contain_text("Gathered by k of renew")
