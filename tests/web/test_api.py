"""The JSON API, on the same shop as the pages."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from cronfan import App, Item
from cronfan.admin import reports
from cronfan.broker.messages import dead_letter
from cronfan_tools.web import create_app
from cronfan_tools.web.api.operations import OPERATIONS
from cronfan_tools.web.api.reading import MOST_BODY_BYTES

TOKEN = "a-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def client_of(app, headers=BEARER, **options):
    return TestClient(create_app(app, **{"token": TOKEN, **options}), "http://127.0.0.1/api/v1/", headers=headers)


def define_jobs(app):
    @app.job("bill", schedule="@monthly", covers="previous_month", catch_up="latest", result=True)
    def bill(ctx, customer: dict[str, int]) -> int:
        if customer["id"] == 2:
            raise LookupError("no address")
        return customer["id"]

    bill.items(lambda scan: (Item(f"c/{number}", {"id": number}) for number in range(3)))
    app.job("mail", each=bill)(lambda ctx: None)
    app.job("export", per_group=1)(lambda ctx, order: None)
    return app


@pytest.fixture
def harness(cronfan_harness):
    harness = cronfan_harness(define_jobs(App()), now="2026-09-02")
    harness.run("bill")
    return harness


@pytest.fixture
def api(harness):
    return client_of(harness.app)


def test_reading(api):
    assert [job["dead"] for job in api.get("status").json()["jobs"] if job["name"] == "bill"] == [1]
    assert [(run["period"], run["state"]) for run in api.get("jobs/bill/runs").json()] == [("2026-08", "failed")]
    first = api.get("jobs/bill/items", params={"limit": 2}).json()
    rest = api.get("jobs/bill/items", params={"before": first[-1]["id"]}).json()
    assert [item["key"] for item in first + rest] == ["c/2", "c/1", "c/0"]
    assert api.get(f"items/{first[0]['id']}").json()["history"][0]["error"] == "LookupError: no address"
    assert [entry["outcome"] for entry in api.get("jobs/bill/history/c%2F1").json()] == ["done"]


def test_enqueueing_one_or_all_or_none(api, harness):
    one = {"key": 7, "payload": {"id": 7}}
    assert [api.post("jobs/bill/items", json=one).status_code for _ in range(2)] == [201, 200]
    many = [one, {"key": "8", "payload": {"id": 8}, "delay": 60}, {"key": 7, "payload": {"id": 9}, "again": True}]
    refused = api.post("jobs/bill/items", json=[*many, {"payload": {"id": "x"}}])
    assert (refused.status_code, refused.json()["field"]) == (400, "3.payload")
    assert harness.app.jobs["bill"].get("8") is None
    assert [each["created"] for each in api.post("jobs/bill/items", json=many).json()] == [False, True, False]
    harness.drain(wait=False)
    assert (harness.app.jobs["bill"].get(7).result, harness.app.jobs["bill"].get(8).state) == (9, "queued")


def test_an_empty_body_makes_no_item(api, harness):
    assert [api.post("jobs/export/items", **body).status_code for body in ({}, {"json": {}})] == [400, 201]
    assert len(harness.items("export")) == 1


def test_again_is_audited_and_a_new_item_is_not(api, harness):
    before = len(harness.audit())
    api.post("jobs/export/items", json=[{"key": 1}, *({"key": key, "again": True, "by": "erp"} for key in (2, 3))])
    [entry] = harness.audit()[:-before]
    assert (entry.action, entry.actor, entry.via, entry.filters) == ("again", "erp", "api", {"keys": ["2", "3"]})


def test_a_month_that_has_not_ended_runs_only_by_force(api, harness):
    refused = api.post("jobs/bill/run", json={"period": "2026-09"})
    assert refused.status_code == 409 and "force" in refused.json()["error"] and len(harness.runs("bill")) == 1
    assert api.post("jobs/bill/run", json={"period": "2026-09", "force": True}).json()["created"]
    assert harness.audit()[0].filters == {"force": True}


def test_a_number_is_shown_and_passed_on_as_it_was_written(cronfan_harness):
    app, amounts = App(), "[1234567890.123456789,19.90]"
    app.command("show", 'echo "$CRONFAN_PAYLOAD"')
    harness, api, headers = cronfan_harness(app), client_of(app), {"Content-Type": "application/json"}
    item_id = api.post("jobs/show/items", content=f'{{"payload": {amounts}}}', headers=headers).json()["id"]
    harness.drain()
    assert api.get(f"items/{item_id}").json()["history"][0]["output"].strip() == amounts
    assert f'"payload":{amounts}' in api.get(f"items/{item_id}").text.replace(" ", "")
    for page in (f"/items/{item_id}", f"/items/{item_id}/payload"):
        assert "1234567890.123456789,\n  19.90" in api.get(f"http://127.0.0.1{page}").text
    assert "1234567890.123456789" in dead_letter(harness.items("show")[0], None).decode()


def test_another_payload_under_a_known_key_is_a_conflict(api, harness):
    api.post("jobs/bill/items", json={"key": 7, "payload": {"id": 7}})
    new, other = {"key": 8, "payload": {"id": 8}}, {"key": 7, "payload": {"id": 9}}
    refused = api.post("jobs/bill/items", json=[new, other])
    assert (refused.status_code, "'7' already has another payload" in refused.json()["error"]) == (409, True)
    assert harness.app.jobs["bill"].get(8) is None
    repeats = [other | {"on_conflict": "ignore"}, {"key": 7, "payload": {"id": "7"}}]
    assert api.post("jobs/bill/items", json=repeats).status_code == 200
    assert harness.app.jobs["bill"].get(7).payload == {"id": 7}


def test_without_the_code_a_payload_is_stored_unchecked(harness):
    bare = App()
    bare.database = harness.database
    assert client_of(bare).post("jobs/bill/items", json={"key": "k", "payload": "wrong"}).status_code == 201
    assert harness.items("bill", key="k")[0].payload == "wrong"
    assert client_of(bare).post("jobs/mail/items", json={}).status_code == 409


def test_every_action_is_carried_out_and_audited(api, harness):
    def post(action, **body):
        response = api.post(f"jobs/bill/{action}", json=body | {"by": "erp"})
        assert response.status_code == 200, response.text
        return response.json()

    assert post("retry", dry_run=True) == {"items": 1, "periods": [], "running": 0, "unmatched": [], "dry_run": True}
    assert post("dismiss", period="2026-08")["dismissed"] == ["failed_run"]
    assert post("retry", keys=["c/2", 5])["unmatched"] == ["5"]
    assert post("cancel", keys=["c/2"])["items"] == 1
    assert (
        post("redo", period="2026-08", keys=["c/0"], followers=["mail"], refresh=False)["followers"][0]["effect"]
        == "redone"
    )
    harness.drain()
    assert post("rescan", period="2026-08")["periods"] == ["2026-08"]
    assert post("run", period="2026-05")["created"]
    assert post("backfill", **{"from": "2026-06-01", "to": "2026-08-01"})["created"] == ["2026-06"]
    assert post("pause") == {"job": "bill", "paused": True}
    assert post("resume")["missed"] is None
    audited = [entry.action for entry in harness.audit() if (entry.actor, entry.via) == ("erp", "api")]
    assert audited[::-1] == ["dismiss", "retry", "cancel", "redo", "rescan", "run", "backfill", "pause", "resume"]


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("jobs/bill/retry", {"key": "c/2"}, 400, "key"),
        ("jobs/bill/retry", {"keys": []}, 400, "keys"),
        ("jobs/bill/retry", {"error": " "}, 400, "error"),
        ("jobs/bill/retry?dry_run=true", {}, 400, "dry_run"),
        ("jobs/bill/retry", {"period": "2020-01"}, 404, None),
        ("jobs/bill/rescan", {}, 400, "period"),
        ("jobs/bill/cancel", {}, 409, None),
        ("jobs/bill/backfill", {"from": "soon", "to": "2026-01-01"}, 400, "from"),
        ("jobs/bill/items", [{"key": 1.5}], 400, "0.key"),
        ("jobs/bill/items", {"key": "é" * 128}, 400, "key"),
        ("jobs/bill/items", [{}] * 1001, 413, None),
        ("jobs/bil/items", {}, 404, None),
        ("jobs/bill/runs", {}, 405, None),
        ("nowhere", {}, 404, None),
    ],
)
def test_errors_are_json_and_name_the_field(api, harness, path, body, status, field):
    before, response = harness.audit(), api.post(path, json=body)
    assert (response.status_code, response.json()["field"], harness.audit()) == (status, field, before)


def test_a_body_as_other_programs_send_it(api):
    def post(content, kind="application/json; charset=utf-8"):
        return api.post("jobs/export/items", content=content, headers={"Content-Type": kind}).status_code

    assert post('\ufeff{\r\n"key": "é"}\r\n'.encode()) == 201
    assert [post(b"{"), post('{"key": "é"}'.encode("latin-1")), post(b'{"payload": NaN}')] == [400, 400, 400]
    assert post(b"key=1", "application/x-www-form-urlencoded") == 415


@pytest.mark.parametrize(
    ("length", "start"), [(MOST_BODY_BYTES + 1, b"["), (MOST_BODY_BYTES, b"[" + b'{"key": "abcdefghij"},' * 5000)]
)
def test_too_much_is_refused_before_it_has_all_arrived(harness, serve, length, start):
    address = urlsplit(serve(harness.app, TOKEN))
    head = f"POST /api/v1/jobs/export/items HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + start)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_who_may_do_what(harness):
    stranger = client_of(harness.app, headers={})
    stranger.get("http://127.0.0.1/")
    stranger.post("http://127.0.0.1/sign-in", data={"token": TOKEN, "csrf": stranger.cookies["cronfan_csrf"]})
    assert stranger.get("http://127.0.0.1/").status_code == 200
    paths = [each.path.replace(":path", "").format(job="bill", id=1, key=1, name="paid")[1:] for each in OPERATIONS]
    for path in [*paths, "openapi.json", "nowhere"]:
        assert {stranger.request(method, path).status_code for method in ("GET", "POST", "DELETE")} == {401}
    for limited in (client_of(harness.app, read_only=True), client_of(harness.app, token=None, public=True)):
        assert limited.get("status").status_code == 200
        changes = [path for path, each in zip(paths, OPERATIONS, strict=True) if each.method == "POST"]
        assert {limited.post(path).status_code for path in changes} == {403}
    assert [entry.via for entry in reports.audit(harness.app)] == ["python"]


def test_a_mounted_api_describes_its_own_address(harness):
    site = Starlette()
    site.mount("/cronfan", create_app(harness.app, public=True))
    described = TestClient(site, "http://localhost").get("/cronfan/api/v1/openapi.json").json()
    assert described["servers"] == [{"url": "/cronfan/api/v1"}]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("kind", "phases", "examples"),
    [
        pytest.param("sqlite", "fuzzing", 5, marks=pytest.mark.ci),
        *(pytest.param(kind, "coverage,fuzzing", 40, marks=pytest.mark.long) for kind in ("postgres", "mysql")),
    ],
)
def test_schemathesis_finds_no_departure(new_database, cronfan_harness, serve, tmp_path, kind, phases, examples):
    harness = cronfan_harness(define_jobs(App()), new_database(kind), now="2026-09-02")
    harness.run("bill")
    # Most requests name a real job and period, or they would all end at a 404.
    (tmp_path / "schemathesis.toml").write_text(f"""
        [dictionaries]
        jobs = {{ values = {json.dumps(list(harness.app.jobs))} }}
        periods = {{ values = ["2026-08"] }}
        [parameters]
        "path.job" = {{ dictionary = "jobs", probability = 0.9 }}
        "body.period" = {{ dictionary = "periods", probability = 0.5 }}
        # A list that is too long is refused with 413, which Schemathesis does not expect by default.
        [checks.negative_data_rejection]
        expected-statuses = [400, 401, 403, 404, 409, 413, 415]
    """)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{serve(harness.app, TOKEN)}api/v1/openapi.json"]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--seed=1", f"--phases={phases}", f"-n{examples}"]
    # No schema can say which payloads a handler takes, or how many bytes a key has, so a 400 for those is right.
    command += ["--checks=all", "--exclude-checks=positive_data_acceptance", "--generation-database=none"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert "api" in {entry.via for entry in harness.audit()}
