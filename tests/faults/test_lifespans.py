"""`@app.lifespan` and `ctx.async_session` in real processes."""

from tests.faults.ledger import enqueue, once_each, written_keys
from tests.support.setups import setups


@setups("sqlite", also=["postgres"])
def test_each_process_starts_and_ends_its_lifespan_around_its_work(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

        class Base(DeclarativeBase): ...

        class Effect(Base):
            __tablename__ = "effects"
            job: Mapped[str]
            item: Mapped[str] = mapped_column(primary_key=True)

        @app.lifespan
        async def client():
            if IN_SERVICE and take_flag("fail once"):
                raise ConnectionError("no cache yet")
            note("up")
            yield
            note("down")

        @app.job("work", retry=Retry(attempts=1))
        async def work(ctx):
            note("work")
            ctx.async_session.add(Effect(job="work", item=ctx.key))
            if ctx.key == "fails":
                raise ValueError

        @work.items
        def source(scan):
            note("work")
            yield Item("scanned")
        """,
    )
    system.set_flag("fail once")
    worker = system.start("worker", "--threads", "2", "--tasks", "20")
    enqueue(jobs["work"], ["fails", *range(30)])
    system.wait_for_count("work", "done", 30)
    scheduler = system.start("scheduler")
    jobs["work"].run("once")
    system.wait_for_count("work", "done", 31)

    assert (worker.stop(), scheduler.stop()) == (0, 0)
    assert written_keys(system, "work") == once_each(["scanned", *range(30)]) and "no cache yet" in worker.log
    by_process = {}
    for note in system.notes():
        by_process.setdefault(note["pid"], []).append(note["event"])
    assert [(its[0], set(its[1:-1]), its[-1]) for its in by_process.values()] == [("up", {"work"}, "down")] * 2
