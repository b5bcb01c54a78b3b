"""CRONFAN_WEB_VIEW_TOKEN reads everything, and changes nothing."""

import re

import pytest

from cronfan import App, ConfigError
from cronfan_tools.testing import Harness
from cronfan_tools.web import create_app
from cronfan_tools.web.actions import ACTIONS
from cronfan_tools.web.api.operations import OPERATIONS
from tests.web.conftest import Visitor


@pytest.fixture
def visitor(monkeypatch):
    monkeypatch.setenv("CRONFAN_WEB_VIEW_TOKEN", "look")
    (app := App()).job("bill")(lambda ctx: None)
    with Harness(app) as cronfan:
        yield Visitor(create_app(app, token="touch"))
        assert [entry.action for entry in cronfan.audit()] == ["pause"]


def test_as_a_bearer_token(visitor):
    look, touch = ({"Authorization": f"Bearer {token}"} for token in ("look", "touch"))
    for path in ("/", "/metrics", "/api/v1/status"):
        assert (visitor.get(path).status_code, visitor.get(path, headers=look).status_code) == (401, 200)
    for each in (each for each in OPERATIONS if each.method != "GET"):
        path = "/api/v1" + re.sub(r"{.*?}", "bill", each.path)
        assert visitor.request(each.method, path, headers=look, json={}).status_code == 403, path
    assert visitor.post("/api/v1/jobs/bill/pause", headers=touch, json={}).status_code == 200


def test_as_a_session(visitor):
    visitor.get("/sign-in?token=look")
    page = visitor.get("/jobs/bill").text
    assert "read-only" in page and "Pause…" not in page
    for path in (path.replace("{job}", "bill") for path in ACTIONS):
        assert (visitor.get(path).status_code, visitor.submit(path, confirm="yes").status_code) == (403, 403), path
    visitor.get("/sign-in?token=touch")
    assert visitor.submit("/jobs/bill/pause").status_code == 200


def test_it_must_differ_from_the_token():
    with pytest.raises(ConfigError, match="must differ"):
        create_app(App(), token="same", view_token="same ")
