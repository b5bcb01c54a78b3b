from enum import StrEnum
from typing import Any, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model

from cronfan.model import shapes
from cronfan.model.payloads import PayloadCodec


def model(**fields):
    return create_model(
        "Model", **{name: kind if isinstance(kind, tuple) else (kind, ...) for name, kind in fields.items()}
    )


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    cents: int


class Tree(BaseModel):
    children: list["Tree"] = []


class Plan(StrEnum):
    SOLO = "solo"
    TEAM = "team"


@pytest.mark.parametrize(
    ("written", "reader", "lost"),
    [
        (model(cents=int, discount=(int, 0)), model(cents=int), "discount"),
        (model(cents=int), model(cents=int, discount=(int, 0)), None),
        (model(lines=list[model(sku=str, tax=int)]), model(lines=list[model(sku=str)]), "lines[].tax"),
        (model(user=model(id=int, vat=str) | None), model(user=model(id=int) | None), "user.vat"),
        (dict[str, model(id=int, vat=str)], dict[str, model(id=int)], "*.vat"),
        (model(plan=Plan), model(plan=Literal["solo"]), "plan"),
        (model(plan=Plan), model(plan=str), None),
        (model(cents=int), model(cents=float), None),
        (model(cents=int | None), model(cents=int), "cents"),
        (model(cents=int, discount=int), Open, None),
        (model(cents=int, discount=int), dict, None),
        (model(cents=int, discount=int), Any, None),
        (Any, model(cents=int), None),
        (Tree, Tree, None),
        (str, int, ""),
    ],
)
def test_the_first_field_that_a_reader_would_lose(written, reader, lost):
    assert shapes.first_lost(PayloadCodec(written).shape, PayloadCodec(reader).shape) == lost


def test_names_defaults_and_descriptions_are_no_part_of_a_shape():
    described = create_model("Other", cents=(int, Field(object(), description="Net")))

    assert PayloadCodec(described).shape == PayloadCodec(model(cents=int)).shape
