"""A payload arrives as it was sent, or is refused with the name of the field."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, StrEnum
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasPath,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    Json,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    computed_field,
    create_model,
)

from cronfan import App, InvalidItem
from cronfan.model.json_text import JsonText
from cronfan.model.payloads import PayloadCodec
from cronfan_tools.testing import Harness

T = TypeVar("T")
Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


def model(annotation, default=...):
    return create_model("Order", part=(annotation, default))


Login = model(SecretStr)
Aliased = model(int, Field(0, validation_alias="customerId"))
Price = model(Cents)
Tags = model(Annotated[list[str], BeforeValidator(lambda text: text.split(","))])


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


class Kitten(Cat):
    weeks: int


class Page(BaseModel, Generic[T]):
    rows: list[T]


class Color(Enum):
    RED = "red"


@dataclass
class Point:
    x: Cents


class Money:
    """Has no __eq__."""

    def __init__(self, amount):
        self.amount = amount


def money(write):
    read = PlainValidator(lambda value: value if isinstance(value, Money) else Money(value))
    return Annotated[Money, read, PlainSerializer(write)]


class Everything(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    customer_id: int = Field(7, alias="customerId")
    email: Annotated[str, AfterValidator(str.lower)] = "a@example.com"
    at: datetime = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Prague"))
    wait: timedelta = timedelta(days=400, microseconds=1)
    total: Decimal = Decimal("1.10")
    color: Color = Color.RED
    file: Path = Path("/a")
    url: HttpUrl = TypeAdapter(HttpUrl).validate_python("https://example.com")
    ids: frozenset[int] = frozenset({8, 16, 24})
    by_day: dict[date, tuple[int, str]] = {date(2026, 1, 1): (1, "a")}
    blob: Base64Bytes = b"\xff"
    nested: Json[list[int]] = [1]
    kind: Literal["a", "b"] | None = None
    _seen: UUID = PrivateAttr(default_factory=uuid4)

    @computed_field
    def double(self) -> Decimal:
        return self.total * 2


def through(annotation, payload):
    codec = PayloadCodec(annotation)
    return codec.decode(codec.encode(payload))


def test_each_payload_reaches_the_handler_as_sent_or_is_not_stored():
    app, got = App(), []

    @app.job("order")
    def order(ctx, payload: dict[str, Login | None] | tuple[Aliased, Price]):
        got.append([each.part for each in payload])

    with Harness(app) as harness:
        order.enqueue(({"customerId": 5}, {"part": 3}))
        with pytest.raises(InvalidItem, match=r"job 'order': the payload's field a\.part is a secret"):
            order.enqueue({"a": Login(part="abc")})
        harness.drain()
        assert [item.state for item in harness.items("order")] == ["done"]
    assert got == [[5, 300]]


@pytest.mark.parametrize(
    ("annotation", "payload", "expected"),
    [
        (Aliased, {"customerId": 5}, 5),
        (Price, {"part": 3}, 300),
        (Tags, {"part": "a,b"}, ["a", "b"]),
        (model(int, Field(0, validation_alias=AliasPath("a", 1))), {"a": [4, 5]}, 5),
        (model(int, Field(0, serialization_alias="customerId")), {"part": 5}, 5),
        (model(int, Field(0, exclude=True)), {"part": 5}, 5),
        (model(float, None), {}, None),
        (model(Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)]), {"part": "abc"}, SecretStr("abc")),
        (model(Page[int]), {"part": Page(rows=[1])}, Page[int](rows=[1])),
        (model(Any), {"part": {1: (date(2026, 1, 2), Cat(name="a"))}}, {"1": ["2026-01-02", {"name": "a"}]}),
        (model(Any), {"part": [Point(1), {2}, b"a", RootModel[int](3), Color.RED]}, [{"x": 1}, [2], "a", 3, "red"]),
        (model(Any), {"part": (each for each in "ab")}, ["a", "b"]),
    ],
)
def test_a_field_arrives_converted_once(annotation, payload, expected):
    assert through(annotation, payload).part == expected


@pytest.mark.parametrize(
    ("annotation", "payload", "message"),
    [
        (Login, Login(part="abc"), "part is a secret"),
        (Login, {"part": "abc"}, "part is a secret"),
        (model(SecretStr, Field(max_length=4)), {"part": "abc"}, "part is a secret"),
        (model(list[SecretBytes]), {"part": [b"abc"]}, "part.0 is a secret"),
        (Any, {"login": Login(part="abc")}, "login.part is a secret"),
        (Aliased, Aliased(customerId=5), "part changes"),
        (Price, Price(part=3), "part changes"),
        (list[Point], [Point(300)], "0.x changes"),
        (Cat, Kitten(name="a", weeks=3), "weeks is lost"),
        (model(Cat | Dog), {"part": Dog(name="a")}, "part turns from Dog into Cat"),
        (Cat, Cat.model_construct(), "name is refused"),
        (model(money(lambda value: round(value.amount))), {"part": Money(1.5)}, "part changes"),
        (model(float | None), {"part": float("inf")}, "part holds inf"),
    ],
)
def test_a_field_that_would_change_is_refused_by_name(annotation, payload, message):
    with pytest.raises(InvalidItem, match=f"the payload's field {message}") as refusal:
        PayloadCodec(annotation).encode(payload)
    assert "abc" not in str(refusal.value)


def test_a_validator_that_cannot_read_its_own_output_is_a_refusal():
    with pytest.raises(InvalidItem, match=r"makes a validator raise AttributeError.*split"):
        PayloadCodec(Tags).encode(Tags(part="a,b"))


@pytest.mark.parametrize(
    ("annotation", "payload"),
    [
        (Everything, Everything()),
        (money(lambda value: value.amount), Money(1.5)),
        (Any, {"at": datetime(2026, 1, 1, tzinfo=UTC), "total": Decimal("1.10"), "rule": "*" * 20, 1: None}),
        (dict[str, list[Any]], {"a": [UUID(int=1), Decimal("1.10"), timedelta(1), Everything()]}),
    ],
)
def test_a_payload_that_reads_back_is_stored_as_pydantic_writes_it(annotation, payload):
    written = TypeAdapter(annotation).dump_json(payload, by_alias=True, round_trip=True)

    assert PayloadCodec(annotation).encode(payload) == written.decode()


def test_a_payload_that_was_stored_with_a_loss_is_still_read():
    assert PayloadCodec(Login).decode('{"part":"**********"}') == Login(part="**********")
    assert PayloadCodec(Aliased).decode('{"part":5}') == Aliased()


Size = StrEnum("Size", ["small"])
DAY = date(2026, 1, 31)


class Span(NamedTuple):
    note: Any
    end: str | date


class Tree(BaseModel):
    type: str | date = ""
    meta: dict[str, Any] = {}
    share: float | str = 0
    children: list["Tree"] = []


@pytest.mark.parametrize(
    ("annotation", "payload", "message"),
    [
        (str | date, DAY, "the payload turns from date into str"),
        (Tree, Tree(children=[Tree(type=DAY)]), "children.0.type turns from date into str"),
        (Span, Span(DAY, DAY), "field 1 turns from date into str"),
        (RootModel[list[str | Size]], [Size.small], "root.0 turns from Size into str"),
        (dict[str | int, int], {1: 1}, "has a key that turns from int into str"),
        (list[int] | tuple[int, ...], (1,), "turns from tuple into list"),
        (set[str | Decimal] | None, {"a", "b", Decimal(1)}, "turns from Decimal into str"),
    ],
)
def test_a_value_that_would_arrive_as_another_member_of_its_union_is_refused(annotation, payload, message):
    with pytest.raises(InvalidItem, match=f"{message}.*declare one type"):
        PayloadCodec(annotation).encode(payload)


def test_an_untyped_part_beside_a_union_is_still_plain_json():
    assert through(Tree, Tree(type="a", meta={"on": DAY})) == Tree(type="a", meta={"on": "2026-01-31"})


@pytest.mark.parametrize(
    ("annotation", "written", "expected"),
    [
        (Decimal, "1234567890.123456789", Decimal("1234567890.123456789")),
        (
            list[Decimal | None],
            "[19.90, 19.9, 19.0, 1e3, null]",
            [*map(Decimal, ["19.90", "19.9", "19.0", "1e3"]), None],
        ),
        (tuple[str, float, Any, Decimal], '["\\": 1.10", 1.10, 1.10, 1.10]', ('": 1.10', 1.1, 1.1, Decimal("1.10"))),
        (
            Annotated[Decimal, Field(strict=True, max_digits=19)],
            "99999999999999999.99",
            Decimal("99999999999999999.99"),
        ),
        (Decimal | int, "1.10", Decimal("1.10")),
        (Decimal | float, "1.1", 1.1),
    ],
)
def test_a_json_number_keeps_every_digit_as_a_decimal(annotation, written, expected):
    codec = PayloadCodec(annotation)

    assert repr(codec.decode(written)) == repr(codec.decode(codec.encode(JsonText(written)))) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "written", "message"),
    [
        (Decimal | float, "1234567890.123456789", "declare it as Decimal alone"),
        (Annotated[Decimal, Field(decimal_places=2)], "1.10000000000000000001", "2 decimal places"),
        (Login, '{"part": "abc"}', "part is a secret"),
        (Any, "[1e999]", "holds inf"),
    ],
)
def test_json_that_cannot_be_taken_as_it_is_written_is_refused(annotation, written, message):
    with pytest.raises(InvalidItem, match=message):
        PayloadCodec(annotation).encode(JsonText(written))
