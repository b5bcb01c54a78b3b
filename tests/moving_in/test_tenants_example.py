"""examples/tenants, against a gateway that limits it for a while."""

import runpy

import httpx

from cronfan_tools.testing import Harness
from tests.support.system import ROOT


def test_events_arrive_in_order_and_each_order_and_report_once(monkeypatch):
    posts, replies = [], [429]

    def post(url, json, headers):
        status = replies.pop() if replies else 200
        posts.extend([(url.removeprefix("http://gateway/"), json)] * (status == 200))
        return httpx.Response(status, request=httpx.Request("POST", url))

    monkeypatch.setattr(httpx, "post", post)
    monkeypatch.setenv("WEBHOOK_URL", "http://gateway")
    tenants = runpy.run_path(str(ROOT / "examples/tenants/tenants.py"))

    with Harness(tenants["app"], now="2026-08-08") as harness:
        tenants["main"]()
        harness.advance(59)
        assert posts == []
        harness.advance(days=7)

    assert [body["name"][-1] for path, body in posts if path == "acme/events"] == ["1", "2", "3"]
    assert [path for path, _ in posts[4:]] == ["acme/orders", "globex/orders", "acme/reports", "globex/reports"]
    assert posts[4][1] == {"id": 7, "quantity": 3} and posts[6][1]["to"] == "2026-08-10T08:00:00+09:00"
