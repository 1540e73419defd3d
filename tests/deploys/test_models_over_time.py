"""A model and its stored state, as time passes and deploys change the model."""

import time
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator, Field, FutureDatetime, PlainSerializer

from sagafold import Limits, StateError, Workflow, models
from sagafold.domain.state import decode_state
from tests.support.runs import after_work, worked_on


class Order(BaseModel):
    cents: int = 0


def waiting(model, calls, /, **options):
    waits = Workflow("w", model).wait_for_signal("go", **options)
    return waits.then(calls.handler("a")).then(calls.handler("b"))


def test_a_run_waits_for_a_model_that_can_read_its_state(memory, calls):
    class Priced(Order):
        currency: str

    run = worked_on(memory, waiting(Order, calls))
    memory.register(waiting(Priced, calls))
    memory.signal(run, "go", {"cents": 5})
    assert after_work(memory, run).status != "failed" and not calls.order
    memory.register(waiting(Order, calls))
    assert after_work(memory, run).state == {"cents": 5}
    assert calls.order == ["a", "b"]


def test_a_default_that_a_deploy_adds_is_drawn_once(memory, calls):
    numbers = count()

    class Numbered(Order):
        number: int = Field(default_factory=lambda: next(numbers))

    run = worked_on(memory, waiting(Order, calls))
    memory.register(waiting(Numbered, calls))
    memory.signal(run, "go")
    stored = after_work(memory, run).state["number"]
    assert [calls.seen[step][0].state.number for step in "ab"] == [stored] * 2


def test_a_run_that_began_with_no_model_gives_its_handlers_the_one_that_they_expect(memory, calls):
    class Tagged(Order):
        tag: float = Field(default_factory=time.perf_counter)

    run = worked_on(memory, waiting(None, calls))
    memory.register(waiting(Tagged, calls))
    memory.signal(run, "go", {"cents": 5})
    stored = Tagged(**after_work(memory, run).state)
    assert stored.cents == 5
    assert [calls.seen[step][0].state for step in "ab"] == [stored] * 2


def test_a_value_passes_a_check_of_the_time_only_once(memory, calls):
    class Offer(BaseModel):
        ends: FutureDatetime

    class Sale(Order):
        offers: list[Offer]

    soon = datetime.now(UTC) + timedelta(seconds=0.5)
    workflow = waiting(Sale, calls).then(lambda sale: {"offers": [{"ends": soon}] * 2}, name="more")
    run = worked_on(memory, workflow, {"offers": [{"ends": soon}]})
    time.sleep(max(0, (soon - datetime.now(UTC)).total_seconds()) + 0.01)
    with pytest.raises(StateError, match="in the future"):
        memory.signal(run, "go", {"offers": [{"ends": soon - timedelta(days=1)}]})
    memory.signal(run, "go", {"cents": 5})
    assert after_work(memory, run).status == "completed"
    assert memory.result(run) == {"cents": 5, "offers": [{"ends": soon}] * 2}


Sealed = Annotated[
    str,
    PlainSerializer(lambda text: "#" + text[::-1]),
    BeforeValidator(lambda text: text[:0:-1] if text.startswith("#") else text),
]


class Card(BaseModel):
    card: str


@pytest.mark.parametrize(
    ("payload", "options"),
    [
        ({"card": "secret"}, {"match": lambda state, sent: sent == {"card": "secret"}}),
        ({"card": "secret"}, {"model": Card, "match": lambda state, sent: sent.card == "secret"}),
        ("secret", {"result_key": "card", "match": lambda state, sent: sent == "secret"}),
    ],
)
def test_a_fields_serializer_covers_a_signal_that_sets_it(memory, calls, payload, options):
    class Wallet(BaseModel):
        card: Sealed = ""

    run = worked_on(memory, waiting(Wallet, calls, **options))
    memory.signal(run, "go", payload)
    memory.run_until_idle()
    assert calls.seen["a"][0].state.card == "secret"
    assert "secret" not in str(memory.export_workflow(run))


def test_a_refused_result_keeps_the_keys_that_the_model_can_store():
    with pytest.raises(StateError, match="client") as refusal:
        models.encode_update(Order, {}, {"cents": 5, "client": object()}, "the result", Limits())
    assert decode_state(refusal.value.storable) == {"cents": 5}


@pytest.mark.parametrize("merge", [lambda sets: set().union(*sets), lambda a, b: a | b])
def test_a_merge_gets_values_as_the_model_has_them(memory, merge):
    class Tagged(BaseModel):
        tags: set[int] = set()

    branches = [lambda _, n=n: {"tags": {n}} for n in range(3)]
    final = memory.run(Workflow("w", Tagged).parallel(branches, merge={"tags": merge}))
    assert sorted(final["tags"]) == [0, 1, 2]
