import re
import time
from types import SimpleNamespace

import httpx
import pytest

from cronfan import App, Item, Reject
from cronfan.admin.status import status
from cronfan.errors import ConfigError, UsageError
from cronfan_tools.testing import Harness
from cronfan_tools.web import create_app, guard
from cronfan_tools.web.server import Server
from tests.support.waiting import wait_for
from tests.web.conftest import Visitor, visitor_of

BEARER = {"Authorization": "Bearer sesame"}
CHANGES = {
    "pause": "/jobs/daily/pause",
    "resume": "/jobs/held/resume",
    "backfill": "/jobs/daily/backfill?from=2026-01-01&to=2026-01-03",
    "retry": "/jobs/daily/retry?item=1",
    "cancel": "/jobs/daily/cancel?item=1",
    "start": "/jobs/held/start?period=extra",
    "redo": "/jobs/listed/redo?period=first",
    "rescan": "/jobs/listed/rescan?period=first",
    "approve": "/jobs/gated/approve",
    "erase": "/jobs/daily/erase?key=customer-4711",
    "dismiss": "/jobs/daily/dismiss?period=2026-03-10T00:00:00Z",
    "signal": "/signal?name=paid",
    "inbox/retry": "/inbox/retry",
    "inbox/discard": "/inbox/discard",
}


@pytest.fixture
def harness():
    app = App()

    @app.job("daily", schedule="0 0 * * *", catch_up="all")
    def daily(ctx):
        raise Reject("no")

    app.job("held")(lambda ctx: None)
    app.job("gated", approve=True)(lambda ctx: None).items(lambda scan: [Item(1)])
    app.job("listed")(lambda ctx: None).items(lambda scan: [Item(1)])
    with Harness(app, now="2026-03-10T12:00") as harness:
        with harness.engine.begin() as connection:
            connection.exec_driver_sql("INSERT INTO cronfan_inbox (job) VALUES ('unknown')")
        daily.enqueue(key="customer-4711")
        harness.run(daily)
        harness.run("listed", "first")
        harness.run("gated", "first")
        visitor_of(app).submit("/jobs/held/pause")
        yield harness


def everything(harness):
    return status(harness.app).jobs, harness.runs("daily"), harness.items("daily"), harness.audit()


def test_every_route_that_changes_something_is_tested_here():
    posts = {route.path for route in create_app(App(), public=True).routes if "POST" in (route.methods or ())}
    assert {path.removeprefix("/jobs/{job}")[1:] for path in posts} == {*CHANGES, "sign-in", "sign-out", "pick"}


@pytest.mark.parametrize("path", CHANGES.values(), ids=CHANGES)
def test_nothing_changes_without_the_token_and_the_proof(harness, path):
    before, visitor = everything(harness), visitor_of(harness.app, token="sesame")
    form = {"csrf": visitor.cookies["cronfan_csrf"], "confirm": "yes"}
    refused = [
        (401, form, {}),
        (401, form, {"Authorization": "Bearer wrong"}),
        (401, form, {"Cookie": f"cronfan_csrf={form['csrf']}; cronfan_session=9999999999.00"}),
        (403, {"confirm": "yes"}, BEARER),
        (403, form | {"csrf": "é"}, BEARER),
        (403, form | {"csrf": ""}, BEARER | {"Cookie": "cronfan_csrf="}),
        (403, form, BEARER | {"Origin": "http://127.0.0.1:81"}),
        (403, form, BEARER | {"Origin": "null"}),
        (403, form, BEARER | {"Sec-Fetch-Site": "same-site"}),
        (413, form | {"filler": "x" * 200_000}, BEARER),
    ]
    for code, data, headers in refused:
        assert visitor.post(path, data=data, headers=headers).status_code == code, headers
    visitor.get(path, headers=BEARER)
    assert visitor_of(harness.app, read_only=True).submit(path, confirm="yes").status_code == 403
    assert everything(harness) == before

    visitor.submit("/sign-in", token="sesame")
    assert visitor.submit(path, confirm="yes").status_code == 200
    assert everything(harness) != before


def test_without_the_token_only_the_probe_answers(harness):
    visitor = visitor_of(harness.app, token="sesame")
    for path in ("/", "/dead", "/items/1", "/metrics", "/nowhere", "/?token=sesame", "/sign-in?token=wrong"):
        response = visitor.get(path)
        assert response.status_code == 401 and "daily" not in response.text
    assert visitor.get("/healthz", headers={"Host": "pod.example"}).text == "ok\n"
    assert "daily" in visitor.get("/metrics", headers=BEARER | {"Host": "web:8000"}).text


def test_a_session_ends_with_time_with_the_token_and_on_signing_out(harness, monkeypatch):
    visitor = visitor_of(harness.app, token="sesame")
    assert visitor.submit("/sign-in", token="wrong").status_code == 401
    assert visitor.submit("/sign-in", token="sesame", next="//elsewhere.example/").url.host == "127.0.0.1"
    session = {"Cookie": f"cronfan_session={visitor.cookies['cronfan_session']}"}
    assert "sesame" not in session["Cookie"]
    assert visitor_of(harness.app, token="sesame").get("/", headers=session).status_code == 200
    assert visitor_of(harness.app, token="changed").get("/", headers=session).status_code == 401
    with monkeypatch.context() as patch:
        later = time.time() + guard.SESSION_SECONDS + 1
        patch.setattr(guard.time, "time", lambda: later)
        assert visitor.get("/", headers=session).status_code == 401
    assert visitor.submit("/sign-out").status_code == 401
    assert visitor_of(harness.app, token="sesame").get("/", headers=session).status_code == 401


def test_guessing_is_throttled_but_one_stale_token_is_not(harness, monkeypatch):
    visitor = visitor_of(harness.app, token="sesame")

    def code(token, path="/metrics"):
        return visitor.get(path, headers={"Authorization": f"Bearer {token}"}).status_code

    assert {code("stale") for _ in range(30)} == {401} and code("sesame") == 200
    assert [code(number) for number in range(guard.GUESSES_PER_MINUTE)][-2:] == [401, 429]
    assert code("sesame") == code("sesame", "/api/v1/status") == 429
    assert visitor.submit("/sign-in", token="sesame").status_code == 429
    monkeypatch.setattr(guard, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 61, time=time.time))
    assert code("sesame") == 200


def test_a_proxy_names_the_visitor_only_if_it_is_configured(harness):
    headers = {"X-Forwarded-User": "Zoë".encode()}
    for options, name in [({}, "web"), ({"user_header": "X-Forwarded-User"}, "Zoë")]:
        visitor = visitor_of(harness.app, **options)
        visitor.post("/jobs/daily/pause", data={"csrf": visitor.cookies["cronfan_csrf"]}, headers=headers)
        assert harness.audit()[0].actor == name


def test_only_allowed_host_names_are_answered(harness):
    visitor = visitor_of(harness.app, allowed_hosts=["Jobs.example:8000", "*.ops.example"])
    good = ["localhost:8000", "[::1]:8000", "jobs.example", "a.ops.example"]
    bad = ["other.example", "localhost.other.example", "xops.example", "localhost@other.example", ""]
    codes = [visitor.get("/dead", headers={"Host": host}).status_code for host in good + bad]
    assert codes == [200] * len(good) + [400] * len(bad)


def test_read_only_pages_have_no_buttons_that_change(harness):
    for path in ("/", "/dead", "/items/1", "/jobs/daily", "/jobs/listed/run?period=first", "/inbox"):
        assert "…</a>" in visitor_of(harness.app).get(path).text
        assert "…</a>" not in visitor_of(harness.app, read_only=True).get(path).text


def test_unsafe_settings_are_refused():
    for host in ("0.0.0.0", "::", ""):
        with pytest.raises(UsageError, match="set a token"):
            Server(App(), host, 0, None, False, [])
    with pytest.raises(ConfigError, match="empty"):
        create_app(App(), token=" ")
    with pytest.raises(ConfigError, match="allowed host"):
        create_app(App(), public=True, allowed_hosts=["https://jobs.example/"])


def test_a_mounted_dashboard_takes_the_token_from_the_environment_or_must_be_called_public(harness, monkeypatch):
    with pytest.raises(ConfigError, match=r"set CRONFAN_WEB_TOKEN.*public=True"):
        create_app(harness.app)
    assert Visitor(create_app(harness.app, public=True)).get("/items/1").status_code == 200

    monkeypatch.setenv("CRONFAN_WEB_TOKEN", "sesame")
    for options in ({}, {"public": True}):
        visitor = Visitor(create_app(harness.app, **options))
        for path in ("/items/1", "/api/v1/items/1"):
            assert [visitor.get(path, headers=headers).status_code for headers in ({}, BEARER)] == [401, 200]


def test_a_server_without_a_token_makes_one_and_never_prints_one_that_it_was_given(harness, serve, capsys):
    serve(harness.app, "sesame")
    urls, printed = [serve(harness.app, None) for _ in range(2)], []
    wait_for(lambda: printed.append(capsys.readouterr().out) or "".join(printed).count("\n") >= 2, 60)
    tokens = dict(re.findall(r"Sign in: (\S+)sign-in\?token=(\w+)", "".join(printed)))
    assert set(tokens) == set(urls) and len(set(tokens.values())) == 2

    with httpx.Client(base_url=urls[0], follow_redirects=True, trust_env=False, timeout=60) as browser:
        assert browser.get("items/1").status_code == browser.get("api/v1/status").status_code == 401
        assert browser.get(f"sign-in?token={tokens[urls[1]]}").status_code == 401
        assert browser.get(f"sign-in?token={tokens[urls[0]]}").url == urls[0]
        assert "customer-4711" in browser.get("items/1").text
