import json
import subprocess
import sys

JOBS = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

class Notes(SpanExporter):
    def export(self, spans):
        for span in spans:
            note("span", name=span.name, trace=span.context.trace_id, id=span.context.span_id,
                 parent=span.parent and span.parent.span_id, attributes=dict(span.attributes))

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(Notes()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("shop")

@app.job("receipt")
async def receipt(ctx):
    with tracer.start_as_current_span("send"):
        ctx.log.info("sending")

@app.job("invoices", retry=Retry(delay=0.05))
def bill(ctx):
    ctx.log.info("billing")
    if ctx.key == "2" and ctx.attempt == 1:
        raise TimeoutError

@bill.items
def customers(scan):
    return [Item(1), Item(2)]
"""
PRODUCER = """
from jobs import *
with tracer.start_as_current_span("checkout"):
    receipt.enqueue(key="order-7")
with tracer.start_as_current_span("close the month"):
    bill.run("2026-08")
"""


def test_handlers_join_the_trace_of_their_enqueue_or_run_and_log_their_item(new_system):
    system = new_system("sqlite", lease_seconds=None)
    # Only the services and the producer set up tracing, so that this process stays free of it.
    system.deploy("")
    with (system.folder / "jobs.py").open("a") as module:
        module.write(JOBS)
    subprocess.run([sys.executable, "-c", PRODUCER], cwd=system.folder, env=system.env(), check=True)
    system.start("scheduler")
    worker = system.start("worker")

    def spans(name):
        return [span for span in system.notes("span") if span["name"] == name]

    system.wait_for(lambda: len(spans("process invoices")) == 3 and spans("process receipt"), 180)
    system.wait_for(lambda: spans("fan out invoices"))
    (checkout,), (handler,), (send,) = spans("checkout"), spans("process receipt"), spans("send")
    assert checkout["trace"] == handler["trace"] == send["trace"] and checkout["pid"] != handler["pid"]
    assert (handler["parent"], send["parent"]) == (checkout["id"], handler["id"])
    assert handler["attributes"] == {"cronfan.job": "receipt", "cronfan.key": "order-7", "cronfan.attempt": 1}

    (month,) = spans("close the month")
    of_run = spans("run invoices") + spans("fan out invoices") + spans("process invoices")
    assert {span["trace"] for span in of_run} == {month["trace"]} != {checkout["trace"]}
    assert len({span["pid"] for span in of_run}) == 3

    lines = [json.loads(line) for line in worker.log.splitlines() if '"billing"' in line or '"sending"' in line]
    assert {(line["job"], line["period"], line["key"], line["attempt"]) for line in lines} == {
        ("receipt", None, "order-7", 1),
        ("invoices", "2026-08", "1", 1),
        ("invoices", "2026-08", "2", 1),
        ("invoices", "2026-08", "2", 2),
    }
