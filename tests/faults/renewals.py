"""One renewal, written three ways, and a provider whose signals come at every awkward time."""

import threading
from collections import defaultdict

from sqlalchemy import text
from sqlalchemy.orm import Session

from cronfan import Item

PLAIN = """
def effect(ctx, what: str) -> str:
    ctx.session.execute(text("INSERT INTO effects (item, job) VALUES (:item, :what)"), {"item": ctx.key, "what": what})
    return f"ch{ctx.key}"

@app.job("renew")
def renew(ctx, pauses: list[float]):
    charge = ctx.step("charge", effect, ctx, "charge")
    for number, pause in enumerate(pauses):
        if paid := ctx.wait_for(f"wait {number}", f"paid:{charge}", int, timeout=pause):
            effect(ctx, f"paid {paid.payload}")
            return
        ctx.step(f"remind {number}", effect, ctx, f"remind {number}")
    ctx.step("suspend", effect, ctx, "suspend")
"""

ASYNC = """
async def effect(ctx, what: str) -> str:
    row = {"item": ctx.key, "what": what}
    await ctx.async_session.execute(text("INSERT INTO effects (item, job) VALUES (:item, :what)"), row)
    return f"ch{ctx.key}"

@app.job("renew")
async def renew(ctx, pauses: list[float]):
    charge = await ctx.step_async("charge", effect, ctx, "charge")
    for number, pause in enumerate(pauses):
        if paid := await ctx.wait_for_async(f"wait {number}", f"paid:{charge}", int, timeout=pause):
            await effect(ctx, f"paid {paid.payload}")
            return
        await ctx.step_async(f"remind {number}", effect, ctx, f"remind {number}")
    await ctx.step_async("suspend", effect, ctx, "suspend")
"""

DJANGO_MODEL = """
class Effect(models.Model):
    item = models.CharField(max_length=40)
    job = models.CharField(max_length=40)

    class Meta:
        db_table = "effects"
"""
DJANGO = """
from billing.models import Effect

def effect(ctx, what: str) -> str:
    Effect.objects.create(item=ctx.key, job=what)
    return f"ch{ctx.key}"
""" + PLAIN[PLAIN.index("@app.job") :].replace('"renew"', '"renew", atomic=True')

# Where a payment is to come, the wait outlasts the test: a missed signal is not hidden by a time-out.
SHORT, LONG = 1, 86_400
PAUSES = {
    "before": [LONG],
    "racing": [LONG],
    "during": [LONG],
    "twice": [LONG],
    "late": [SHORT, LONG],
    "rolled back": [SHORT, SHORT],
    "never": [SHORT, SHORT],
}
FATES = list(PAUSES)


def fate(number):
    return FATES[number % len(FATES)]


def expected(number):
    if fate(number) in ("rolled back", "never"):
        return ["charge", "remind 0", "remind 1", "suspend"]
    return sorted(["charge", f"paid {number}", *(["remind 0"] if fate(number) == "late" else [])])


def items(count):
    return [Item(number, PAUSES[fate(number)]) for number in range(count)]


def effects(system):
    found = defaultdict(list)
    for item, what in system.sql("SELECT item, job FROM effects"):
        found[int(item)].append(what)
    return {number: sorted(its) for number, its in found.items()}


def assert_renewed(system, count):
    found = effects(system)
    assert {number: found.get(number) for number in range(count) if found.get(number) != expected(number)} == {}
    assert len(found) == count


class Provider(threading.Thread):
    """Sends each renewal's signal, in a transaction of its own, when its fate says."""

    def __init__(self, system, count):
        super().__init__(daemon=True)
        self._system, self._stopping, self.error = system, threading.Event(), None
        self._owed = {number for number in range(count) if fate(number) not in ("before", "never")}
        for number in range(0, count, len(FATES)):
            self._send(number)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.join()
        if self.error:
            raise self.error

    def run(self):
        try:
            while self._owed and not self._stopping.wait(0.02):
                self._send_due()
        except Exception as error:
            self.error = error

    def _send_due(self):
        queued = "SELECT i.key FROM cronfan_items i WHERE job = 'renew' AND state = 'queued'"
        # In this order, so that an item that is charged and queued has got as far as its wait.
        done, waiting = effects(self._system), {int(key) for (key,) in self._system.sql(queued)}
        for number in sorted(self._owed & done.keys()):
            is_due = {"during": number in waiting, "twice": number in waiting, "late": "remind 0" in done[number]}
            if is_due.get(fate(number), True):
                self._owed.remove(number)
                self._send(number)

    def _send(self, number):
        name, app = f"paid:ch{number}", self._system.app
        with Session(self._system.app_engine()) as session:
            assert app.signal(name, number, session=session)
            if fate(number) != "rolled back":
                session.commit()
            if fate(number) == "twice":
                assert not app.signal(name, number, session=session)
                row = {"name": name, "payload": str(number)}
                column = session.get_bind().dialect.identifier_preparer.quote("signal")
                session.execute(text(f"INSERT INTO cronfan_inbox ({column}, payload) VALUES (:name, :payload)"), row)
                session.commit()
