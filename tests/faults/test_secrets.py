"""A secret that a failure names is in no table, log, span, page, answer or dead letter."""

import json
import secrets

import pytest
from sqlalchemy import inspect

from tests.faults.vhost import DEAD
from tests.web.conftest import visitor_of

JOBS = """
import logging, threading
import httpx
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from cronfan import Unavailable

SECRET = os.environ.get("PLANTED", "")
URL = f"https://pay.example/charges?api_key={SECRET}"
ONCE = Retry(attempts=1)

class Notes(SpanExporter):
    def export(self, spans):
        for span in spans:
            note("span", text=span.to_json())

if SECRET:
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(Notes()))
    trace.set_tracer_provider(provider)
    if flag("own-logging"):
        logging.basicConfig(level="INFO")

def call_provider():
    with httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(401))) as client:
        client.get(URL).raise_for_status()

@app.job("url", retry=ONCE)
def url(ctx):
    thread = threading.Thread(target=call_provider)
    thread.start()
    thread.join()
    try:
        call_provider()
    except httpx.HTTPError as error:
        ctx.log.exception("Cannot reach %s", URL, extra={"request": error.request})
        raise RuntimeError("not charged") from error

@app.job("parameter", retry=ONCE)
def parameter(ctx):
    for _ in range(2):
        ctx.session.execute(text("INSERT INTO cards VALUES (:number)"), {"number": SECRET})

@app.job("connection", retry=ONCE)
def connection(ctx):
    raise Reject(f"tried 'host=db password={SECRET}', Server=db;Pwd={SECRET}; and mysql://shop:{SECRET}@db")

app.command("program", 'echo "curl: (22) https://pay.example/?sig=$PLANTED"; exit 22', retry=ONCE)

@app.job("outage")
def outage(ctx):
    raise Unavailable(URL, retry_after=3600)

@app.job("source", retry=ONCE)
def source(ctx):
    pass

@source.items
def customers(scan):
    call_provider()

@app.on_dead
def on_dead(ctx, item):
    note("dead", error=item.error)
"""
DYING = ("url", "parameter", "connection", "program")


@pytest.mark.parametrize(
    ("setup", "own_logging"),
    [
        pytest.param("postgres+rabbitmq", False, marks=pytest.mark.ci),
        pytest.param("sqlite", True, marks=pytest.mark.long),
        pytest.param("mysql", False, marks=pytest.mark.long),
    ],
)
def test_a_planted_secret_is_found_nowhere(new_system, vhost_of, setup, own_logging):
    system, secret = new_system(setup, lease_seconds=None, log_level="debug"), secrets.token_hex(8)
    jobs = system.deploy(JOBS)
    system.sql("CREATE TABLE cards (number VARCHAR(40) PRIMARY KEY)")
    if own_logging:
        system.set_flag("own-logging")
    ids = [jobs[name].enqueue(key="k").id for name in (*DYING, "outage")]
    jobs["source"].run("march")
    service = system.start("dev", "--no-web", env={"PLANTED": secret})
    system.wait_for(lambda: len(system.notes("dead")) == len(DYING) and system.runs("source")[0].error, 180, 0.3)
    system.wait_for(lambda: "Unavailable" in str(system.status()), 60, 0.3)

    visitor = visitor_of(system.app)
    pages = ["/", "/dead", "/limits", "/jobs/source/run?period=march", *(f"/items/{each}" for each in ids)]
    answers = ["/status", "/jobs/source/runs", *(f"/items/{each}" for each in ids)]
    tables = inspect(system.app.database.engine()).get_table_names()
    places = {
        "tables": [system.sql(f"SELECT * FROM {table}") for table in tables],
        "log": service.log,
        "spans": system.notes("span"),
        "hook": system.notes("dead"),
        "pages": [visitor.get(path).raise_for_status().text for path in pages],
        "answers": [visitor.get(f"/api/v1{path}").raise_for_status().text for path in answers],
    }
    if "rabbitmq" in setup:
        vhost = vhost_of(system, setup)
        system.wait_for(lambda: vhost.depth(DEAD) and vhost.held(DEAD) == len(DYING), every=0.5)
        places["dead letters"] = list(map(json.loads, vhost.peek(DEAD, len(DYING))))
    for place, content in places.items():
        assert secret not in str(content), place
        for trace in ("sig=***", "[parameters: ***]", "password=***", *(["api_key=***"] if place != "hook" else [])):
            assert trace in str(content), place
