import html
import re
from datetime import timedelta

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from cronfan import App, Item, Reject
from cronfan.admin import controls, reports
from cronfan.store.db.database import Database
from cronfan.store.schema import formats
from cronfan_tools.testing import Harness
from cronfan_tools.web import create_app
from tests.web.conftest import Visitor, text_of, visitor_of
from tests.web.shop import shop


@pytest.fixture(scope="module")
def full():
    with shop() as harness:
        yield harness


def links(response):
    return {html.unescape(link) for link in re.findall(r'(?:href|src|action)="([^"#]+)', response.text)}


def test_the_strip_names_every_outcome(full):
    page = visitor_of(full.app).get("/")
    labels = re.findall(r'class="cell [^>]*aria-label="([^"]*)"', page.text)
    assert {"2026-08: failed", "2026-07: succeeded"} <= set(labels)
    assert "2026-09-01T01:00:00Z (no run yet): overdue" in labels
    assert "2026-09-01T02:00:00Z (no run yet): owed" in labels
    assert any(label.startswith("3 periods from 2026-08-31T20:30:00Z") and "skipped" in label for label in labels)
    assert "4 problems to look at" in text_of(page) and "send-receipt no worker" in text_of(page)


def test_mounted_under_a_prefix_every_link_stays_inside_and_works(full):
    visitor = Visitor(Starlette(routes=[Mount("/ops/cron", create_app(full.app, token="sesame"))]))
    assert 'name="next" value="/dead?job=invoices"' in visitor.get("/ops/cron/dead?job=invoices").text
    landed = visitor.submit("/ops/cron/sign-in", token="sesame", next="/dead?job=invoices")
    assert (landed.status_code, landed.url.path) == (200, "/ops/cron/dead")
    waiting, kinds = sorted(links(landed)), set()
    while waiting:
        link = waiting.pop()
        assert link.startswith("/ops/cron/")
        kind = re.sub(r"=[^&]*|\d+|[?&]back=.*", "", link)
        if kind not in kinds and not re.search("/sign-out", link):
            kinds.add(kind)
            response = visitor.get(link)
            assert response.status_code == 200, link
            waiting += sorted(links(response))
    assert {"/ops/cron/jobs/invoices/backfill", "/ops/cron/jobs/sync-stock/resume", "/ops/cron/items/"} <= kinds


@pytest.mark.parametrize(
    ("first", "row", "count"),
    [
        ("/jobs/invoices/items?period=2026-08", r'href="/items/(\d+)"', 40),
        ("/jobs/daily-report", r'scope="row"><a href="[^"]*period=([^"]+)"', 22),
    ],
)
def test_paging_shows_every_row_once(full, first, row, count):
    visitor, pages, link = visitor_of(full.app), [], [first]
    while link:
        page = visitor.get(html.unescape(link[0])).text
        pages.append(re.findall(row, page))
        link = re.findall(r'rel="next" href="([^"]+)"', page)
    assert len(pages) == 2
    assert len(pages[0] + pages[1]) == len({*pages[0], *pages[1]}) == count


def test_a_key_is_found_in_every_period(full):
    text = text_of(visitor_of(full.app).get("/search", params={"key": " 4711 "}))
    assert "2026-08 dead 3" in text and "2026-07 done 1" in text


@pytest.mark.parametrize(
    ("path", "code", "message"),
    [
        ("/jobs/invoice", 404, "did you mean"),
        ("/jobs/invoices/run?period=1999-01", 404, "has no run"),
        ("/jobs/invoices/items?state=lost", 400, "state is one of"),
        ("/jobs/invoices/items?before=x", 400, "no place"),
        ("/jobs/invoices/backfill?from=2026-01-01", 400, "both a start and an end"),
        ("/jobs/invoices/backfill?from=2026-03-01&to=2026-01-01", 400, "before its end"),
        ("/items/99999999", 404, "no item"),
        ("/items/" + "9" * 30, 400, "whole number"),
        ("/dead?page=-1", 400, "whole number"),
        ("/search?key=" + "k" * 300, 400, "255"),
        ("/static/routes.py", 404, "no such page"),
    ],
)
def test_a_wrong_address_is_explained(full, path, code, message):
    response = visitor_of(full.app).get(path)
    assert response.status_code == code and message in text_of(response)


def test_an_empty_or_missing_database_says_what_to_do(tmp_path):
    app = App(database_url=f"sqlite:///{tmp_path}/new.db")
    visitor = visitor_of(app)
    missing = visitor.get("/")
    assert missing.status_code == 503 and "migrate" in missing.text
    assert "cronfan_database_up 0.0" in visitor.get("/metrics").text
    assert visitor.get("/healthz").text == "ok\n"
    database = Database(app.settings, create=True)
    formats.migrate(database)
    database.close()
    assert "No jobs yet" in visitor.get("/").text and "Nothing is dead" in visitor.get("/dead").text
    app.database.close()


def test_previews_change_nothing_and_their_buttons_do():
    app = App()
    app.job("daily", schedule="0 0 * * *", timezone="Europe/Prague", covers="current_day", catch_up="all")(
        lambda ctx: None
    )
    with Harness(app, now="2026-03-10T12:00") as harness:
        visitor = visitor_of(app)
        preview = visitor.get("/jobs/daily/backfill?from=2026-03-01&to=2026-03-04")
        assert "3 runs to create" in text_of(preview) and harness.runs("daily") == []
        (action,) = (link for link in links(preview) if "from=" in link and "edit=" not in link)
        assert "Created 3 runs." in visitor.submit(action).text
        assert [run.period for run in harness.runs("daily")] == ["2026-03-03", "2026-03-02", "2026-03-01"]

        assert "paused" in text_of(visitor.submit("/jobs/daily/pause"))
        harness.advance(timedelta(days=2))
        assert "2 periods fell due meanwhile: 2026-03-11 to 2026-03-12" in text_of(visitor.get("/jobs/daily/resume"))
        assert reports.skipped(app, "daily") == []
        visitor.submit("/jobs/daily/resume", skip_missed="yes")
        harness.drain()
        assert [skip.count for skip in reports.skipped(app, "daily")] == [2]
        assert [run.state for run in harness.runs("daily")] == ["succeeded"] * 3


def test_a_group_is_exactly_its_error_and_cancelling_asks_first():
    app = App()

    @app.job("mail")
    def mail(ctx):
        raise Reject("bounced" if ctx.key == "short" else "bounced twice")

    with Harness(app) as harness:
        mail.enqueue_many([Item("short"), Item("long")])
        harness.drain()
        controls.pause(app, "mail")
        visitor, error = visitor_of(app), harness.items("mail", key="short")[0].last_error

        def states():
            return {item.key: item.state for item in harness.items("mail")}

        assert visitor.submit("/jobs/mail/cancel", confirm="yes").status_code == 400
        assert "Cancel 1 item?" in visitor.submit("/jobs/mail/cancel", error=error).text
        assert states() == {"short": "dead", "long": "dead"}
        visitor.submit("/jobs/mail/retry", error=error)
        assert states() == {"short": "queued", "long": "dead"}
        visitor.submit("/jobs/mail/cancel", error=error, confirm="yes")
        assert states() == {"short": "queued", "long": "dead"}
        visitor.submit("/jobs/mail/cancel", error=f"{error} twice", confirm="yes")
        assert states() == {"short": "queued", "long": "cancelled"}
