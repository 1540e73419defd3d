"""Whatever the model, a handler sees what pydantic alone would have given it."""

from contextlib import nullcontext
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from itertools import accumulate, count
from typing import Annotated, Any, Literal, NamedTuple

from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    create_model,
)

from sagafold import Engine, Workflow
from tests.support.sizes import sized


class Size(Enum):
    SMALL = 1
    LARGE = 2


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    lives: int = 1


Hex = Annotated[
    int, PlainSerializer(hex), BeforeValidator(lambda v: int(v, 16) if isinstance(v, str) else v)
]
NUMBERS, WORDS = st.integers(0, 3), st.sampled_from(["", "a", "1", "PT1S"])
# `st.binary` also draws the literals of whichever modules other tests have imported.
BYTES = st.lists(st.sampled_from(b'\x00"1a\xc3\xa9\xff'), max_size=2).map(bytes)
PETS = st.sampled_from([Cat(), Dog(), Cat(lives=9), Dog(kind="dog", lives=2)])
LEAVES = [
    (int, NUMBERS),
    (str | None, st.none() | WORDS),
    (int | str, NUMBERS | WORDS),
    (str | timedelta, WORDS | st.just(timedelta(seconds=1))),
    (Decimal, NUMBERS.map(Decimal)),
    (bytes, BYTES),
    (Size, st.sampled_from(Size)),
    (Hex, NUMBERS),
    (set[int], st.sets(NUMBERS)),
    (list[int] | tuple[int, ...], st.lists(NUMBERS, max_size=2) | st.tuples(NUMBERS)),
    (Any, st.none() | st.tuples(WORDS) | st.sets(WORDS) | BYTES),
    (Cat | Dog, PETS),
    (Annotated[Cat | Dog, Field(discriminator="kind")], PETS),
]
CAN_EXCLUDE = "exclude_if" in Field.__annotations__


class Kind(NamedTuple):
    annotation: Any
    inputs: st.SearchStrategy


@st.composite
def kinds(draw, depth):
    if depth == 0 or draw(st.booleans()):
        return Kind(*draw(st.sampled_from(LEAVES)))
    model, inputs, _ = draw(models(depth - 1))
    inputs |= inputs.map(model.model_validate)
    return draw(
        st.sampled_from(
            [
                Kind(model, inputs),
                Kind(model | None, st.none() | inputs),
                Kind(list[model], st.lists(inputs, max_size=2)),
                Kind(dict[str, model], st.dictionaries(WORDS, inputs, max_size=2)),
            ]
        )
    )


@st.composite
def models(draw, depth):
    """A model, its inputs, and updates to those."""
    fields, required, optional = {}, {}, {}
    for name in "abc"[: draw(st.integers(1, 3))]:
        annotation, inputs = draw(kinds(depth))
        key, path = name.upper(), AliasPath(name.upper(), "in")
        alias = draw(st.sampled_from([None, key, AliasChoices(f"{key}2", key), path]))
        options = {"validation_alias": alias} if alias else {}
        if alias == key:
            options["serialization_alias"] = key
        default = draw(st.sampled_from(["none", "default", "default_factory"]))
        if default != "none":
            holder = create_model("Holder", value=(annotation, ...))
            value = holder(value=draw(inputs)).value
            options[default] = value if default == "default" else lambda value=value: value
        if CAN_EXCLUDE and draw(st.booleans()):
            options["exclude_if"] = lambda value: not value
        fields[name] = (annotation, Field(**options))
        if alias is path:
            inputs = inputs.map(lambda value: {"in": value})
        (required if default == "none" else optional)[key if alias else name] = inputs
    extra = draw(st.sampled_from(["ignore", "allow", "forbid"]))
    if extra == "allow":
        optional["spare"] = NUMBERS
    config = ConfigDict(extra=extra, serialize_by_alias=draw(st.booleans()))
    return (
        create_model("Made", __config__=config, **fields),
        st.fixed_dictionaries(required, optional=optional),
        st.fixed_dictionaries({}, optional=required | optional),
    )


def spelled(value):
    """Every value with its type, and every model with the fields that were set."""
    if isinstance(value, BaseModel):
        return type(value), spelled(dict(iter(value))), value.model_fields_set
    if isinstance(value, dict):
        return {key: spelled(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [spelled(part) for part in value]
    return type(value), value


def test_a_handler_sees_what_pydantic_alone_would_give(tmp_path):
    numbers = count()

    @settings(
        max_examples=sized(30, 150),
        deadline=None,
        derandomize=True,
        phases=[Phase.generate],
        database=None,
    )
    @given(st.data(), models(depth=2), st.booleans(), st.booleans())
    def check(data, made, as_instance, restart):
        model, inputs, updates = made
        first, result, branch, signal = (data.draw(each) for each in (inputs, *[updates] * 3))
        seen = []
        workflow = (
            Workflow(f"w{next(numbers)}", model)
            .then(lambda state: seen.append(state) or result, name="step")
            .parallel([lambda state: seen.append(state) or branch], name="group")
            .then(lambda state: seen.append(state) or state, name="hand_back")
            .wait_for_signal("go")
            .then(seen.append, name="look")
        )
        engine.register(workflow)
        run = engine.dispatch(workflow, model.model_validate(first) if as_instance else first)
        engine.run_until_idle()
        with Engine(url, [workflow]) if restart else nullcontext(engine) as later:
            later.signal(run, "go", signal)
            later.run_until_idle()
            assert later.workflow_status(run).error_message is None

        so_far = accumulate([first, result, branch, signal], lambda old, new: old | new)
        assert spelled(seen) == spelled([model.model_validate(each) for each in so_far])

    url = f"sqlite:///{tmp_path}/s.db"
    with Engine(url) as engine:
        check()
