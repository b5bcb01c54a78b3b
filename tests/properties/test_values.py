"""By every way in, a value arrives equal and of its type, or is refused. Types and values come from seeded draws."""

import dataclasses
import json
import operator
import random
import sys
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import IntEnum, StrEnum
from functools import reduce
from types import SimpleNamespace
from uuid import UUID

import pytest
from pydantic import BaseModel, create_model
from pydantic_core import to_json
from sqlalchemy import text
from typing_extensions import TypedDict

from cronfan import App, InvalidItem, Item, Retry
from cronfan.model.payloads import PayloadCodec
from cronfan_tools.cli import main
from tests.web.test_api import client_of

Color = StrEnum("Color", ["red", "blue"])
Level = IntEnum("Level", ["low", "high"])
ZONES = [None, UTC, timezone(timedelta(hours=5, minutes=45)), timezone(timedelta(minutes=19, seconds=32))]
SCALARS = {
    str: lambda r: r.choice(["", "red", "1", "19.90", "2026-01-31", 'é"\\\n\0😀', "a: 1.50, [2.0]"]),
    int: lambda r: r.choice([0, 1, -7, 2**53 + 1, 10**30]),
    float: lambda r: r.choice([1.0, -0.0, 19.9, 1e-7, 1e22, r.random()]),
    bool: lambda r: r.random() < 0.5,
    Decimal: lambda r: r.choice(
        [Decimal("19.90"), Decimal("1.0"), Decimal(f"{r.getrandbits(80)}E{r.randint(-30, 3)}")]
    ),
    date: lambda r: date.fromordinal(r.randint(1, 800_000)),
    datetime: lambda r: datetime(2026, 1, 31, *r.choice([(0,), (23, 59, 1, 7)]), tzinfo=r.choice(ZONES)),
    time: lambda r: time(r.randrange(24), 0, 1, r.choice([0, 5])),
    timedelta: lambda r: timedelta(r.randint(-500, 500), microseconds=r.randrange(2)),
    UUID: lambda r: UUID(int=r.getrandbits(128)),
    Color: lambda r: r.choice(list(Color)),
    Level: lambda r: r.choice(list(Level)),
    type(None): lambda r: None,
}


@dataclasses.dataclass
class Case:
    annotation: object
    value: object
    written: str
    """As another program would write it: a decimal is a bare number, unless a union could take that for another."""


def draw(r, depth=3, in_union=False, hashable=False):
    shapes = ["union"] if hashable else ["union", "union", "list", "tuple", "set", "dict", "record", "record"]
    shape = r.choice([*shapes, "scalar"]) if depth else "scalar"
    if shape == "scalar":
        kind = r.choice([*SCALARS, Decimal, Decimal, str])
        value = SCALARS[kind](r)
        return Case(kind, value, str(value) if kind is Decimal and not in_union else to_json(value).decode())
    if shape == "union":
        members = [draw(r, r.randrange(depth), True, hashable) for _ in range(r.randint(2, 3))]
        annotation = reduce(operator.or_, (each.annotation for each in members))
        return dataclasses.replace(r.choice(members), annotation=annotation)
    if shape == "set":
        part, kind = draw(r, 1, in_union, hashable=True), r.choice([set, frozenset])
        return Case(kind[part.annotation], kind([part.value]), f"[{part.written}]")
    a, b = draw(r, depth - 1, in_union), draw(r, depth - 1, in_union)
    if shape == "list":
        return Case(list[a.annotation], [a.value] * 2, f"[{a.written}, {a.written}]")
    if shape == "tuple":
        return Case(tuple[a.annotation, b.annotation], (a.value, b.value), f"[{a.written},\n{b.written}]")
    if shape == "dict":
        kind = r.choice([str, int, date, Color])
        key = SCALARS[kind](r)
        annotation = dict[r.choice([kind, kind | str]), a.annotation]
        return Case(annotation, {key: a.value}, f"{{{json.dumps(str(key))}: {a.written}}}")
    name, fields = f"Record{r.getrandbits(32)}", {"a": a.annotation, "b": b.annotation}
    record = r.choice(
        [
            lambda: create_model(name, **{field: (kind, ...) for field, kind in fields.items()}),
            lambda: dataclasses.make_dataclass(name, fields.items()),
            lambda: TypedDict(name, fields),
        ]
    )()
    return Case(record, record(a=a.value, b=b.value), f'{{"b": {b.written}, "a": {a.written}}}')


def exactly(value):
    """Equal only for values that have the same types all through, and the same digits."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return type(value), exactly(vars(value))
    if isinstance(value, dict):
        return {exactly(key): exactly(part) for key, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return type(value), [exactly(part) for part in value]
    return type(value), str(value)


def test_a_value_reads_back_exactly_or_is_refused():
    fates = Counter()
    for seed in range(600):
        case = draw(random.Random(seed))
        codec = PayloadCodec(case.annotation)
        try:
            stored = codec.encode(case.value)
        except InvalidItem as refusal:
            fates["union" if "cannot tell the two apart" in str(refusal) else "other"] += 1
        else:
            fates["stored"] += 1
            assert exactly(codec.decode(stored)) == exactly(case.value), (seed, case)
            assert exactly(codec.decode(case.written)) == exactly(case.value), (seed, case)
    assert fates["stored"] > 450 and fates["union"] > 20, fates


def define(app, name, case, arrived):
    def first(ctx, payload):
        arrived[name, ctx.key] = payload
        return payload

    def follower(ctx, result):
        arrived[name, f"result of {ctx.key}"] = result

    def maker(ctx):
        return case.value

    first.__annotations__ = {"payload": case.annotation, "return": case.annotation}
    follower.__annotations__, maker.__annotations__ = {"result": case.annotation}, {"return": case.annotation}
    job = app.job(name, result=True, retry=Retry(attempts=1))(first)
    job.items(lambda scan: [Item("source", case.value)])
    app.job(f"{name}-follower", each=job)(follower)
    app.job(f"{name}-maker", result=True, retry=Retry(attempts=1))(maker)


@pytest.mark.parametrize(
    ("kind", "seeds"),
    [
        ("sqlite", range(12)),
        pytest.param("postgres", range(12, 24), marks=pytest.mark.ci),
        *(pytest.param(kind, range(100, 160), marks=pytest.mark.long) for kind in ("sqlite", "mysql")),
    ],
)
def test_every_way_in_gives_the_same_value(new_database, cronfan_harness, monkeypatch, kind, seeds):
    app, arrived, cases = App(), {}, {f"job{seed}": draw(random.Random(seed)) for seed in seeds}
    for name, case in cases.items():
        define(app, name, case, arrived)
    harness = cronfan_harness(app, new_database(kind))
    monkeypatch.setitem(sys.modules, "drawn_jobs", SimpleNamespace(app=app))
    monkeypatch.setattr(sys, "path", list(sys.path))
    api, accepted = client_of(app), []
    for name, case in cases.items():
        app.jobs[name].run("march")
        app.jobs[f"{name}-maker"].enqueue(key="made")
        with suppress(InvalidItem):
            app.jobs[name].enqueue(case.value, key="python")
            accepted.append(name)
    for name in accepted:
        job, case = app.jobs[name], cases[name]
        job.enqueue_many([Item("many", case.value)])
        job.enqueue(case.value, key="again", again=True)
        with pytest.raises(SystemExit, match="0"):
            main(["enqueue", name, "--key", "command", "--app", "drawn_jobs:app", "--", case.written])
        body = f'{{"key": "http", "payload": {case.written}}}'
        api.post(f"jobs/{name}/items", content=body, headers={"Content-Type": "application/json"}).raise_for_status()
        with harness.engine.begin() as connection:
            insert = text("INSERT INTO cronfan_inbox (job, item_key, payload) VALUES (:job, 'inbox', :payload)")
            connection.execute(insert, {"job": name, "payload": case.written})
    harness.drain()

    assert len(accepted) > len(cases) / 2
    for name, case in cases.items():
        made = app.jobs[f"{name}-maker"].get("made")
        if name not in accepted:
            assert harness.runs(name)[0].error.startswith("InvalidItem") and made.last_error.startswith("InvalidItem")
            assert not [way for job, way in arrived if job == name]
            continue
        got = {"made": made.result, "source": arrived[name, "source"]}
        for way in ("python", "many", "again", "command", "http", "inbox"):
            item = app.jobs[name].get(way)
            got |= {way: arrived[name, way], f"get {way}": item.payload, f"get result of {way}": item.result}
            # A result of None passes nothing on.
            got[f"result of {way}"] = arrived.get((name, f"result of {way}"))
        assert {way: exactly(value) for way, value in got.items()} == dict.fromkeys(got, exactly(case.value)), case
