"""What a handler can do to its process, and what of that may reach other items."""

import psutil
import pytest

from tests.faults.ledger import attempts_used, enqueue, is_alive, once_each, starts, written_keys
from tests.support.setups import setups

FORKS = """
import contextvars, multiprocessing

def fork_and(leave):
    if pid := os.fork():
        note("child", key=KEY.get(), code=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    else:
        leave()

def in_savepoint(ctx):
    with ctx.session.begin_nested():
        write(ctx)
        fork_and(sys.exit)

def with_multiprocessing(ctx):
    child = multiprocessing.get_context("fork").Process(target=sys.exit, args=[4])
    child.start()
    child.join()
    note("child", key=ctx.key, code=child.exitcode)

def with_parents_session(ctx):
    session = ctx.session
    fork_and(lambda: session.execute(text("DELETE FROM effects")))

WAYS = {
    "exits": lambda ctx: fork_and(lambda: sys.exit(0)),
    "exits with 3": lambda ctx: fork_and(lambda: sys.exit(3)),
    "returns": lambda ctx: fork_and(lambda: None),
    "raises": lambda ctx: fork_and(lambda: 1 / 0),
    "writes": lambda ctx: fork_and(lambda: write(ctx)),
    "uses a kept session": with_parents_session,
    "multiprocessing": with_multiprocessing,
}
KEY = contextvars.ContextVar("key")

@app.job("work", retry=Retry(attempts=1))
def work(ctx):
    KEY.set(ctx.key)
    if ctx.key == "in a savepoint":
        return in_savepoint(ctx)
    write(ctx)
    WAYS[ctx.key](ctx)

@app.job("async", retry=Retry(attempts=1))
async def work_async(ctx):
    KEY.set("async")
    await ctx.with_session(lambda session: write(ctx))
    fork_and(lambda: sys.exit(5))
"""


@setups("postgres", also=["sqlite", "mysql"])
def test_a_forked_child_just_exits_and_its_parents_write_is_kept(deploy, setup):
    system, jobs = deploy(setup, FORKS)
    codes = {"exits": 0, "exits with 3": 3, "returns": 0, "in a savepoint": 0, "multiprocessing": 4}
    codes |= {"raises": 1, "writes": 1, "uses a kept session": 1}
    enqueue(jobs["work"], codes)
    jobs["async"].enqueue(key="one")
    worker = system.start("worker", "--threads", "1")

    system.wait_for_count("work", "done", len(codes))
    system.wait_for_count("async", "done", 1)

    assert {note["key"]: note["code"] for note in system.notes("child")} == codes | {"async": 5}
    assert (written_keys(system, "work"), written_keys(system, "async")) == (once_each(codes), ["one"])
    assert len(worker.children()) == 1


def test_each_call_has_context_variables_of_its_own(deploy):
    system, jobs = deploy(
        "sqlite",
        """
        import contextvars, decimal
        TENANT = contextvars.ContextVar("tenant", default=None)

        def look_and_set(ctx):
            note("saw", tenant=TENANT.get(), precision=decimal.getcontext().prec)
            TENANT.set(ctx.key)
            decimal.getcontext().prec = 3
            if ctx.key == "1":
                raise Reject("no")

        app.job("plain")(look_and_set)

        @app.job("async")
        async def on_the_loop(ctx):
            look_and_set(ctx)

        @app.job("session")
        async def on_the_thread(ctx):
            await ctx.with_session(lambda session: look_and_set(ctx))
        """,
    )
    for job in jobs.values():
        enqueue(job, range(3))
    system.start("worker", "--threads", "1")

    system.wait_for(lambda: len(system.notes("saw")) == 9)

    assert {(note["tenant"], note["precision"]) for note in system.notes("saw")} == {(None, 28)}


BLOCKERS = """
@app.job("neighbour", timeout=1.5, retry=Retry(attempts=1))
async def neighbour(ctx):
    with noted(ctx):
        while not flag("unblocked"):
            await asyncio.sleep(0.05)

async def block(seconds, spin=False):
    if take_flag("block"):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            spin or time.sleep(0.1)
    (HERE / "unblocked").touch()

@app.job("blocker", retry=Retry(attempts=1))
async def blocker(ctx):
    await {call}
"""


@pytest.mark.parametrize(
    "call",
    [
        "block(8)",
        pytest.param("asyncio.gather(block(2.5))", marks=pytest.mark.long),
        pytest.param("block(8, spin=True)", marks=pytest.mark.long),
    ],
)
def test_a_handler_that_blocks_the_event_loop_is_named_and_costs_the_others_no_attempt(deploy, call):
    system, jobs = deploy("sqlite", BLOCKERS.format(call=call))
    system.set_flag("block")
    enqueue(jobs["neighbour"], range(8))
    jobs["blocker"].enqueue()
    worker = system.start("worker", "--threads", "18")

    system.wait_for_count("neighbour", "done", 8)
    system.wait_for_count("blocker", "done", 1)

    assert attempts_used(system, "neighbour") == attempts_used(system, "blocker") == {1}
    assert "The async handler of blocker has blocked the event loop" in worker.log
    assert "handler of neighbour" not in worker.log


@setups("postgres", also=["sqlite", "mysql"])
def test_an_outcome_that_cannot_be_stored_fails_only_its_item(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        class Unprintable(Exception):
            def __str__(self):
                raise RuntimeError

        @app.job("work", retry=Retry(attempts=1))
        def work(ctx):
            if ctx.key == "output":
                ctx.exit_code, ctx.output = 0, {"rows": object()}
            if ctx.key == "output of a failure":
                ctx.output = {"rows": object()}
                raise ValueError
            if ctx.key == "exit code":
                ctx.exit_code = 2**70
            if ctx.key == "error":
                raise Unprintable
            if ctx.key == "snooze":
                snooze = Snooze(1)
                snooze.seconds = float("nan")
                raise snooze
        """,
    )
    bad = ["error", "exit code", "output", "output of a failure", "snooze"]
    enqueue(jobs["work"], [*range(10), *bad, *range(10, 20)])
    system.start("worker")

    system.wait_for_count("work", "done", 20)
    system.wait_for_count("work", "dead", len(bad))

    errors = {item.key: item.last_error for item in system.items("work", "dead")}
    assert sorted(errors) == bad
    assert all("outcome could not be stored" in errors[key] for key in ("exit code", "output", "output of a failure"))
    jobs["work"].enqueue()
    system.wait_for_count("work", "done", 21)


def test_the_subprocesses_of_a_crashed_process_end_before_the_retry(deploy):
    system, jobs = deploy(
        "sqlite",
        """
        import psutil, subprocess

        @app.job("work")
        def work(ctx):
            if not take_flag("crash"):
                left = [pid for pid in json.loads((HERE / "pids").read_text()) if psutil.pid_exists(pid)]
                return note("retry", alive=[pid for pid in left if psutil.Process(pid).status() != "zombie"])
            plain = subprocess.Popen(["sleep", "100"])
            bare = subprocess.Popen(["/bin/sleep", "100"], env={})
            grandchild = subprocess.check_output("sleep 100 >/dev/null & echo $!", shell=True)
            if not (forked := os.fork()):
                time.sleep(100)
            (HERE / "pids").write_text(json.dumps([plain.pid, bare.pid, int(grandchild), forked]))
            os.kill(os.getpid(), signal.SIGKILL)

        @app.job("bystander")
        def bystander(ctx):
            note("daemon", child=subprocess.Popen(["sleep", "100"], start_new_session=True).pid)
        """,
    )
    system.set_flag("crash")
    jobs["bystander"].enqueue()
    system.start("worker")
    daemon = psutil.Process(system.wait_for(lambda: system.notes("daemon"))[0]["child"])
    try:
        jobs["work"].enqueue()

        system.wait_for_count("work", "done", 1)

        assert [note["alive"] for note in system.notes("retry")] == [[]]
        assert is_alive(daemon)
    finally:
        daemon.kill()


TRACED = """
if IN_SERVICE:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    class Notes(SpanExporter):
        def export(self, spans):
            for span in spans:
                note("span", name=span.name, key=span.attributes.get("cronfan.key"), ok=span.status.is_ok)

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Notes(), schedule_delay_millis=600_000))
    trace.set_tracer_provider(provider)

@app.job("work", retry=Retry(attempts=1))
def work(ctx):
    with noted(ctx):
        if ctx.key == "snoozes":
            raise Snooze(600)
        if ctx.key == "fails":
            raise ValueError

@work.items
def keys(scan):
    return [Item(key) for key in ("snoozes", "fails", *range(50))]
"""


def test_spans_are_exported_at_shutdown_and_a_snooze_is_no_error(deploy):
    system, jobs = deploy("sqlite", TRACED)
    jobs["work"].run("march")
    scheduler, worker = system.start("scheduler"), system.start("worker")
    system.wait_for(lambda: len(starts(system, "work")) == 52)
    system.wait_for(lambda: "fan out work" in {span["name"] for span in system.notes("span")})

    assert (worker.stop(), scheduler.stop()) == (0, 0)

    spans = [span for span in system.notes("span") if span["name"] == "process work"]
    assert len(spans) == 52
    assert [span["key"] for span in spans if not span["ok"]] == ["fails"]


@pytest.mark.long
def test_an_exit_handler_or_a_thread_that_never_ends_does_not_hold_up_shutdown(deploy):
    system, jobs = deploy(
        "sqlite",
        """
        import atexit

        @app.job("work")
        def work(ctx):
            threading.Thread(target=time.sleep, args=[1000], daemon=False).start()
            atexit.register(time.sleep, 1000)
            atexit.register(note, "exit handler")
        """,
    )
    jobs["work"].enqueue()
    worker = system.start("worker", "--grace", "200")
    system.wait_for_count("work", "done", 1)

    assert worker.stop(seconds=20) == 0

    assert len(system.notes("exit handler")) == 1
