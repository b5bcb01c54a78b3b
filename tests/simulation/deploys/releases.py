"""The versions of an app, and the edits that lead from one to the next.

    bill ─each─▶ any of pdf and sign ─each─▶ mail, which may also follow with `after` and list the customers itself
    summary, after some of these             tick, whose schedule is edited

Every payload says where it comes from, and every handler knows what its code expects.
"""

from dataclasses import dataclass, replace
from functools import partial

from pydantic import BaseModel

from cronfan import App, Item, Retry
from tests.simulation.workload import ATTEMPTS, LEASE_SECONDS

CUSTOMERS = (1, 2, 3)
_NAMES = ("bill", "billing", "invoices")
_SCHEDULES = ("0 2 * * *", "0 2 * * *", "30 14 * * *", "0 23 * * *", "0 6 * * mon-fri", "0 4 * * thu")
_ZONES = ("UTC", "Europe/Prague", "Asia/Kolkata", "America/Los_Angeles")


class Parcel(BaseModel):
    origin: str


class DiscountedParcel(Parcel):
    discount: int = 0


@dataclass(frozen=True)
class Timetable:
    schedule: str = _SCHEDULES[0]
    covers: str | None = "previous_day"
    timezone: str = "UTC"


@dataclass(frozen=True)
class Release:
    """Jobs go by their first names here, whatever the code calls them."""

    stages: tuple = ("mail",)
    mail_after: bool = False
    results: frozenset = frozenset()
    batched: frozenset = frozenset()
    grouped: frozenset = frozenset()
    summary_after: tuple = ("bill",)
    discounts: bool = False
    renames: int = 0
    bill: Timetable = Timetable()
    tick: Timetable | None = Timetable()

    def __str__(self):
        first = Release()
        return " ".join(
            f"{name}={_shown(value)}" for name, value in vars(self).items() if value != getattr(first, name)
        )

    @property
    def model(self):
        return DiscountedParcel if self.discounts else Parcel

    def parent(self, job):
        chain = ("bill", *self.stages)
        return chain[chain.index(job) - 1]

    def expects(self, job):
        """The origin of the payloads that the job's handler is written for."""
        if job == "bill" or (job == "mail" and self.mail_after):
            return f"given to {job}"
        parent = self.parent(job)
        return f"result of {parent}" if parent in self.results else self.expects(parent)

    def parcel(self, origin):
        return DiscountedParcel(origin=origin, discount=4) if self.discounts else Parcel(origin=origin)

    def name(self, job):
        return _NAMES[self.renames] if job == "bill" else job

    def build(self, url, handle):
        """`handle` gets this release, the job, the context and a list of payloads."""
        app = App(database_url=url, lease_seconds=LEASE_SECONDS, database_timeout_seconds=600, notify=False)
        common = {"retry": Retry(ATTEMPTS, delay=2), "timeout": 3600}
        for job in ("bill", *self.stages):
            options = {"result": job in self.results, **self._feeding(job), **self._flow(job)}
            added = app.job(self.name(job), **common, **options)(self._handler(job, handle))
            if "each" not in options:
                added.items(partial(self._list_customers, job))
        for job, options in [("summary", {"after": [self.name(each) for each in self.summary_after]}), ("tick", {})]:
            options |= vars(self.tick) | {"catch_up": "all"} if job == "tick" and self.tick else {}
            app.job(job, **common, **options)(partial(lambda job, ctx: handle(self, job, ctx, []), job))
        return app

    def _feeding(self, job):
        if job == "bill":
            return vars(self.bill) | {"catch_up": "all"} | ({"was": _NAMES[self.renames - 1]} if self.renames else {})
        return {"after" if job == "mail" and self.mail_after else "each": self.name(self.parent(job))}

    def _flow(self, job):
        return {"batch": 2} if job in self.batched else {"per_group": 1} if job in self.grouped else {}

    def _handler(self, job, handle):
        result = self.parcel(f"result of {job}")

        def one(ctx, parcel):
            handle(self, job, ctx, [parcel])
            return result

        def several(ctx, parcels):
            handle(self, job, ctx, parcels)
            return [result] * len(parcels)

        one.__annotations__ = {"parcel": self.model, "return": self.model}
        several.__annotations__ = {"parcels": list[self.model], "return": list[self.model]}
        return several if job in self.batched else one

    def _list_customers(self, job, scan):
        groups = {key: None if job in self.batched else key % 2 for key in CUSTOMERS}
        return [Item(key, self.parcel(self.expects(job)), group=group) for key, group in groups.items()]


def edit(release, random, *, may_follow_runs):
    """The next release, and what has changed. Without `may_follow_runs`, mail keeps `each`."""
    edits = dict(_edits(release, random))
    if not may_follow_runs:
        del edits["switch each and after"]
    what = random.choice(list(edits))
    edited = replace(release, **edits[what])
    after = tuple(job for job in edited.summary_after if job in ("bill", *edited.stages))
    return replace(edited, summary_after=after or ("bill",)), what


def _edits(release, random):
    jobs, stage = ("bill", *release.stages), random.choice(["pdf", "sign"])
    others = [job for job in release.stages if job not in (stage, "mail")]
    if stage in release.stages:
        yield "remove a stage", {"stages": (*others, "mail")}
    else:
        yield "add a stage", {"stages": (*random.sample([*others, stage], len(others) + 1), "mail")}
    if len(release.stages) == 3:
        yield "reorder stages", {"stages": (*release.stages[1::-1], "mail")}
    yield "switch each and after", {"mail_after": not release.mail_after}
    yield "switch a result", {"results": release.results ^ {random.choice(jobs[:-1])}}
    yield "switch batch", {"batched": release.batched ^ {random.choice(jobs)}}
    yield "switch groups", {"grouped": release.grouped ^ {random.choice(jobs)}}
    yield "edit after", {"summary_after": tuple(sorted(random.sample(jobs, random.randint(1, 2))))}
    yield "change a model", {"discounts": not release.discounts}
    yield "edit the schedule of bill", {"bill": _edited(release.bill, random)}
    yield (
        "edit the schedule of tick",
        {"tick": _edited(release.tick or Timetable(), random) if random.random() < 0.8 else None},
    )
    if release.renames + 1 < len(_NAMES):
        yield "rename a job", {"renames": release.renames + 1}


def _edited(timetable, random):
    covers = (None, "previous_day", "current_day", "previous_week")
    for _ in range(random.randint(1, 2)):
        name, choices = random.choice([("schedule", _SCHEDULES), ("covers", covers), ("timezone", _ZONES)])
        timetable = replace(timetable, **{name: random.choice(choices)})
    return replace(timetable, schedule="0 4 * * thu") if timetable.covers == "previous_week" else timetable


def _shown(value):
    return ",".join(sorted(value)) if isinstance(value, frozenset) else value
