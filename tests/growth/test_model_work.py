"""A step does no more to a model than its result calls for, and the model means what it did."""

from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator

from sagafold import Workflow, WorkflowFailed, step, workflow
from sagafold.functions import forms
from sagafold.models import unset_fields


def count(state):
    return {"n": state.n + 1}


def counting(model, steps):
    flow = Workflow(f"counting-{steps}", state=model)
    for _ in range(steps):
        flow = flow.then(count)
    return flow


def calls_to(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(1) or function(*given))
    return calls


def test_a_field_that_a_step_leaves_alone_is_validated_once_a_step(memory):
    seen = []

    class Order(BaseModel):
        sku: Annotated[str, AfterValidator(lambda sku: seen.append(sku) or sku)]
        n: int = 0

    def validations(steps):
        seen.clear()
        assert memory.run(counting(Order, steps), {"sku": "a"})["n"] == steps
        return len(seen)

    assert validations(15) - validations(5) == 10


def _within(most, info):
    if info.data.get("n", 0) > most:
        raise ValueError("too many")
    return most


class ByAnnotation(BaseModel):
    n: int = 0
    most: Annotated[int, AfterValidator(_within)]


class ByField(BaseModel):
    n: int = 0
    most: int

    @field_validator("most")
    @classmethod
    def within(cls, most, info):
        return _within(most, info)


class ByModel(BaseModel):
    n: int = 0
    most: int

    @model_validator(mode="after")
    def within(self):
        assert self.n <= self.most, "too many"
        return self


class AfterInit(BaseModel):
    n: int = 0
    most: int

    def model_post_init(self, context):
        assert self.n <= self.most, "too many"


class Bounded(BaseModel):
    n: int = Field(default=0, le=2)
    most: int


@pytest.mark.parametrize("model", [ByAnnotation, ByField, ByModel, AfterInit, Bounded])
def test_a_rule_still_judges_each_result(memory, model):
    with pytest.raises(WorkflowFailed, match="the result does not fit"):
        memory.run(counting(model, 3), {"most": 2})


class Line(BaseModel):
    sku: str
    note: str | None = None
    tags: list[str] = []


class Basket(BaseModel):
    lines: list[Line]
    n: int = 0


def test_each_item_keeps_its_own_unset_fields(memory):
    given = [{"sku": "a"}, {"sku": "b", "note": None}, {"sku": "c"}, {"sku": "d", "tags": []}] * 2
    seen = []

    def tag_one(basket):
        basket.lines[2].tags.append("changed in place")
        return basket

    memory.run(Workflow("basket", state=Basket).then(tag_one).then(seen.append), {"lines": given})
    [basket] = seen
    assert [line.model_fields_set for line in basket.lines] == list(map(set, given))
    assert [len(line.tags) for line in basket.lines] == [0, 0, 1, 0, 0, 0, 0, 0]


def test_items_that_are_alike_are_restored_together(memory, monkeypatch):
    calls = calls_to(monkeypatch, unset_fields, "restore")

    def restores(lines):
        calls.clear()
        memory.run(flow, {"lines": [{"sku": str(number)} for number in range(lines)]})
        return len(calls)

    flow = counting(Basket, 2)
    assert 0 < restores(50) == restores(5)


@step
def total(lines: list[dict[str, float]]) -> float:
    assert {type(line["price"]) for line in lines} == {float}
    return sum(line["price"] for line in lines)


@workflow
async def totalled(price: float) -> float:
    return await total([{"price": price}, {"price": 2}])


def test_an_argument_of_plain_json_is_not_compared_part_by_part(memory, monkeypatch):
    calls = calls_to(monkeypatch, forms, "is_same")
    assert memory.run(totalled(1.5)) == 3.5
    assert not calls
